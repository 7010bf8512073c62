"""A module for each kind of channel. Each can `describe` a target without its secrets, and `send` to it.

An error from a library or a destination may quote the target, so `failures` replaces each with our own message.
"""

import queue
import threading

from django.conf import settings

from holdshort.approvals.notifications.models import Channel, ChannelKind, Delivery
from holdshort.approvals.notifications.senders import failures, mail, services, slack, webhook
from holdshort.runs.errors import Invalid

ATTEMPT_SECONDS = 20
MAX_TARGET = 4000

_SENDERS = {
    ChannelKind.EMAIL: mail,
    ChannelKind.WEBHOOK: webhook,
    ChannelKind.APPRISE: services,
    ChannelKind.SLACK: slack,
}


def describe(kind: ChannelKind, target: str) -> str:
    """Returns the target's destination, without its secrets. Raises `Invalid` for a target that cannot work."""
    if not 0 < len(target) <= MAX_TARGET or not target.isprintable():
        raise Invalid(f"must be one line of 1 to {MAX_TARGET:,} characters.", field="target")
    return str(_SENDERS[kind].describe(target))


def send(channel: Channel, delivery: Delivery) -> failures.Undelivered | None:
    """Sends the message, and returns the failure, or None once the destination has taken it."""
    outcome: queue.SimpleQueue[failures.Undelivered | None] = queue.SimpleQueue()
    link = (getattr(settings, "HOLDSHORT_URL", "") or "http://127.0.0.1:8000") + delivery.path

    def run() -> None:
        try:
            _SENDERS[ChannelKind(channel.kind)].send(channel, delivery, link)
            outcome.put(None)
        except failures.Undelivered as failure:
            outcome.put(failure)
        except Exception as error:
            outcome.put(failures.Undelivered(failures.explain(error)))

    # A socket's timeout restarts at every byte, so only a thread can limit an answer that trickles in.
    threading.Thread(target=run, name=failures.THREAD, daemon=True).start()
    try:
        return outcome.get(timeout=ATTEMPT_SECONDS)
    except queue.Empty:
        return failures.Undelivered(failures.TOO_SLOW)
