from django.db import migrations, models

from holdshort.runs.labels import APPROVALS


class Migration(migrations.Migration):
    dependencies = [
        (APPROVALS, "0005_gate_audiences"),
    ]

    operations = [
        migrations.AddField(
            model_name="alertrule",
            name="version",
            field=models.IntegerField(db_default=1, default=1),
        ),
        migrations.AddField(
            model_name="channel",
            name="version",
            field=models.IntegerField(db_default=1, default=1),
        ),
        migrations.AddField(
            model_name="user",
            name="session_epoch",
            field=models.IntegerField(db_default=0, default=0),
        ),
        migrations.AddField(
            model_name="user",
            name="version",
            field=models.IntegerField(db_default=1, default=1),
        ),
    ]
