import django.db.models.deletion
from django.conf import settings
from django.db import migrations, models

import holdshort.runs.fields


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("runs", "0001_initial"),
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
                ("groups", holdshort.runs.fields.JsonText(default=list)),
                ("is_active", models.BooleanField(default=True)),
            ],
            options={
                "abstract": False,
            },
        ),
        migrations.CreateModel(
            name="Policy",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.TextField(unique=True)),
                ("version", models.IntegerField(default=0)),
                ("written", holdshort.runs.fields.JsonText()),
                ("deleted", models.BooleanField(default=False)),
                ("changed_by", models.TextField()),
                ("changed_at", models.DateTimeField()),
            ],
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
                ("proposed", holdshort.runs.fields.JsonText()),
                ("schema", holdshort.runs.fields.JsonText()),
                ("why", holdshort.runs.fields.JsonText()),
                ("memory", holdshort.runs.fields.JsonText()),
                ("context", holdshort.runs.fields.JsonText()),
                ("labels", holdshort.runs.fields.JsonText()),
                ("status", models.TextField()),
                ("version", models.IntegerField(default=1)),
                ("arguments", holdshort.runs.fields.JsonText()),
                ("value", holdshort.runs.fields.JsonText(default=list)),
                ("demands", holdshort.runs.fields.JsonText()),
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
                    models.ForeignKey(on_delete=django.db.models.deletion.PROTECT, related_name="gates", to="runs.run"),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Decision",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("seq", models.IntegerField()),
                ("by", models.TextField()),
                ("groups", holdshort.runs.fields.JsonText()),
                ("verdict", models.TextField()),
                ("reason", models.TextField()),
                ("changes", holdshort.runs.fields.JsonText()),
                ("value", holdshort.runs.fields.JsonText()),
                ("version", models.IntegerField()),
                ("via", models.TextField()),
                ("at", models.DateTimeField()),
                (
                    "gate",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="decisions", to="approvals.gate"
                    ),
                ),
            ],
            options={
                "ordering": ["seq"],
            },
        ),
        migrations.CreateModel(
            name="Token",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("digest", models.TextField(unique=True)),
                ("created_at", models.DateTimeField()),
                (
                    "user",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="tokens", to=settings.AUTH_USER_MODEL
                    ),
                ),
            ],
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
