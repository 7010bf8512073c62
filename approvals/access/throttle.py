"""Limits the entries that anyone can cause, such as failed sign-ins, so that a flood cannot fill the disk."""

from datetime import timedelta

from holdshort.approvals.access.models import ThrottleCounter
from holdshort.runs.db import backend
from holdshort.runs.db.clock import clock
from holdshort.runs.journal import store as journal
from holdshort.runs.values import Json

MAX_PER_HOUR = 30


def record(kind: str, payload: dict[str, Json], *, actor: str, whose: str) -> None:
    """Appends a system entry, up to `MAX_PER_HOUR` for each kind and `whose`. The next entry counts the rest.

    The sender must not be free to choose `whose`: pass a user's name, or one word for all unknown names.
    """
    now, key = clock.now(), f"{kind} {whose}"
    with backend.atomic():
        backend.serialize(key)
        counter = ThrottleCounter.objects.filter(key=key).first() or ThrottleCounter(key=key, since=now)
        if now - counter.since > timedelta(hours=1):
            payload = payload | ({"unrecorded": counter.count - MAX_PER_HOUR} if counter.count > MAX_PER_HOUR else {})
            counter.since, counter.count = now, 0
        counter.count += 1
        counter.save()
        if counter.count <= MAX_PER_HOUR:
            journal.append_system_entry(
                kind, payload | ({"last": True} if counter.count == MAX_PER_HOUR else {}), actor=actor
            )
