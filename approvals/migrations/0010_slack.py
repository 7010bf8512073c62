"""Adds what Slack needs. Each column may be left out, so processes of earlier releases go on."""

from django.db import migrations, models

from holdshort.runs.labels import APPROVALS


class Migration(migrations.Migration):
    dependencies = [
        (APPROVALS, "0009_insights"),
    ]

    operations = [
        migrations.CreateModel(
            name="SlackMessage",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("channel", models.TextField()),
                ("gate", models.TextField(db_index=True)),
                ("conversation", models.TextField()),
                ("ts", models.TextField()),
            ],
        ),
        migrations.AddField(
            model_name="delivery",
            name="gate",
            field=models.TextField(db_default="", default=""),
        ),
        migrations.AddField(
            model_name="user",
            name="slack_id",
            field=models.CharField(blank=True, max_length=70, null=True, unique=True),
        ),
    ]
