"""Adds the tables of rate limits."""

import django.db.models.deletion
from django.db import migrations, models

from holdshort.runs.labels import RUNS


class Migration(migrations.Migration):
    dependencies = [
        (RUNS, "0014_attachments"),
    ]

    operations = [
        migrations.CreateModel(
            name="RateSlot",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("key", models.TextField()),
                ("at", models.DateTimeField()),
                ("expires_at", models.DateTimeField(db_index=True)),
            ],
            options={
                "indexes": [models.Index(fields=["key", "at"], name="slot_by_key")],
            },
        ),
        migrations.CreateModel(
            name="RateWait",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("key", models.TextField()),
                ("call", models.TextField()),
                ("slots", models.IntegerField(default=1)),
                ("until", models.DateTimeField(db_index=True)),
                ("missed_at", models.DateTimeField(null=True)),
                ("calls", models.IntegerField()),
                ("period", models.DurationField()),
                ("text", models.TextField()),
                (
                    "run",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to=f"{RUNS}.run",
                    ),
                ),
            ],
            options={
                "indexes": [models.Index(fields=["key", "id"], name="wait_in_order")],
                "constraints": [models.UniqueConstraint(fields=("run", "call", "key"), name="wait_once")],
            },
        ),
    ]
