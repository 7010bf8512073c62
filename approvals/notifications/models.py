from enum import StrEnum

from django.db import models
from django.db.models import Q

from holdshort.runs.db.fields import JsonText


class ChannelKind(StrEnum):
    EMAIL = "email"
    WEBHOOK = "webhook"
    APPRISE = "apprise"
    SLACK = "slack"


class Channel(models.Model):
    """A destination for notifications. Only the senders read `target` and `secret`; pages show `destination`."""

    name = models.TextField(unique=True)
    kind = models.TextField()
    target = models.TextField()
    secret = models.TextField(default="")  # signs a webhook's requests
    destination = models.TextField()
    team = models.TextField(default="", db_default="")  # only a team's own channels hear of its runs
    version = models.IntegerField(default=1, db_default=1)  # goes up with each change
    changed_by = models.TextField()
    changed_at = models.DateTimeField()

    # The token of the thread, in any process, that holds the lease to send on this channel.
    courier = models.TextField(default="")
    free_at = models.DateTimeField()  # when that lease, or the back-off after a failure, ends
    failures = models.IntegerField(default=0)  # in a row
    error = models.TextField(default="")  # of the latest failure


class DeliveryStatus(StrEnum):
    PENDING = "pending"
    SENT = "sent"
    FAILED = "failed"
    WITHDRAWN = "withdrawn"  # its alerts resolved, or its gate changed again, before it could be sent


class Delivery(models.Model):
    """One message to one channel. Pending rows are the outbox, and the others are the delivery log."""

    channel = models.TextField()  # a name, not a foreign key: deleting a channel must not stop a gate opening
    team = models.TextField(default="", db_default="")  # that channel's
    key = models.TextField()  # the same on every attempt, so that a receiver can drop a repeat
    event = models.TextField()
    subject = models.TextField()
    body = models.TextField()
    path = models.TextField()  # the console's page that it links to
    data = JsonText()
    gate = models.TextField(default="", db_default="")  # set if it replaces the earlier message about this gate
    created_at = models.DateTimeField()

    status = models.TextField(default=DeliveryStatus.PENDING)
    attempts = models.IntegerField(default=0)
    next_at = models.DateTimeField(null=True)  # set while it is pending
    sent_at = models.DateTimeField(null=True)
    error = models.TextField(default="")

    class Meta:
        indexes = [
            models.Index(fields=["channel", "next_at"], condition=Q(next_at__isnull=False), name="delivery_due"),
            models.Index(fields=["channel", "id"], name="delivery_by_channel"),
            models.Index(fields=["created_at"], name="delivery_by_age"),
        ]


class SlackMessage(models.Model):
    """The message in Slack that shows an open gate, kept so that it can be updated."""

    channel = models.TextField()
    gate = models.TextField(db_index=True)
    conversation = models.TextField()
    ts = models.TextField()  # Slack's id for the message
