"""Adds the tables of shared memory, and the columns of a chain of runs. Workers of earlier releases go on."""

import django.db.models.deletion
from django.db import migrations, models

import holdshort.runs.db.fields
from holdshort.runs.labels import RUNS


class Migration(migrations.Migration):
    dependencies = [
        (RUNS, "0009_worker_state"),
    ]

    operations = [
        migrations.CreateModel(
            name="EmbeddingModel",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("probe", models.BinaryField()),
            ],
        ),
        migrations.CreateModel(
            name="MemoryRead",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("run", models.TextField()),
                ("step", models.IntegerField()),
                ("family", models.TextField()),
                ("position", holdshort.runs.db.fields.JsonText()),
                ("at", models.DateTimeField()),
                ("set_aside", models.BooleanField(default=False)),
                ("doubt", models.BigIntegerField(null=True)),
            ],
        ),
        migrations.CreateModel(
            name="MemoryVector",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("vector", models.BinaryField()),
            ],
        ),
        migrations.CreateModel(
            name="MemoryVersion",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("key", models.TextField()),
                ("version", models.IntegerField()),
                ("seq", models.IntegerField()),
                ("labels", holdshort.runs.db.fields.JsonText(default=list)),
                ("author", models.TextField()),
                ("at", models.DateTimeField()),
                ("run", models.TextField(default="")),
                ("step", models.IntegerField(null=True)),
                ("family", models.TextField(default="")),
                ("position", holdshort.runs.db.fields.JsonText(default=list)),
                ("current", models.BooleanField(default=True)),
                ("changed_in", models.IntegerField()),
                ("retracted_in", models.IntegerField(null=True)),
                ("doubt", models.BigIntegerField(null=True)),
            ],
        ),
        migrations.CreateModel(
            name="Scope",
            fields=[
                ("name", models.TextField(primary_key=True, serialize=False)),
                ("journal", models.TextField(unique=True)),
                ("head", models.IntegerField(default=0)),
                ("hash", models.TextField(default="")),
                ("size", models.IntegerField(default=0)),
                ("masked", models.BooleanField(default=False)),
                ("changed_at", models.DateTimeField()),
            ],
        ),
        migrations.CreateModel(
            name="SentEvent",
            fields=[
                ("id", models.TextField(primary_key=True, serialize=False)),
                ("chain", models.TextField(db_index=True)),
                ("value", models.TextField()),
                ("by", models.TextField()),
            ],
        ),
        migrations.AddField(
            model_name="pruned",
            name="chain",
            field=models.TextField(null=True),
        ),
        migrations.AddField(
            model_name="run",
            name="chain",
            field=models.TextField(db_default="", default=""),
        ),
        migrations.AddField(
            model_name="run",
            name="continued_as",
            field=models.TextField(db_default="", default=""),
        ),
        migrations.AddField(
            model_name="run",
            name="continued_from",
            field=models.TextField(db_default="", default=""),
        ),
        migrations.AddField(
            model_name="run",
            name="generation",
            field=models.IntegerField(db_default=1, default=1),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(condition=models.Q(("chain__gt", "")), fields=["chain", "generation"], name="run_chain"),
        ),
        migrations.AddField(
            model_name="memoryvector",
            name="model",
            field=models.ForeignKey(
                db_index=False, on_delete=django.db.models.deletion.PROTECT, to=f"{RUNS}.embeddingmodel"
            ),
        ),
        migrations.AddField(
            model_name="memoryvector",
            name="version",
            field=models.ForeignKey(
                db_index=False, on_delete=django.db.models.deletion.PROTECT, to=f"{RUNS}.memoryversion"
            ),
        ),
        migrations.AddField(
            model_name="memoryread",
            name="version",
            field=models.ForeignKey(
                db_index=False,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="reads",
                to=f"{RUNS}.memoryversion",
            ),
        ),
        migrations.AddField(
            model_name="memoryversion",
            name="scope",
            field=models.ForeignKey(
                db_index=False, on_delete=django.db.models.deletion.PROTECT, related_name="versions", to=f"{RUNS}.scope"
            ),
        ),
        migrations.AddConstraint(
            model_name="memoryvector",
            constraint=models.UniqueConstraint(fields=("version", "model"), name="vector_once"),
        ),
        migrations.AddIndex(
            model_name="memoryread",
            index=models.Index(fields=["version", "id"], name="read_by_version"),
        ),
        migrations.AddIndex(
            model_name="memoryread",
            index=models.Index(fields=["run", "step"], name="read_by_step"),
        ),
        migrations.AddIndex(
            model_name="memoryread",
            index=models.Index(condition=models.Q(("doubt__isnull", False)), fields=["family"], name="read_in_doubt"),
        ),
        migrations.AddIndex(
            model_name="memoryversion",
            index=models.Index(fields=["scope", "changed_in"], name="version_changes"),
        ),
        migrations.AddIndex(
            model_name="memoryversion",
            index=models.Index(fields=["family", "run"], name="version_by_writer"),
        ),
        migrations.AddConstraint(
            model_name="memoryversion",
            constraint=models.UniqueConstraint(fields=("scope", "key", "version"), name="version_once"),
        ),
        migrations.AddConstraint(
            model_name="memoryversion",
            constraint=models.UniqueConstraint(
                condition=models.Q(("current", True)), fields=("scope", "key"), name="version_current"
            ),
        ),
    ]
