from datetime import timedelta

from django.apps.registry import Apps
from django.db import migrations
from django.db.backends.base.schema import BaseDatabaseSchemaEditor
from django.utils import timezone

from holdshort.runs.labels import APPROVALS

RULES = [
    ("Long pauses", "paused", timedelta(hours=1)),
    ("Failed runs", "failed", timedelta(minutes=1)),
    ("No worker", "no_worker", timedelta(minutes=1)),
]


def add_rules(apps: Apps, editor: BaseDatabaseSchemaEditor) -> None:
    for name, condition, after in RULES:
        apps.get_model(APPROVALS, "AlertRule").objects.create(
            name=name, condition=condition, after=after, changed_by="system", changed_at=timezone.now()
        )


class Migration(migrations.Migration):
    dependencies = [(APPROVALS, "0001_initial")]
    operations = [migrations.RunPython(add_rules)]
