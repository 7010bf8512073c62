"""Starts a schedule's runs. Every process sweeps, and a time is dealt with under the lock on the schedule's row.

A run is inserted in the transaction that moves `next_at` on, so each time gets at most one.
"""

import secrets
from datetime import datetime, timedelta
from itertools import takewhile

from django.db.models import Q, QuerySet

from holdshort.approvals.alerts import alarms
from holdshort.approvals.schedules import times
from holdshort.approvals.schedules.models import Overlap, Schedule
from holdshort.runs.db import backend, statements
from holdshort.runs.db.clock import clock
from holdshort.runs.enums import ENDED, SYSTEM, Status, WaitsOn
from holdshort.runs.errors import Conflict, Invalid, RequestError
from holdshort.runs.journal.hooks import announce_change
from holdshort.runs.journal.transitions import transition
from holdshort.runs.models import Run
from holdshort.runs.operations import catalogue, start
from holdshort.runs.state import payloads
from holdshort.runs.workers import heartbeat

MAX_QUEUED = 100
_QUEUED = Q(waits_on=WaitsOn.TURN, step=0)
_ON_TIME = timedelta(minutes=1)  # a delay that raises no alarm
_LATEST_WITHIN = timedelta(hours=1)  # for a schedule with no `catch_up`


class Overlapping(Conflict):
    """An earlier run has not ended, and the schedule is set to skip."""


def next_due() -> datetime | None:
    return statements.earliest(Schedule, "next_at")


def sweep() -> bool:
    """Deals with one due time of each schedule, and starts queued runs. Returns whether it did anything."""
    now, done = clock.now(), False
    for row in statements.select(Schedule, "next_at <= %s OR queued", [now], only=("next_at", "queued")):
        if row.queued and not _unfinished(row).exclude(_QUEUED).exists():
            done |= _start_queued(row.pk)
        if row.next_at and row.next_at <= now:
            done |= _fire(row.pk)
    return done


def start_run(schedule: Schedule, due: datetime, *, by: str = "") -> Run:
    """Starts the run for one time. `by` is the user who asks for it now. The caller locks and saves the schedule."""
    started = first_entry(schedule)
    if schedule.overlap != Overlap.ALLOW and (earlier := _unfinished(schedule).order_by("created_at").first()):
        if schedule.overlap == Overlap.SKIP:
            _require_worker(earlier)
            raise Overlapping(f"Its run {earlier.id} has not ended.", state=earlier.status)
        if queued(schedule).count() >= MAX_QUEUED:
            raise Conflict(f"{MAX_QUEUED} of its runs are waiting for run {earlier.id} to end.", state=earlier.status)
        started.held_back = schedule.queued = True
    started.starters = [*(name for name in schedule.starters if name != by), *([by] if by else ())]
    started.masked = is_masked(schedule)
    id = f"s{schedule.pk}-{due:%Y%m%dT%H%M%SZ}-{secrets.token_hex(3)}"  # so that nobody can take it beforehand
    run = Run(id=id, root=id, route=schedule.workflow, schedule=schedule.pk)
    run.started_by, run.starters = started.starters[-1], " ".join(started.starters)
    start.create([(run, started)], actor=by or f"schedule:{schedule.name}")
    return run


def first_entry(schedule: Schedule) -> payloads.Started:
    """Returns the first entry of the schedule's run. An error quotes none of the input, since alarms repeat it."""
    if catalogue.workflow(schedule.workflow).options.get("team", "") != schedule.team:
        raise Conflict(f"The team of {schedule.workflow} has changed. Save the schedule again.")
    try:
        return start.first_entry(schedule.workflow, schedule.input, {})
    except Invalid as error:
        argument = ".".join(error.field.split(".")[:2])
        raise Conflict(f"Its {argument} no longer fits {schedule.workflow}. Change the input.") from None


def is_masked(schedule: Schedule) -> bool:
    """Returns whether the schedule's input is sensitive, as it is once one of its runs is."""
    return schedule.masked or Run.objects.filter(schedule=schedule.pk, masked=True).exists()


def queued(schedule: Schedule) -> QuerySet[Run]:
    return _unfinished(schedule).filter(_QUEUED).order_by("created_at", "id")


def team_of(schedule: Schedule) -> str:
    """Returns the team that alone may hear of the schedule: its own, or the one that its workflow has since got."""
    published = catalogue.find("workflow", schedule.workflow)
    return schedule.team or (published.options.get("team", "") if published else "")


def raise_alarm(schedule: Schedule, cause: str, message: str) -> None:
    key = f"{Schedule.ALARM}{schedule.pk} {cause}"
    said = f"The schedule “{schedule.name}” {message}"
    alarms.raise_alarm(said, key=key, workflow=schedule.workflow, team=team_of(schedule))


def _fire(id: int) -> bool:
    with backend.atomic():
        now = clock.now()
        schedule = Schedule.objects.select_for_update().filter(id=id, next_at__lte=now).first()
        if not (schedule and schedule.next_at):
            return False
        try:
            due = _not_too_late(schedule, schedule.next_at, now)
            schedule.next_at = next(times.after(schedule, due)) if due <= now else due
        except Invalid as error:
            schedule.next_at = None
            raise_alarm(schedule, "paused", f"is paused: {error}")
        else:
            if due <= now:
                _start_or_miss(schedule, due)
        schedule.save(update_fields=["next_at", "last_at", "queued", "missed_at", "missed_why"])
        announce_change(SYSTEM)
        return True


def _not_too_late(schedule: Schedule, due: datetime, now: datetime) -> datetime:
    """Returns the first time from `due` on that is still to get a run, and notes it if any is passed over."""
    oldest = now - (_LATEST_WITHIN if schedule.catch_up is None else max(schedule.catch_up, _ON_TIME))
    first = due if due >= oldest else next(times.after(schedule, oldest))
    if not schedule.catch_up:
        first = max(takewhile(lambda time: time <= now, times.after(schedule, first)), default=first)
    if first != due:
        schedule.missed_at, schedule.missed_why = due, "No server or worker was running."
        if now - due > _ON_TIME:
            period = f"from {due:%Y-%m-%d %H:%M} until before {first:%Y-%m-%d %H:%M} UTC"
            raise_alarm(schedule, "missed", f"missed its times {period}, since no server or worker was running")
    return first


def _start_or_miss(schedule: Schedule, due: datetime) -> None:
    schedule.last_at = due
    try:
        start_run(schedule, due)
    except RequestError as error:
        schedule.missed_at, schedule.missed_why = due, str(error)
        if not isinstance(error, Overlapping):
            raise_alarm(schedule, "refused", f"could not start its run. {error}")


def _start_queued(id: int) -> bool:
    with backend.atomic():
        schedule = Schedule.objects.select_for_update().filter(id=id, queued=True).first()
        if not schedule or _unfinished(schedule).exclude(_QUEUED).exists():
            return False
        if first := queued(schedule).first():
            with transition(first.id) as tx:
                if tx.life.wait and tx.life.wait["kind"] == WaitsOn.TURN:
                    tx.append(payloads.Woken(), actor=SYSTEM)
        else:
            Schedule.objects.filter(id=id).update(queued=False)
        return True


def _unfinished(schedule: Schedule) -> QuerySet[Run]:
    return Run.objects.filter(schedule=schedule.pk, status__in=sorted(set(Status) - set(ENDED)))


def _require_worker(earlier: Run) -> None:
    """Raises if the earlier run is unfinished because nothing can run it, as when its code has been removed."""
    if earlier.queued_at and clock.now() - earlier.queued_at > _ON_TIME and earlier.route not in heartbeat.served():
        raise Conflict(f"No live worker can take its earlier run {earlier.id}.", state=earlier.status)
