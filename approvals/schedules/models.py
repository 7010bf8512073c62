from enum import StrEnum

from django.db import models

from holdshort.runs.db.fields import JsonText
from holdshort.runs.values import Json
from holdshort.runs.values.durations import exactly


class Overlap(StrEnum):
    """What a schedule does when a time comes, and one of its runs has not ended."""

    SKIP = "skip"
    QUEUE = "queue"
    ALLOW = "allow"


class Schedule(models.Model):
    name = models.TextField(unique=True)
    workflow = models.TextField()
    team = models.TextField(default="")  # the workflow's, when the schedule was saved
    input = JsonText(default=dict)  # plain
    cron = models.TextField(default="")
    every = models.DurationField(null=True)
    timezone = models.TextField(default="UTC")
    overlap = models.TextField()
    catch_up = models.DurationField(null=True)
    counted_from = models.DateTimeField()  # for `every`
    starters = JsonText(default=list)  # all who have saved or resumed it. Its runs are started by the last
    version = models.IntegerField(default=1)  # rises with each change
    changed_by = models.TextField()
    changed_at = models.DateTimeField()

    # State that the sweepers keep
    next_at = models.DateTimeField(null=True, db_index=True)  # null while it is paused
    last_at = models.DateTimeField(null=True)  # the latest time that has been dealt with
    queued = models.BooleanField(default=False)  # some of its runs may be waiting for earlier ones
    masked = models.BooleanField(default=False)  # a masked run of it has been pruned
    missed_at = models.DateTimeField(null=True)  # the latest time that got no run
    missed_why = models.TextField(default="")

    ALARM = "schedule "  # the start of its alarms' keys

    @property
    def paused(self) -> bool:
        return self.next_at is None

    def written(self) -> dict[str, Json]:
        """Returns the schedule in the form that the API takes. The input is left out, since it may be sensitive."""
        return {
            "name": self.name,
            "workflow": self.workflow,
            "cron": self.cron or None,
            "every": exactly(self.every) if self.every else None,
            "timezone": self.timezone,
            "overlap": str(self.overlap),
            "catch_up": None if self.catch_up is None else exactly(self.catch_up),
        }
