"""Renames models. Their tables keep their names, so the database is not touched."""

from django.db import migrations

from holdshort.runs.labels import RUNS


class Migration(migrations.Migration):
    dependencies = [(RUNS, "0007_whole_inputs")]

    operations = [
        migrations.AlterModelTable("Stretch", f"{RUNS}_stretch"),
        migrations.RenameModel("Stretch", "SearchSegment"),
        migrations.AlterModelTable("Wording", f"{RUNS}_wording"),
        migrations.RenameModel("Wording", "SearchDocument"),
        migrations.AlterModelTable("Published", f"{RUNS}_published"),
        migrations.RenameModel("Published", "CatalogueEntry"),
    ]
