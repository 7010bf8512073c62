"""Adds, changes and tests channels. Each change is a system journal entry, which holds no target or secret."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping
from functools import partial

from django.db.models import QuerySet

from holdshort.approvals import lookups, versions
from holdshort.approvals.access import permissions
from holdshort.approvals.access.models import User
from holdshort.approvals.notifications import outbox, senders
from holdshort.approvals.notifications.models import Channel, ChannelKind, Delivery, DeliveryStatus, SlackMessage
from holdshort.approvals.notifications.senders import webhook
from holdshort.runs.db import backend
from holdshort.runs.db.clock import clock
from holdshort.runs.errors import Conflict, Invalid
from holdshort.runs.journal import store as journal
from holdshort.runs.sdk import options
from holdshort.runs.values import printable

MAX_CHANNELS = 100

_NAME = re.compile(r"#?\w(?:[\w.@ -]{0,98}\w)?")


def listed(user: User) -> QuerySet[Channel]:
    permissions.require(user, permissions.Permission.READ)
    return Channel.objects.order_by("name")


def find(user: User, key: str) -> Channel:
    return lookups.by_id_or_name(listed(user), key, "channel")


def add(user: User, *, name: str, kind: ChannelKind, target: str, team: str | None = None) -> Channel:
    """Adds a channel. The caller shows a webhook's `secret` now, and it is never shown again."""
    permissions.require(user, permissions.Permission.ADMINISTER)
    name = unicodedata.normalize("NFC", name.strip())
    if not _NAME.fullmatch(name):
        raise Invalid("must be up to 100 letters, digits, spaces and _ . @ -, such as on-call.", field="name")
    channel = Channel(name=name, kind=kind, team=options.group(team, "team") if team else "", free_at=clock.now())
    _set_target(channel, target, user)
    with backend.atomic():
        backend.serialize("channels")
        if taken := Channel.objects.filter(name__iexact=name).first():
            raise Conflict(f"There is a channel “{taken.name}” already.", by=taken.changed_by)
        if Channel.objects.count() >= MAX_CHANNELS:
            raise Invalid(f"There may be {MAX_CHANNELS} channels. Delete one first.")
        _fail_pending(name)  # messages written for an earlier channel of this name, as it was being deleted
        channel.version = versions.first(versions.CHANNEL, name)
        channel.save()
        whose = f" for the team {channel.team}" if channel.team else ""
        _record("channel_added", channel, f"Added the {kind} channel “{name}”{whose}, to {channel.destination}.", user)
    return channel


def change(user: User, key: str, *, target: str, version: int | None = None) -> Channel:
    """Gives the channel a new target, unless `version` is out of date. Pending messages go to the new target.

    A webhook gets a new secret, which the caller shows now.
    """
    permissions.require(user, permissions.Permission.ADMINISTER)
    channel = _current(user, key, version)
    _set_target(channel, target, user)
    with backend.atomic():
        backend.serialize("channels")
        channel.version = _current(user, str(channel.id), version).version + 1
        channel.save(update_fields=["target", "secret", "destination", "version", "changed_by", "changed_at"])
        _reset_backoff(channel)
        _record("channel_changed", channel, f"Pointed the channel “{channel.name}” at {channel.destination}.", user)
    return channel


def delete(user: User, key: str, *, version: int | None, uses: Callable[[], Mapping[str, list[str]]]) -> None:
    """Deletes a channel, unless `version` is out of date or `uses` finds something that names it."""
    permissions.require(user, permissions.Permission.ADMINISTER)
    with backend.atomic():
        backend.serialize("channels")
        channel = _current(user, key, version)
        if using := uses().get(channel.name):
            raise Conflict(f"The channel “{channel.name}” is in use by {', '.join(using)}. Take it out there first.")
        Channel.objects.filter(id=channel.id).delete()
        _fail_pending(channel.name)
        SlackMessage.objects.filter(channel=channel.name).delete()
        _record("channel_deleted", channel, f"Deleted the channel “{channel.name}”.", user)


def test(user: User, key: str) -> Delivery:
    """Sends a test message now, with no retry, and returns its delivery."""
    permissions.require(user, permissions.Permission.ADMINISTER)
    channel = find(user, key)
    lines = [f"{user.name} sent this to try the channel “{channel.name}”. There is nothing to do."]
    message = outbox.Message(event="test", subject="A test from Holdshort", lines=lines, path=outbox.CHANNELS_PAGE)
    delivery = outbox.addressed(message, channel.name, channel.team)
    _record("channel_tested", channel, f"Sent a test to the channel “{channel.name}”.", user)
    delivery.error = str(senders.send(channel, delivery) or "")
    delivery.attempts, delivery.next_at, delivery.sent_at = 1, None, None if delivery.error else clock.now()
    delivery.status = DeliveryStatus.FAILED if delivery.error else DeliveryStatus.SENT
    with backend.atomic():
        delivery.save()
        if not delivery.error:
            _reset_backoff(channel)
    return delivery


def require_known(names: Iterable[str], *, field: str) -> None:
    """Raises `Invalid` for an unknown channel, and keeps channels from being deleted until the transaction ends.

    Call it in the transaction that saves the names, before appending any entry.
    """
    if wanted := list(names):
        backend.serialize("channels")
        known = list(Channel.objects.order_by("name").values_list("name", flat=True))
        if unknown := [name for name in wanted if name not in known]:
            hint = f"The channels are: {', '.join(known)}." if known else "An admin can add one under Settings."
            raise Invalid(f"there is no channel {printable(unknown[0], 100)!r}. {hint}", field=field)


def teams_of(names: Iterable[str]) -> set[str]:
    """Returns the teams of the channels with these names, with "" for a channel that has none."""
    return set(Channel.objects.filter(name__in=names).values_list("team", flat=True))


def _current(user: User, key: str, version: int | None) -> Channel:
    return versions.current(versions.CHANNEL, partial(find, user), key, version)


def _set_target(channel: Channel, target: str, user: User) -> None:
    channel.target = target.strip()
    channel.destination = senders.describe(ChannelKind(channel.kind), channel.target)
    channel.secret = webhook.new_secret() if channel.kind == ChannelKind.WEBHOOK else ""
    channel.changed_by, channel.changed_at = user.name, clock.now()


def _reset_backoff(channel: Channel) -> None:
    """Makes the channel's pending messages due now, after a new target or a successful test."""
    now = clock.now()
    Channel.objects.filter(id=channel.id, courier="").update(free_at=now, failures=0, error="")
    outbox.pending(channel.name).filter(next_at__gt=now).update(next_at=now)
    channel.failures, channel.error = 0, ""


def _fail_pending(name: str) -> None:
    outbox.pending(name).update(status=DeliveryStatus.FAILED, next_at=None, error="The channel was deleted.")


def _record(kind: str, channel: Channel, sentence: str, user: User) -> None:
    payload = {
        "name": channel.name,
        "kind": str(channel.kind),
        "destination": channel.destination,
        "sentence": sentence,
    }
    journal.append_system_entry(kind, {**payload, "id": channel.pk, "version": channel.version}, actor=user.name)
