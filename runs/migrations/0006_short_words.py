"""A trigram index over the wordings in hexadecimal, where a word of two letters has trigrams too."""

from django.apps.registry import Apps
from django.db import migrations
from django.db.backends.base.schema import BaseDatabaseSchemaEditor


def index(apps: Apps, editor: BaseDatabaseSchemaEditor) -> None:
    if editor.connection.vendor != "postgresql":
        return
    with editor.connection.cursor() as cursor:
        cursor.execute("SELECT extnamespace::regnamespace::text FROM pg_extension WHERE extname = 'pg_trgm'")
        for (schema,) in cursor.fetchall():
            cursor.execute(
                "CREATE INDEX runs_wording_hex_trigrams ON runs_wording USING gin ("
                f"encode(decode(replace(text, chr(92), repeat(chr(92), 2)), 'escape'), 'hex') {schema}.gin_trgm_ops"
                ") WITH (gin_pending_list_limit = 512)"
            )


class Migration(migrations.Migration):
    dependencies = [("runs", "0005_indexes_for_pages")]
    operations = [migrations.RunPython(index)]
