import django.db.models.deletion
from django.db import migrations, models

import holdshort.runs.db.fields
from holdshort.runs.labels import RUNS


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="MaintenanceWindow",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("workflow", models.TextField(default="")),
                ("starts_at", models.DateTimeField()),
                ("ends_at", models.DateTimeField(db_index=True)),
                ("reason", models.TextField()),
                ("created_by", models.TextField()),
                ("cancelled", models.BooleanField(default=False)),
            ],
        ),
        migrations.CreateModel(
            name="Pruned",
            fields=[
                ("id", models.TextField(primary_key=True, serialize=False)),
            ],
        ),
        migrations.CreateModel(
            name="SystemJournal",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("head", models.IntegerField(default=0)),
                ("hash", models.TextField(default="")),
            ],
        ),
        migrations.CreateModel(
            name="WorkerProcess",
            fields=[
                ("id", models.TextField(primary_key=True, serialize=False)),
                ("host", models.TextField()),
                ("pid", models.IntegerField()),
                ("workflows", holdshort.runs.db.fields.JsonText()),
                ("concurrency", models.IntegerField()),
                ("started_at", models.DateTimeField()),
                ("beat_at", models.DateTimeField()),
                ("doing", holdshort.runs.db.fields.JsonText()),
            ],
            options={
                "db_table": f"{RUNS}_worker",
            },
        ),
        migrations.CreateModel(
            name="JournalEntry",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("run", models.TextField()),
                ("seq", models.IntegerField()),
                ("kind", models.TextField()),
                ("step", models.IntegerField(null=True)),
                ("actor", models.TextField()),
                ("at", models.DateTimeField()),
                ("payload", models.TextField()),
                ("hash", models.TextField()),
                ("format", models.SmallIntegerField()),
            ],
            options={
                "db_table": f"{RUNS}_entry",
                "indexes": [
                    models.Index(
                        condition=models.Q(("actor__startswith", "worker:"), _negated=True),
                        fields=["id"],
                        name="entry_not_by_workers",
                    )
                ],
                "constraints": [models.UniqueConstraint(fields=("run", "seq"), name="entry_place")],
            },
        ),
        migrations.CreateModel(
            name="Published",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("kind", models.TextField()),
                ("name", models.TextField()),
                ("module", models.TextField()),
                ("description", models.TextField()),
                ("schema", holdshort.runs.db.fields.JsonText()),
                ("result_schema", holdshort.runs.db.fields.JsonText()),
                ("options", holdshort.runs.db.fields.JsonText()),
                ("published_at", models.DateTimeField()),
            ],
            options={
                "constraints": [models.UniqueConstraint(fields=("kind", "name", "module"), name="published_once")],
            },
        ),
        migrations.CreateModel(
            name="Run",
            fields=[
                ("id", models.TextField(primary_key=True, serialize=False)),
                ("workflow", models.TextField()),
                ("kind", models.TextField(default="workflow")),
                ("route", models.TextField()),
                ("summary", models.TextField()),
                ("started_by", models.TextField()),
                ("created_at", models.DateTimeField()),
                ("root", models.TextField()),
                ("path", models.TextField(default="")),
                ("parent_step", models.IntegerField(null=True)),
                ("place", models.IntegerField(default=0)),
                ("holds_turn", models.BooleanField(default=False)),
                ("awaited", models.BooleanField(default=False)),
                ("set_aside", models.BooleanField(default=False)),
                ("head", models.IntegerField()),
                ("hash", models.TextField()),
                ("lifecycle", holdshort.runs.db.fields.JsonText()),
                ("status", models.TextField()),
                ("since", models.DateTimeField()),
                ("worker", models.TextField(default="")),
                ("waits_on", models.TextField(default="")),
                ("paused_by", models.TextField(default="")),
                ("queued_at", models.DateTimeField(null=True)),
                ("urgent", models.BooleanField(default=False)),
                ("masked", models.BooleanField(default=False)),
                ("wake_at", models.DateTimeField(null=True)),
                ("step", models.IntegerField(default=0)),
                ("step_name", models.TextField(default="")),
                ("error", models.TextField(default="")),
                (
                    "parent",
                    models.ForeignKey(
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="children",
                        to=f"{RUNS}.run",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Effect",
            fields=[
                ("id", models.TextField(primary_key=True, serialize=False)),
                ("key", models.TextField()),
                ("root", models.TextField()),
                ("step", models.IntegerField()),
                ("action", models.TextField()),
                ("module", models.TextField()),
                ("title", models.TextField()),
                ("category", models.TextField()),
                ("proposed", models.TextField()),
                ("ran", models.TextField()),
                ("arguments", holdshort.runs.db.fields.JsonText()),
                ("edit", holdshort.runs.db.fields.JsonText(default=dict)),
                ("demands", holdshort.runs.db.fields.JsonText(default=list)),
                ("result", holdshort.runs.db.fields.JsonText(default=list)),
                ("error", holdshort.runs.db.fields.JsonText(default=dict)),
                ("idempotent", models.BooleanField()),
                ("undoable", models.BooleanField()),
                ("calls", models.IntegerField(default=0)),
                ("undo_started", models.BooleanField(default=False)),
                ("state", models.TextField()),
                ("place", models.TextField()),
                ("at", models.DateTimeField()),
                (
                    "run",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="effects",
                        to=f"{RUNS}.run",
                    ),
                ),
            ],
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(fields=["created_at", "id"], name="run_newest"),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(fields=["status", "created_at", "id"], name="run_by_status"),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(fields=["workflow", "created_at", "id"], name="run_by_workflow"),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(condition=models.Q(("parent__isnull", False)), fields=["root"], name="run_tree"),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(
                condition=models.Q(("parent__isnull", False)),
                fields=["parent", "waits_on", "parent_step", "place"],
                name="run_children",
            ),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(condition=models.Q(("awaited", True)), fields=["parent"], name="run_awaited"),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(
                condition=models.Q(("queued_at__isnull", False)), fields=["-urgent", "queued_at"], name="run_queue"
            ),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(condition=models.Q(("wake_at__isnull", False)), fields=["wake_at"], name="run_timers"),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(condition=models.Q(("worker__gt", "")), fields=["worker"], name="run_held"),
        ),
        migrations.AddIndex(
            model_name="effect",
            index=models.Index(fields=["root", "place", "action"], name="effect_by_tree"),
        ),
        migrations.AddIndex(
            model_name="effect",
            index=models.Index(fields=["run", "step"], name="effect_by_step"),
        ),
    ]
