"""Adds the columns for teams. Each has a default, so processes of earlier releases go on."""

from django.db import migrations, models

from holdshort.runs.labels import APPROVALS


class Migration(migrations.Migration):
    dependencies = [
        (APPROVALS, "0007_model_names"),
    ]

    operations = [
        migrations.AddField(
            model_name="alert",
            name="team",
            field=models.TextField(db_default="", default=""),
        ),
        migrations.AddField(
            model_name="channel",
            name="team",
            field=models.TextField(db_default="", default=""),
        ),
        migrations.AddField(
            model_name="delivery",
            name="team",
            field=models.TextField(db_default="", default=""),
        ),
        migrations.AddField(
            model_name="gate",
            name="guests",
            field=models.TextField(db_default="", default=""),
        ),
        migrations.AddField(
            model_name="gate",
            name="team",
            field=models.TextField(db_default="", default=""),
        ),
    ]
