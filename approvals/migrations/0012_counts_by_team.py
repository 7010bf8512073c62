"""Lets open gates be counted from an index alone for a user who sees only some teams."""

from django.db import migrations, models

from holdshort.runs.labels import APPROVALS


class Migration(migrations.Migration):
    dependencies = [
        (APPROVALS, "0011_schedules"),
    ]

    operations = [
        migrations.RemoveIndex(model_name="gate", name="gate_audience"),
        migrations.AddIndex(
            model_name="gate",
            index=models.Index(
                condition=models.Q(("status", "open")),
                fields=["assignee", "wanted_from", "not_from", "team"],
                name="gate_audience",
            ),
        ),
    ]
