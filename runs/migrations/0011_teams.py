"""Adds the columns for teams. Each has a default, so processes of earlier releases go on."""

from django.db import migrations, models

from holdshort.runs.labels import RUNS


class Migration(migrations.Migration):
    dependencies = [
        (RUNS, "0010_shared_memory_and_chains"),
    ]

    operations = [
        migrations.AddField(
            model_name="memoryread",
            name="team",
            field=models.TextField(db_default="", default=""),
        ),
        migrations.AddField(
            model_name="memoryversion",
            name="team",
            field=models.TextField(db_default="", default=""),
        ),
        migrations.AddField(
            model_name="run",
            name="team",
            field=models.TextField(db_default="", default=""),
        ),
        migrations.AddIndex(
            model_name="memoryversion",
            index=models.Index(condition=models.Q(("team__gt", "")), fields=["team", "scope"], name="version_by_team"),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(
                condition=models.Q(("team__gt", "")), fields=["team", "created_at", "id"], name="run_by_team"
            ),
        ),
    ]
