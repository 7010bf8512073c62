"""Lets runs be counted from an index alone for a user who sees only some teams."""

from django.db import migrations, models

from holdshort.runs.labels import RUNS


class Migration(migrations.Migration):
    dependencies = [
        (RUNS, "0016_schedules"),
    ]

    operations = [
        migrations.RemoveIndex(model_name="run", name="run_counts"),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(fields=["status", "team", "workflow"], name="run_counts"),
        ),
    ]
