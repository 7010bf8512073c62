from django.db import migrations, models

from holdshort.runs.labels import APPROVALS, RUNS


class Migration(migrations.Migration):
    dependencies = [
        (APPROVALS, "0002_first_alert_rules"),
        (RUNS, "0005_indexes_for_pages"),
    ]

    operations = [
        migrations.AddIndex(
            model_name="gate",
            index=models.Index(condition=models.Q(("status", "open")), fields=["opened_at"], name="gate_longest_open"),
        ),
        migrations.AddIndex(
            model_name="gate",
            index=models.Index(
                condition=models.Q(("status", "open")),
                fields=["assignee", "wanted_from", "not_from"],
                name="gate_audience",
            ),
        ),
        migrations.AddIndex(
            model_name="gate",
            index=models.Index(
                condition=models.Q(("kind", "action"), _negated=True),
                fields=["kind", "settled_at", "id"],
                name="gate_rare_kinds",
            ),
        ),
    ]
