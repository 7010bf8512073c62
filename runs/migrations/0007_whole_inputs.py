"""Adds runs' whole inputs and errors, and gates' arguments, to the rows that the search index already has."""

from django.apps.registry import Apps
from django.db import migrations
from django.db.backends.base.schema import BaseDatabaseSchemaEditor

from holdshort.runs.labels import APPROVALS, RUNS


def extend(apps: Apps, editor: BaseDatabaseSchemaEditor) -> None:
    if editor.connection.vendor != "postgresql":
        return
    editor.execute(
        f"UPDATE {RUNS}_wording SET text = concat_ws(' ', text, (SELECT upper(string_agg(payload, ' ')) FROM {RUNS}_entry "
        "WHERE run = key AND kind IN ('started', 'failed'))) "
        f"FROM {RUNS}_run WHERE source = '{RUNS}_run' AND {RUNS}_run.id = key AND NOT masked"
    )
    if f"{APPROVALS}_gate" in editor.connection.introspection.table_names():
        editor.execute(
            f"UPDATE {RUNS}_wording SET text = concat_ws(' ', text, upper(arguments)) "
            f"FROM {APPROVALS}_gate WHERE source = '{APPROVALS}_gate' AND {APPROVALS}_gate.id = key"
        )


class Migration(migrations.Migration):
    dependencies = [(RUNS, "0006_short_words")]
    operations = [migrations.RunPython(extend)]
