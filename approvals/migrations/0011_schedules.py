"""Adds the table of schedules."""

from django.db import migrations, models

import holdshort.runs.db.fields
from holdshort.runs.labels import APPROVALS


class Migration(migrations.Migration):
    dependencies = [
        (APPROVALS, "0010_slack"),
    ]

    operations = [
        migrations.CreateModel(
            name="Schedule",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.TextField(unique=True)),
                ("workflow", models.TextField()),
                ("team", models.TextField(default="")),
                ("input", holdshort.runs.db.fields.JsonText(default=dict)),
                ("cron", models.TextField(default="")),
                ("every", models.DurationField(null=True)),
                ("timezone", models.TextField(default="UTC")),
                ("overlap", models.TextField()),
                ("catch_up", models.DurationField(null=True)),
                ("counted_from", models.DateTimeField()),
                ("starters", holdshort.runs.db.fields.JsonText(default=list)),
                ("version", models.IntegerField(default=1)),
                ("changed_by", models.TextField()),
                ("changed_at", models.DateTimeField()),
                ("next_at", models.DateTimeField(db_index=True, null=True)),
                ("last_at", models.DateTimeField(null=True)),
                ("queued", models.BooleanField(default=False)),
                ("masked", models.BooleanField(default=False)),
                ("missed_at", models.DateTimeField(null=True)),
                ("missed_why", models.TextField(default="")),
            ],
        ),
    ]
