from django.db import models

from holdshort.approvals.audit.records import Seal
from holdshort.runs.db.fields import JsonText
from holdshort.runs.labels import APPROVALS


class KeptSeal(models.Model):
    number = models.IntegerField(primary_key=True)
    said = JsonText()
    restarts = models.BooleanField(default=False)

    class Meta:
        db_table = f"{APPROVALS}_seal"

    @property
    def seal(self) -> Seal:
        return Seal(**self.said)


class SealedHead(models.Model):
    """How far a journal is sealed, so that a seal names only journals that have grown. Verification ignores it."""

    journal = models.TextField(primary_key=True)
    seq = models.IntegerField()


class Verification(models.Model):
    """The result of the latest verification. There is at most one row."""

    at = models.DateTimeField()
    problem = models.TextField()
    entries = models.BigIntegerField()
    seals = models.IntegerField()
