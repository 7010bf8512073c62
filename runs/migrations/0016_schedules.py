"""Adds a run's schedule and starters."""

from django.db import migrations, models

from holdshort.runs.labels import RUNS


class Migration(migrations.Migration):
    dependencies = [
        (RUNS, "0015_rate_limits"),
    ]

    operations = [
        migrations.AddField(
            model_name="run",
            name="schedule",
            field=models.BigIntegerField(null=True),
        ),
        migrations.AddField(
            model_name="run",
            name="starters",
            field=models.TextField(db_default="", default=""),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(
                condition=models.Q(("schedule__isnull", False)),
                fields=["schedule", "created_at"],
                name="run_by_schedule",
            ),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(
                condition=models.Q(("schedule__isnull", False)), fields=["schedule", "status"], name="run_of_schedule"
            ),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(
                condition=models.Q(("schedule__isnull", False), ("masked", True)),
                fields=["schedule"],
                name="run_masked_of_schedule",
            ),
        ),
    ]
