"""Renames models. Their tables keep their names, so the database is not touched."""

from django.db import migrations

from holdshort.runs.labels import APPROVALS


class Migration(migrations.Migration):
    dependencies = [(APPROVALS, "0006_versions")]

    operations = [
        migrations.AlterModelTable("Tally", f"{APPROVALS}_tally"),
        migrations.RenameModel("Tally", "ThrottleCounter"),
    ]
