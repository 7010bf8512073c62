"""Trigram indexes over the same texts in hexadecimal, where a word of two letters has trigrams too."""

import logging

from django.apps.registry import Apps
from django.db import DatabaseError, migrations, transaction
from django.db.backends.base.schema import BaseDatabaseSchemaEditor

from holdshort.runs.labels import RUNS

INDEXED = {f"{RUNS}_stretch": ("everything", "people", "facts"), f"{RUNS}_wording": ("text",)}


def index(apps: Apps, editor: BaseDatabaseSchemaEditor) -> None:
    if editor.connection.vendor != "postgresql":
        return
    with editor.connection.cursor() as cursor:
        cursor.execute("SELECT extnamespace::regnamespace::text FROM pg_extension WHERE extname = 'pg_trgm'")
        if not (schema := cursor.fetchone()):
            return
        try:
            with transaction.atomic(using=editor.connection.alias):
                for table, columns in INDEXED.items():
                    for column in columns:
                        cursor.execute(
                            f"CREATE INDEX {table}_{column}_hex_trigrams ON {table} USING gin (encode(decode("
                            f"replace({column}, chr(92), repeat(chr(92), 2)), 'escape'), 'hex') {schema[0]}.gin_trgm_ops) "
                            "WITH (gin_pending_list_limit = 512)"
                        )
        except DatabaseError as error:
            logging.getLogger("holdshort").warning(
                "The extension pg_trgm cannot be used (%s). Searches for short words will be complete, but slower.",
                str(error).splitlines()[0],
            )


class Migration(migrations.Migration):
    dependencies = [(RUNS, "0005_indexes_for_pages")]
    operations = [migrations.RunPython(index)]
