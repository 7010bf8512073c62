"""Adds the table of attached files."""

from django.db import migrations, models

from holdshort.runs.labels import RUNS


class Migration(migrations.Migration):
    dependencies = [
        (RUNS, "0013_live_output"),
    ]

    operations = [
        migrations.CreateModel(
            name="StoredFile",
            fields=[
                ("id", models.TextField(primary_key=True, serialize=False)),
                ("name", models.TextField()),
                ("media_type", models.TextField()),
                ("size", models.BigIntegerField()),
                ("sha256", models.TextField()),
                ("path", models.TextField()),
                ("run", models.TextField(db_index=True)),
                ("team", models.TextField()),
                ("masked", models.BooleanField(default=False)),
                ("at", models.DateTimeField()),
            ],
        ),
    ]
