"""Adds each run's reported cost to its row. The column has a default, so processes of earlier releases go on."""

import json
from collections import defaultdict
from typing import Any

from django.db import migrations, models

from holdshort.runs.labels import RUNS


def add_up(apps: Any, schema_editor: Any) -> None:
    entries, costs = apps.get_model(RUNS, "JournalEntry").objects, defaultdict[str, float](float)
    attempts = entries.filter(kind__in=("step_completed", "attempt_failed", "verified"), payload__contains='"cost":')
    for run, payload in attempts.values_list("run", "payload").iterator(200):
        costs[run] = round(costs[run] + json.loads(payload).get("report", {}).get("cost", 0), 9)
    with schema_editor.connection.cursor() as cursor:
        cursor.executemany(
            f"UPDATE {RUNS}_run SET cost = %s WHERE id = %s", [(cost, run) for run, cost in costs.items()]
        )


class Migration(migrations.Migration):
    dependencies = [(RUNS, "0011_teams")]

    operations = [
        migrations.AddField(model_name="run", name="cost", field=models.FloatField(db_default=0, default=0)),
        migrations.RunPython(add_up, migrations.RunPython.noop),
    ]
