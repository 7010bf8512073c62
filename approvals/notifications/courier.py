"""Delivering the outbox. Each channel with mail gets a thread, so a dead destination holds up only its own messages."""

import logging
import secrets
import threading
from datetime import timedelta

from django.db import transaction
from django.db.models import Exists, F, OuterRef

from holdshort.approvals.notifications import outbox, senders
from holdshort.approvals.notifications.models import Channel, Delivery, DeliveryStatus
from holdshort.runs import database, statements
from holdshort.runs.clock import clock
from holdshort.runs.hints import hints
from holdshort.runs.vocabulary import SYSTEM

logger = logging.getLogger(__name__)

LEASE = timedelta(seconds=senders.ATTEMPT_SECONDS + 10)
GIVE_UP_AFTER = timedelta(days=1)
LOGGED_FOR = timedelta(days=30)

_LONGEST_BACKOFF, _LONGEST_REST = 600, 60

threads: dict[str, threading.Thread] = {}


def dispatch() -> bool:
    """The sweeper's job. It only starts threads."""
    if not statements.select(Delivery, "next_at IS NOT NULL ORDER BY channel, next_at LIMIT 1", [], only=("id",)):
        return False
    now = clock.now()
    due = Delivery.objects.filter(channel=OuterRef("name"), next_at__lte=now)
    for name in Channel.objects.filter(Exists(due), free_at__lte=now).values_list("name", flat=True):
        if not (name in threads and threads[name].is_alive()):
            threads[name] = threading.Thread(target=deliver, args=[name], name="holdshort-courier", daemon=True)
            threads[name].start()
    return False


def deliver(name: str) -> None:
    """Send what is due on this channel, until an attempt fails or another courier has the channel."""
    try:
        while _deliver_next(name):
            pass
    except database.UNAVAILABLE:
        database.recover()  # the lease runs out, and the message is still pending
    except Exception:
        logger.exception("The courier of the channel %s failed.", name)
    finally:
        database.disconnect()


def _deliver_next(name: str) -> bool:
    courier = secrets.token_hex(8)
    with database.atomic():
        now = clock.now()
        channel = Channel.objects.select_for_update().filter(name=name, free_at__lte=now).first()
        delivery = channel and outbox.pending(name).filter(next_at__lte=now).order_by("next_at", "id").first()
        if not (channel and delivery):
            return False
        Channel.objects.filter(id=channel.id).update(courier=courier, free_at=now + LEASE)
    database.disconnect()  # a slow destination must not keep a connection from the pool
    error = senders.attempt(channel, delivery)
    database.persist(lambda: _record(channel, delivery, courier, error))
    if error and not channel.failures:
        logger.warning("The channel %s cannot be reached, and will be tried again. %s", name, error)
    return not error


def _record(channel: Channel, delivery: Delivery, courier: str, error: str) -> None:
    now, row = clock.now(), Delivery.objects.filter(id=delivery.id)
    with database.atomic():
        # The channel rests too, or a thousand messages would each knock on the same dead door.
        Channel.objects.filter(id=channel.id, courier=courier).update(
            courier="",
            free_at=now + _backoff(channel.failures, _LONGEST_REST) if error else now,
            failures=F("failures") + 1 if error else 0,
            error=error,
        )
        attempts = delivery.attempts + 1
        if error:
            again = now + _backoff(delivery.attempts, _LONGEST_BACKOFF)
            row.filter(status=DeliveryStatus.PENDING).update(attempts=attempts, error=error, next_at=again)
            hopeless = outbox.pending(channel.name).filter(created_at__lt=now - GIVE_UP_AFTER)
            hopeless.update(status=DeliveryStatus.FAILED, next_at=None, error=f"Given up after a day. {error}")
        else:
            row.update(status=DeliveryStatus.SENT, attempts=attempts, sent_at=now, next_at=None, error="")
        Delivery.objects.filter(created_at__lt=now - LOGGED_FOR, next_at=None).delete()
        transaction.on_commit(lambda: hints.changed(SYSTEM))


def _backoff(failures: int, longest: int) -> timedelta:
    return timedelta(seconds=min(2 ** min(failures + 1, 20), longest))
