"""The messages that wait to be sent. Each is written in the same transaction as the change that it reports."""

import re
import uuid
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from django.db.models import QuerySet

from holdshort.approvals.access import permissions
from holdshort.approvals.access.models import User
from holdshort.approvals.notifications.models import Channel, Delivery, DeliveryStatus
from holdshort.runs.db.clock import clock
from holdshort.runs.values import Json, printable

NEWEST_FIRST = ("-id",)

# The console's pages that messages link to. They are not reversed, since that would import the console in workers.
GATE_PAGE, ALERTS_PAGE, CHANNELS_PAGE = "/gates/{}/", "/alerts/", "/settings/channels/"

_CONTROLS = re.compile(r"[\s\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]+")


@dataclass(frozen=True, kw_only=True)
class Message:
    """A notification in plain text. It goes to outside services, so it must hold no sensitive value."""

    event: str
    subject: str
    lines: list[str]
    path: str
    data: dict[str, Json] = field(default_factory=dict)
    teams: Sequence[str] = ()  # if there are any, only their channels may be told
    gate: str = ""  # set if it replaces the earlier message about this gate, as Slack allows


def put(message: Message, channels: Iterable[str]) -> None:
    """Queues a message for each channel that still exists. Call it in the transaction that makes the change."""
    if names := set(channels):
        existing = Channel.objects.filter(name__in=names, **({"team__in": message.teams} if message.teams else {}))
        Delivery.objects.bulk_create(addressed(message, *channel) for channel in existing.values_list("name", "team"))


def addressed(message: Message, channel: str, team: str) -> Delivery:
    now = clock.now()
    return Delivery(
        channel=channel,
        team=team,
        key=f"msg_{uuid.uuid4().hex}",
        event=message.event,
        subject=_one_line(message.subject, 200),
        body="\n".join(_one_line(line, 1000) for line in message.lines),
        path=message.path,
        data=message.data,
        gate=message.gate,
        created_at=now,
        next_at=now,
    )


def reword(delivery: Delivery, message: Message) -> None:
    """Replaces what a pending delivery says. It keeps its place and its attempts, and gets a new key."""
    new = addressed(message, delivery.channel, delivery.team)
    said = {"key": new.key, "subject": new.subject, "body": new.body, "data": delivery.data | new.data}
    pending(delivery.channel).filter(id=delivery.pk).update(**said)


def withdraw(delivery: Delivery) -> None:
    """Takes a pending delivery out of the outbox. It stays in the log."""
    pending(delivery.channel).filter(id=delivery.pk).update(status=DeliveryStatus.WITHDRAWN, next_at=None)


def is_replaced(delivery: Delivery) -> bool:
    """Returns whether a later message shows the same gate, so that this one would put an old state back."""
    later = Delivery.objects.filter(channel=delivery.channel, gate=delivery.gate, id__gt=delivery.pk)
    return bool(delivery.gate) and later.exists()


def log(user: User, *, channel: str = "", status: DeliveryStatus | None = None) -> QuerySet[Delivery]:
    permissions.require(user, permissions.Permission.READ)
    wanted = {"channel": channel, "status": status}
    visible = Delivery.objects.filter(permissions.of_teams(user))
    return visible.filter(**{name: printable(value) for name, value in wanted.items() if value})


def pending(channel: str) -> QuerySet[Delivery]:
    return Delivery.objects.filter(channel=channel, next_at__isnull=False)


def _one_line(text: str, limit: int) -> str:
    """Removes line breaks and controls, so that an agent's text cannot add a header or imitate one of our lines."""
    return printable(_CONTROLS.sub(" ", text).strip(), limit)
