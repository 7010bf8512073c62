from django.apps.registry import Apps
from django.db import migrations
from django.db.backends.base.schema import BaseDatabaseSchemaEditor

from holdshort.runs.db.backend import guard_journal
from holdshort.runs.labels import RUNS


def guard(apps: Apps, editor: BaseDatabaseSchemaEditor) -> None:
    for statement in guard_journal(editor.connection.vendor):
        editor.execute(statement, params=None)
    apps.get_model(RUNS, "SystemJournal").objects.create()


class Migration(migrations.Migration):
    dependencies = [(RUNS, "0001_initial")]
    operations = [migrations.RunPython(guard)]
