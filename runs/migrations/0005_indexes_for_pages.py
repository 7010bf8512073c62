from django.db import migrations, models

from holdshort.runs.labels import RUNS


class Migration(migrations.Migration):
    dependencies = [
        (RUNS, "0004_trigrams"),
    ]

    operations = [
        migrations.AddIndex(
            model_name="journalentry",
            index=models.Index(
                condition=models.Q(
                    (
                        "kind__in",
                        (
                            "started",
                            "input_checked",
                            "rewound",
                            "completed",
                            "failed",
                            "aborted",
                            "undo_requested",
                            "undone",
                            "undo_ended",
                            "decided",
                            "paused",
                            "resumed",
                            "abort_requested",
                        ),
                    )
                ),
                fields=["run", "seq"],
                name="entry_about_the_run",
            ),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(fields=["workflow", "status"], name="run_counts"),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(condition=models.Q(("masked", True)), fields=["id"], name="run_masked"),
        ),
    ]
