"""Adds what Insights reads. Each column has a default, so processes of earlier releases go on."""

from typing import Any

from django.db import migrations, models

from holdshort.runs.labels import APPROVALS


def mark_interim(apps: Any, schema_editor: Any) -> None:
    decisions = apps.get_model(APPROVALS, "Decision").objects.using(schema_editor.connection.alias)
    settling = decisions.filter(at=models.F("gate__settled_at"), by=models.F("gate__settled_by"))
    decisions.filter(~models.Exists(settling.filter(id=models.OuterRef("id")))).update(interim=True)


class Migration(migrations.Migration):
    dependencies = [(APPROVALS, "0008_teams")]

    operations = [
        migrations.AddField("decision", "interim", models.BooleanField(db_default=False, default=False)),
        migrations.AddField("gate", "cost", models.FloatField(db_default=0, default=0)),
        migrations.AddIndex(
            "decision", models.Index(condition=models.Q(interim=True), fields=["at"], name="decision_interim")
        ),
        migrations.RunPython(mark_interim, migrations.RunPython.noop),
    ]
