import django.db.models.deletion
from django.db import migrations, models

import holdshort.approvals.notifications.models
import holdshort.runs.db.fields
from holdshort.runs.labels import APPROVALS, RUNS


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        (RUNS, "0001_initial"),
    ]

    operations = [
        migrations.CreateModel(
            name="User",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("password", models.CharField(max_length=128, verbose_name="password")),
                ("last_login", models.DateTimeField(blank=True, null=True, verbose_name="last login")),
                ("name", models.CharField(max_length=150, unique=True)),
                ("role", models.TextField()),
                ("groups", holdshort.runs.db.fields.JsonText(default=list)),
                ("is_active", models.BooleanField(default=True)),
                ("subject", models.CharField(blank=True, max_length=1000, null=True, unique=True)),
                ("failures", models.IntegerField(default=0)),
                ("locked_until", models.DateTimeField(null=True)),
            ],
            options={
                "abstract": False,
            },
        ),
        migrations.CreateModel(
            name="AlertRule",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.TextField(unique=True)),
                ("condition", models.TextField()),
                ("after", models.DurationField()),
                ("workflow", models.TextField(default="")),
                ("notify", holdshort.runs.db.fields.JsonText(default=list)),
                ("repeat", models.DurationField(null=True)),
                ("escalate_after", models.DurationField(null=True)),
                ("escalate_to", holdshort.runs.db.fields.JsonText(default=list)),
                ("changed_by", models.TextField()),
                ("changed_at", models.DateTimeField()),
                ("unserved_since", models.DateTimeField(null=True)),
                ("quiet", holdshort.runs.db.fields.JsonText(default=dict)),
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
            name="KeptSeal",
            fields=[
                ("number", models.IntegerField(primary_key=True, serialize=False)),
                ("said", holdshort.runs.db.fields.JsonText()),
                ("restarts", models.BooleanField(default=False)),
            ],
            options={
                "db_table": f"{APPROVALS}_seal",
            },
        ),
        migrations.CreateModel(
            name="Policy",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.TextField(unique=True)),
                ("version", models.IntegerField(default=0)),
                ("written", holdshort.runs.db.fields.JsonText()),
                ("deleted", models.BooleanField(default=False)),
                ("changed_by", models.TextField()),
                ("changed_at", models.DateTimeField()),
            ],
        ),
        migrations.CreateModel(
            name="SealedHead",
            fields=[
                ("journal", models.TextField(primary_key=True, serialize=False)),
                ("seq", models.IntegerField()),
            ],
        ),
        migrations.CreateModel(
            name="Tally",
            fields=[
                ("key", models.TextField(primary_key=True, serialize=False)),
                ("since", models.DateTimeField()),
                ("count", models.BigIntegerField(default=0)),
            ],
        ),
        migrations.CreateModel(
            name="Verification",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("at", models.DateTimeField()),
                ("problem", models.TextField()),
                ("entries", models.BigIntegerField()),
                ("seals", models.IntegerField()),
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
                ("data", holdshort.runs.db.fields.JsonText()),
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
            name="Gate",
            fields=[
                ("id", models.TextField(primary_key=True, serialize=False)),
                ("step", models.IntegerField(null=True)),
                ("seq", models.IntegerField()),
                ("kind", models.TextField()),
                ("workflow", models.TextField()),
                ("starter", models.TextField()),
                ("opened_at", models.DateTimeField()),
                ("action", models.TextField()),
                ("category", models.TextField()),
                ("template", models.TextField()),
                ("title", models.TextField()),
                ("proposed", holdshort.runs.db.fields.JsonText()),
                ("schema", holdshort.runs.db.fields.JsonText()),
                ("why", holdshort.runs.db.fields.JsonText()),
                ("memory", holdshort.runs.db.fields.JsonText()),
                ("context", holdshort.runs.db.fields.JsonText()),
                ("labels", holdshort.runs.db.fields.JsonText()),
                ("status", models.TextField()),
                ("version", models.IntegerField(default=1)),
                ("arguments", holdshort.runs.db.fields.JsonText()),
                ("value", holdshort.runs.db.fields.JsonText(default=list)),
                ("demands", holdshort.runs.db.fields.JsonText()),
                ("deadline", models.DateTimeField(null=True)),
                ("acts_at", models.DateTimeField(null=True)),
                ("urgency", models.DateTimeField()),
                ("wanted_from", models.TextField(default="")),
                ("not_from", models.TextField(default="")),
                ("assignee", models.TextField(default="")),
                ("note", models.TextField(default="")),
                ("settled_at", models.DateTimeField(null=True)),
                ("settled_by", models.TextField(default="")),
                ("reason", models.TextField(default="")),
                (
                    "run",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="gates", to=f"{RUNS}.run"
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Decision",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("seq", models.IntegerField()),
                ("by", models.TextField()),
                ("groups", holdshort.runs.db.fields.JsonText()),
                ("verdict", models.TextField()),
                ("reason", models.TextField()),
                ("changes", holdshort.runs.db.fields.JsonText()),
                ("value", holdshort.runs.db.fields.JsonText()),
                ("version", models.IntegerField()),
                ("via", models.TextField()),
                ("at", models.DateTimeField()),
                (
                    "gate",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="decisions", to=f"{APPROVALS}.gate"
                    ),
                ),
            ],
            options={
                "ordering": ["seq"],
            },
        ),
        migrations.CreateModel(
            name="Reveal",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("root", models.TextField()),
                ("until", models.DateTimeField()),
                (
                    "user",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="+", to=f"{APPROVALS}.user"
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Token",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("digest", models.TextField(unique=True)),
                ("label", models.TextField(default="")),
                ("created_at", models.DateTimeField()),
                ("expires_at", models.DateTimeField(null=True)),
                ("revoked_at", models.DateTimeField(null=True)),
                ("used_at", models.DateTimeField(null=True)),
                (
                    "user",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="tokens", to=f"{APPROVALS}.user"
                    ),
                ),
            ],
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
                        to=f"{APPROVALS}.alertrule",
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
        migrations.AddIndex(
            model_name="gate",
            index=models.Index(condition=models.Q(("status", "open")), fields=["urgency", "id"], name="gate_inbox"),
        ),
        migrations.AddIndex(
            model_name="gate",
            index=models.Index(fields=["opened_at", "id"], name="gate_newest"),
        ),
        migrations.AddIndex(
            model_name="gate",
            index=models.Index(fields=["settled_at", "id"], name="gate_settled"),
        ),
        migrations.AddIndex(
            model_name="gate",
            index=models.Index(fields=["action", "settled_at"], name="gate_by_action"),
        ),
        migrations.AddIndex(
            model_name="gate",
            index=models.Index(
                condition=models.Q(("acts_at__isnull", False)), fields=["acts_at"], name="gate_deadlines"
            ),
        ),
    ]
