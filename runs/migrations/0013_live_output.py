"""Adds the table for the output of running steps."""

from django.db import migrations, models

from holdshort.runs.db.fields import JsonText
from holdshort.runs.labels import RUNS


class Migration(migrations.Migration):
    dependencies = [(RUNS, "0012_run_cost")]

    operations = [
        migrations.CreateModel(
            name="LiveOutput",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("worker", models.TextField()),
                ("run", models.TextField(db_index=True)),
                ("steps", JsonText()),
            ],
        ),
    ]
