"""Trigram indexes over the search index's texts. Searches find the same without them, only more slowly."""

import logging

from django.apps.registry import Apps
from django.db import DatabaseError, migrations, transaction
from django.db.backends.base.schema import BaseDatabaseSchemaEditor

from holdshort.runs.labels import RUNS

INDEXED = {f"{RUNS}_stretch": ("marks", "everything", "people", "facts"), f"{RUNS}_wording": ("text",)}


def index(apps: Apps, editor: BaseDatabaseSchemaEditor) -> None:
    if editor.connection.vendor != "postgresql":
        return
    with editor.connection.cursor() as cursor:
        try:
            with transaction.atomic(using=editor.connection.alias):
                cursor.execute("CREATE EXTENSION IF NOT EXISTS pg_trgm")
                cursor.execute("SELECT extnamespace::regnamespace::text FROM pg_extension WHERE extname = 'pg_trgm'")
                operators = f"{cursor.fetchone()[0]}.gin_trgm_ops"
                for table, columns in INDEXED.items():
                    for column in columns:
                        cursor.execute(
                            f"CREATE INDEX {table}_{column}_trigrams ON {table} USING gin ({column} {operators}) "
                            "WITH (gin_pending_list_limit = 512)"
                        )
        except DatabaseError as error:
            logging.getLogger("holdshort").warning(
                "The extension pg_trgm cannot be used (%s). Searches will be complete, but slower in a large database.",
                str(error).splitlines()[0],
            )


class Migration(migrations.Migration):
    dependencies = [(RUNS, "0003_search_index")]
    operations = [migrations.RunPython(index)]
