"""Lets a worker report more with its heartbeat. The column has a default, so workers of earlier releases go on."""

from django.db import migrations

import holdshort.runs.db.fields
from holdshort.runs.labels import RUNS


class Migration(migrations.Migration):
    dependencies = [(RUNS, "0008_model_names")]

    operations = [
        migrations.AddField("WorkerProcess", "state", holdshort.runs.db.fields.JsonText(db_default={}, default=dict)),
    ]
