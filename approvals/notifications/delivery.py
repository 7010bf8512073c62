"""Delivers the outbox, with a thread for each channel, so that a dead destination delays only its own messages."""

import logging
import secrets
import threading
from datetime import timedelta

from django.db.models import Exists, F, OuterRef, QuerySet

from holdshort.approvals.notifications import outbox, senders
from holdshort.approvals.notifications.models import Channel, ChannelKind, Delivery, DeliveryStatus
from holdshort.approvals.notifications.senders import failures, mail, slack
from holdshort.runs.db import backend, statements
from holdshort.runs.db.clock import clock
from holdshort.runs.enums import SYSTEM
from holdshort.runs.journal.hooks import announce_change

logger = logging.getLogger(__name__)

LEASE = timedelta(seconds=senders.ATTEMPT_SECONDS + 10)
GIVE_UP_AFTER = timedelta(days=1)
LOGGED_FOR = timedelta(days=30)

_MAX_MESSAGE_BACKOFF, _MAX_CHANNEL_BACKOFF = 600, 60

THREAD = "holdshort-delivery"


class Dispatcher:
    """The sweeper's job that starts a thread for each channel with messages due. It never waits for a destination."""

    def __init__(self) -> None:
        self._threads: dict[str, threading.Thread] = {}

    def __call__(self) -> bool:
        if not statements.select(Delivery, "next_at IS NOT NULL ORDER BY channel, next_at LIMIT 1", [], only=("id",)):
            return False
        now = clock.now()
        due = Delivery.objects.filter(channel=OuterRef("name"), next_at__lte=now)
        for name in Channel.objects.filter(Exists(due), free_at__lte=now).values_list("name", flat=True):
            if not (name in self._threads and self._threads[name].is_alive()):
                self._threads[name] = threading.Thread(target=deliver, args=[name], name=THREAD, daemon=True)
                self._threads[name].start()
        return False


def deliver(name: str) -> None:
    """Sends what is due on this channel, until an attempt fails or another thread holds the channel's lease."""
    try:
        while _deliver_next(name):
            pass
    except backend.UNAVAILABLE:
        backend.recover()  # the lease runs out, and the message is still pending
    except Exception:
        logger.exception("Delivery to the channel %s failed.", name)
    finally:
        backend.disconnect()


def _deliver_next(name: str) -> bool:
    courier = secrets.token_hex(8)
    with backend.atomic():
        now = clock.now()
        channel = Channel.objects.select_for_update().filter(name=name, free_at__lte=now).first()
        delivery = channel and outbox.pending(name).filter(next_at__lte=now).order_by("next_at", "id").first()
        if not (channel and delivery):
            return False
        if channel.error == failures.GONE:
            _give_up(outbox.pending(name), failures.GONE)
            announce_change(SYSTEM)
            return False
        if outbox.is_replaced(delivery):
            outbox.withdraw(delivery)
            announce_change(SYSTEM)
            return True
        Channel.objects.filter(id=channel.id).update(courier=courier, free_at=now + LEASE)
    backend.disconnect()  # return the connection to the pool, since the destination may be slow
    failure = senders.send(channel, delivery)
    backend.retry_until_available(lambda: _record(channel, delivery, courier, failure))
    if failure and not channel.failures:
        logger.warning("The channel %s did not take a message. %s", name, failure)
    return not failure or isinstance(failure, failures.PartlyDelivered)


def _record(channel: Channel, delivery: Delivery, courier: str, failure: failures.Undelivered | None) -> None:
    now, error, row = clock.now(), str(failure or ""), Delivery.objects.filter(id=delivery.id)
    # The whole channel backs off too, or a thousand messages would each try the same dead destination.
    pause = slack.PAUSE if channel.kind == ChannelKind.SLACK else timedelta()
    if failure and not isinstance(failure, failures.PartlyDelivered):
        pause = max(_backoff(channel.failures, _MAX_CHANNEL_BACKOFF), failure.retry_after)
    with backend.atomic():
        held = Channel.objects.filter(id=channel.id, courier=courier)
        # The old target's answer must not disable or delay a target that was set during the attempt.
        held.exclude(target=channel.target).update(courier="", free_at=now, failures=0, error="")
        current = held.update(courier="", free_at=now + pause, failures=F("failures") + 1 if error else 0, error=error)
        attempts = delivery.attempts + 1
        if failure:
            pending = row.filter(status=DeliveryStatus.PENDING)
            pending.update(
                attempts=attempts, error=error, next_at=now + _backoff(delivery.attempts, _MAX_MESSAGE_BACKOFF)
            )
            if isinstance(failure, failures.PartlyDelivered):
                data = row.values_list("data", flat=True).first() or {}  # it may have been reworded meanwhile
                pending.update(data=data | {mail.DELIVERED_TO: failure.delivered_to})
                if failure.permanent:
                    _give_up(pending, error)
            elif error == failures.GONE and current:
                _give_up(outbox.pending(channel.name), error)
            expired = outbox.pending(channel.name).filter(created_at__lt=now - GIVE_UP_AFTER)
            _give_up(expired, f"Given up after a day. {error}")
        else:
            row.update(status=DeliveryStatus.SENT, attempts=attempts, sent_at=now, next_at=None, error="")
        Delivery.objects.filter(created_at__lt=now - LOGGED_FOR, next_at=None).delete()
        announce_change(SYSTEM)


def _give_up(deliveries: QuerySet[Delivery], error: str) -> None:
    deliveries.update(status=DeliveryStatus.FAILED, next_at=None, error=error)


def _backoff(failed: int, longest: int) -> timedelta:
    return timedelta(seconds=min(2 ** min(failed + 1, 20), longest))
