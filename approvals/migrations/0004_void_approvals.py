from django.db import migrations, models

import holdshort.runs.db.fields
from holdshort.runs.labels import APPROVALS


class Migration(migrations.Migration):
    dependencies = [
        (APPROVALS, "0003_indexes_for_pages"),
    ]

    operations = [
        migrations.AddField(
            model_name="decision",
            name="lost_groups",
            field=holdshort.runs.db.fields.JsonText(db_default=[], default=list),
        ),
        migrations.AddField(
            model_name="decision",
            name="voided",
            field=models.TextField(db_default="", default=""),
        ),
    ]
