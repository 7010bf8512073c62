import django.db.models.deletion
from django.db import migrations, models

import holdshort.approvals.notifications.models
import holdshort.runs.fields


class Migration(migrations.Migration):
    dependencies = [
        ("approvals", "0001_initial"),
    ]

    operations = [
        migrations.CreateModel(
            name="AlertRule",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.TextField(unique=True)),
                ("condition", models.TextField()),
                ("after", models.DurationField()),
                ("workflow", models.TextField(default="")),
                ("notify", holdshort.runs.fields.JsonText(default=list)),
                ("repeat", models.DurationField(null=True)),
                ("escalate_after", models.DurationField(null=True)),
                ("escalate_to", holdshort.runs.fields.JsonText(default=list)),
                ("changed_by", models.TextField()),
                ("changed_at", models.DateTimeField()),
                ("unserved_since", models.DateTimeField(null=True)),
                ("quiet", holdshort.runs.fields.JsonText(default=dict)),
            ],
        ),
        migrations.CreateModel(
            name="Channel",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.TextField(unique=True)),
                ("kind", models.TextField()),
                ("target", models.TextField()),
                ("secret", models.TextField(default="")),
                ("destination", models.TextField()),
                ("changed_by", models.TextField()),
                ("changed_at", models.DateTimeField()),
                ("courier", models.TextField(default="")),
                ("free_at", models.DateTimeField()),
                ("failures", models.IntegerField(default=0)),
                ("error", models.TextField(default="")),
            ],
        ),
        migrations.CreateModel(
            name="Delivery",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("channel", models.TextField()),
                ("key", models.TextField()),
                ("event", models.TextField()),
                ("subject", models.TextField()),
                ("body", models.TextField()),
                ("path", models.TextField()),
                ("data", holdshort.runs.fields.JsonText()),
                ("created_at", models.DateTimeField()),
                (
                    "status",
                    models.TextField(default=holdshort.approvals.notifications.models.DeliveryStatus["PENDING"]),
                ),
                ("attempts", models.IntegerField(default=0)),
                ("next_at", models.DateTimeField(null=True)),
                ("sent_at", models.DateTimeField(null=True)),
                ("error", models.TextField(default="")),
            ],
            options={
                "indexes": [
                    models.Index(
                        condition=models.Q(("next_at__isnull", False)),
                        fields=["channel", "next_at"],
                        name="delivery_due",
                    ),
                    models.Index(fields=["channel", "id"], name="delivery_by_channel"),
                    models.Index(fields=["created_at"], name="delivery_by_age"),
                ],
            },
        ),
        migrations.CreateModel(
            name="Alert",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("rule_name", models.TextField(default="")),
                ("condition", models.TextField(default="")),
                ("subject", models.TextField()),
                ("run", models.TextField(default="")),
                ("workflow", models.TextField(default="")),
                ("message", models.TextField(default="")),
                ("since", models.DateTimeField()),
                ("fired_at", models.DateTimeField()),
                ("status", models.TextField()),
                ("acknowledged_by", models.TextField(db_default="")),
                ("acknowledged_at", models.DateTimeField(null=True)),
                ("note", models.TextField(db_default="")),
                ("until", models.DateTimeField(null=True)),
                ("resolved_at", models.DateTimeField(null=True)),
                ("tell_at", models.DateTimeField(db_index=True, null=True)),
                ("told", models.BooleanField(db_default=False)),
                ("escalate_at", models.DateTimeField(db_index=True, null=True)),
                ("escalated", models.BooleanField(db_default=False)),
                (
                    "rule",
                    models.ForeignKey(
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="alerts",
                        to="approvals.alertrule",
                    ),
                ),
            ],
            options={
                "indexes": [
                    models.Index(fields=["status", "id"], name="alert_by_status"),
                    models.Index(fields=["status", "rule_name"], name="alert_counts"),
                    models.Index(fields=["run", "rule"], name="alert_by_run"),
                ],
                "constraints": [
                    models.UniqueConstraint(
                        condition=models.Q(("resolved_at", None)), fields=("rule", "subject"), name="alert_fires_once"
                    ),
                    models.UniqueConstraint(
                        condition=models.Q(("condition", ""), ("resolved_at", None)),
                        fields=("subject",),
                        name="alarm_fires_once",
                    ),
                ],
            },
        ),
    ]
