from django.db import migrations, models

from holdshort.runs.labels import RUNS


class Migration(migrations.Migration):
    dependencies = [
        (RUNS, "0002_guard_journal"),
    ]

    operations = [
        migrations.CreateModel(
            name="Stretch",
            fields=[
                ("last", models.BigIntegerField(primary_key=True, serialize=False)),
                ("first", models.BigIntegerField()),
                ("earliest", models.DateTimeField(null=True)),
                ("latest", models.DateTimeField(null=True)),
                ("marks", models.TextField(null=True)),
                ("everything", models.TextField(null=True)),
                ("people", models.TextField(null=True)),
                ("facts", models.TextField(null=True)),
                ("stale", models.BooleanField(default=False)),
            ],
            options={
                "indexes": [
                    models.Index(
                        condition=models.Q(("marks__isnull", True)), fields=["last"], name="stretch_without_marks"
                    ),
                    models.Index(
                        condition=models.Q(("everything__isnull", True)),
                        fields=["last"],
                        name="stretch_without_everything",
                    ),
                    models.Index(
                        condition=models.Q(("people__isnull", True)), fields=["last"], name="stretch_without_people"
                    ),
                    models.Index(
                        condition=models.Q(("facts__isnull", True)), fields=["last"], name="stretch_without_facts"
                    ),
                    models.Index(condition=models.Q(("stale", True)), fields=["last"], name="stretch_stale"),
                ],
            },
        ),
        migrations.CreateModel(
            name="Wording",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("source", models.TextField()),
                ("key", models.TextField()),
                ("text", models.TextField()),
            ],
            options={
                "constraints": [models.UniqueConstraint(fields=("key", "source"), name="wording_once")],
            },
        ),
    ]
