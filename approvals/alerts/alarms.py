"""Alarms are alerts that need no rule. Only a person's acknowledgement resolves one."""

import uuid

from holdshort.approvals.alerts.models import Alert, AlertStatus
from holdshort.runs.db import backend
from holdshort.runs.db.clock import clock
from holdshort.runs.enums import SYSTEM
from holdshort.runs.journal.hooks import announce_change
from holdshort.runs.models import Run
from holdshort.runs.values import printable


def raise_alarm(message: str, *, run: Run | None = None, key: str = "", workflow: str = "", team: str = "") -> None:
    """Raises an alarm in the caller's transaction, unless one with this `key` is unresolved.

    Channels get the message only if it is not about a run, since one about a run may quote its values.
    """
    now = clock.now()
    alarm = Alert(
        subject=key or uuid.uuid4().hex,
        run=run.id if run else "",
        workflow=run.route if run else workflow,
        team=run.team if run else team,
        message=printable(message.removesuffix("."), 1000),
        status=AlertStatus.FIRING,
        since=now,
        fired_at=now,
        tell_at=now,
    )
    with backend.atomic():
        Alert.objects.bulk_create([alarm], ignore_conflicts=True)
        announce_change(SYSTEM)


def alarmed(*, run: Run, message: str, **_: object) -> None:
    raise_alarm(message, run=run)
