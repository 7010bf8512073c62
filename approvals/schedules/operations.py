"""Adds, changes, pauses, resumes, runs and deletes schedules. Each of these is an entry in the system journal."""

import copy
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime, timedelta

from django.db.models import QuerySet

from holdshort.approvals import lookups, versions
from holdshort.approvals.access import permissions
from holdshort.approvals.access.models import User
from holdshort.approvals.access.permissions import Permission
from holdshort.approvals.gates import attachment_queries
from holdshort.approvals.schedules import firing, queries, times
from holdshort.approvals.schedules.models import Overlap, Schedule
from holdshort.runs.db import backend
from holdshort.runs.db.clock import clock
from holdshort.runs.enums import SYSTEM
from holdshort.runs.errors import Conflict, Forbidden, Invalid
from holdshort.runs.journal import store as journal
from holdshort.runs.journal.transitions import transition
from holdshort.runs.models import Run
from holdshort.runs.operations import abort, catalogue, reasons, start
from holdshort.runs.sdk import options
from holdshort.runs.values import Json, plain
from holdshort.runs.values.durations import parse_duration

MAX_SCHEDULES = 1000


def add(user: User, written: Mapping[str, Json]) -> Schedule:
    permissions.require(user, Permission.INTERVENE)
    schedule = Schedule()
    _fill(user, schedule, {"input": None, **written})
    with backend.atomic():
        backend.serialize("schedules")
        if Schedule.objects.count() >= MAX_SCHEDULES:
            raise Invalid(f"There may be {MAX_SCHEDULES:,} schedules. Delete one first.")
        schedule.next_at = _first_time(schedule)
        _save(user, schedule)
        _record(user.name, "added", schedule, times.sentence(schedule), schedule=schedule.written())
    return schedule


def change(user: User, key: str, written: Mapping[str, Json], *, version: int | None = None) -> Schedule:
    """Changes the given parts, unless `version` is stale. None resets a part to its default."""
    with _locked(user, key, version) as schedule:
        old, hidden = copy.copy(schedule), queries.hides_input(user, schedule)
        timing = {"cron": None, "every": None} if written.get("cron") or written.get("every") else {}
        _fill(user, schedule, old.written() | timing | dict(written))
        if hidden and schedule.workflow != old.workflow and "input" not in written:
            raise Forbidden("Its input is masked. Reveal one of its runs, or give the other workflow a new input.")
        # Whether a masked input equals a guess must not show.
        new_input = "input" in written and (hidden or schedule.input != old.input)
        if not new_input and (schedule.written(), schedule.team) == (old.written(), old.team):
            return old
        if (schedule.cron, schedule.every) == (old.cron, old.every):
            schedule.counted_from = old.counted_from
        if not old.paused and (schedule.counted_from, schedule.timezone) != (old.counted_from, old.timezone):
            schedule.next_at = _first_time(schedule)
        schedule.version += 1
        _save(user, schedule)
        said = times.sentence(schedule) + " It has a new input." * new_input
        about = {"before": old.written(), "schedule": schedule.written(), "new_input": new_input}
        _record(user.name, "changed", schedule, said, team=schedule.team or old.team, **about)
    return schedule


def preview(user: User, written: Mapping[str, Json]) -> tuple[str, list[datetime]]:
    """Returns the sentence and the next times of a schedule with these parts. It needs no name or input."""
    permissions.require(user, Permission.READ)
    schedule = Schedule(workflow=options.name(written.get("workflow"), "workflow"))
    _fill_times(schedule, written)
    schedule.next_at = _first_time(schedule)
    return times.sentence(schedule), times.coming(schedule)


def pause(user: User, key: str, *, reason: str | None = None) -> Schedule:
    """Stops the schedule from starting runs. Those that it has started or queued go on."""
    with _locked(user, key) as schedule:
        if schedule.paused:
            raise Conflict(f"The schedule “{schedule.name}” is paused already.", state="paused")
        _pause(schedule, reasons.checked(reason), actor=user.name)
    return schedule


def resume(user: User, key: str, *, reason: str | None = None) -> Schedule:
    """Lets the schedule go on from its next time. Those that passed while it was paused get no run."""
    with _locked(user, key) as schedule:
        if not schedule.paused:
            raise Conflict(f"The schedule “{schedule.name}” is not paused.", state="active")
        firing.first_entry(schedule)
        schedule.next_at = _first_time(schedule)
        _add_starter(schedule, user)
        schedule.save()
        _record(user.name, "resumed", schedule, reasons.checked(reason))
    return schedule


def run_now(user: User, key: str, *, reason: str | None = None) -> Run:
    """Starts one more run, also if the schedule is paused. Its rule for overlaps applies, and its times stay."""
    with _locked(user, key) as schedule:
        run = firing.start_run(schedule, clock.now(), by=user.name)
        schedule.save(update_fields=["queued"])
        _record(user.name, "ran", schedule, reasons.checked(reason), run=run.id)
    return run


def delete(user: User, key: str, *, version: int | None = None) -> None:
    """Deletes the schedule, and aborts the runs that it has queued. Those that have begun go on."""
    with _locked(user, key, version) as schedule:
        for run_id in list(firing.queued(schedule).values_list("id", flat=True)):
            with transition(run_id) as tx:
                if not tx.life.ended:
                    abort.abort_tree(tx, reason="Its schedule was deleted.", actor=user.name)
        _record(user.name, "deleted", schedule, times.sentence(schedule))
        schedule.delete()


def pause_all(*, reason: str) -> int:
    """Pauses every schedule, and returns how many were not paused yet."""
    with backend.atomic():
        active = list(_active().select_for_update())
        for schedule in active:
            _pause(schedule, reason, actor=SYSTEM)
    return len(active)


def follow_user(after: User, **signal: object) -> None:
    """Pauses the schedules whose runs this user starts, if they may no longer do that. Workers cannot read users."""
    theirs = [id for id, starters in _active().values_list("id", "starters") if starters[-1] == after.name]
    for schedule in list(_active().filter(id__in=theirs).select_for_update()):
        if not (permissions.has_permission(after, Permission.INTERVENE) and permissions.is_in(after, schedule.team)):
            reason = f"{after.name}, who last saved or resumed it, may no longer start its runs."
            _pause(schedule, reason, actor=SYSTEM)
            firing.raise_alarm(schedule, "paused", f"is paused: {reason}")


def _active() -> QuerySet[Schedule]:
    return Schedule.objects.filter(next_at__isnull=False).order_by("id")


def _pause(schedule: Schedule, reason: str, *, actor: str) -> None:
    schedule.next_at = None
    schedule.save(update_fields=["next_at"])
    _record(actor, "paused", schedule, reason)


@contextmanager
def _locked(user: User, key: str, version: int | None = None) -> Iterator[Schedule]:
    permissions.require(user, Permission.INTERVENE)
    with backend.atomic():
        backend.serialize("schedules")  # for their names. Sweepers lock only the row
        # Look it up here: `versions.current` would say who deleted a missing one, which may be another team's.
        schedule = lookups.by_id_or_name(queries.visible(user).select_for_update(), key, "schedule")
        yield versions.current(versions.SCHEDULE, lambda _: schedule, key, version, permissions.entries(user))


def _fill(user: User, schedule: Schedule, written: Mapping[str, Json]) -> None:
    """Sets the schedule's parts, or raises `Invalid` naming the field. With no `input`, the stored one must fit."""
    schedule.name = options.name((written.get("name") or "").strip(), "name")
    if schedule.name.isdecimal():
        raise Invalid("must have a letter, or it would be taken for an id.", field="name")
    published = catalogue.workflow(written.get("workflow") or "")
    schedule.workflow, schedule.team = published.name, published.options.get("team", "")
    permissions.require_may_start(user, schedule.team)
    _fill_times(schedule, written)
    if "input" in written:
        attachment_queries.require_may_give(user, written["input"], "input", replaces=schedule.input)
        schedule.input = plain(start.first_entry(schedule.workflow, written["input"] or {}, {}).input)
    else:
        firing.first_entry(schedule)


def _fill_times(schedule: Schedule, written: Mapping[str, Json]) -> None:
    cron, every, catch_up = (written.get(name) for name in ("cron", "every", "catch_up"))
    if (cron is None) == (every is None):
        raise Invalid("give either cron, such as 0 9 * * MON-FRI, or every, such as 15m.", field="cron")
    schedule.counted_from = clock.now()
    schedule.cron = "" if cron is None else times.parse_cron(cron, schedule.counted_from)
    schedule.every = None if every is None else parse_duration(every, field="every")
    if schedule.every is not None and schedule.every < timedelta(seconds=1):
        raise Invalid("must be at least a second.", field="every")
    schedule.timezone = times.parse_zone(written.get("timezone") or "UTC")
    schedule.catch_up = None if catch_up is None else parse_duration(catch_up, field="catch_up")
    schedule.overlap = str(written.get("overlap") or Overlap.SKIP)
    if schedule.overlap not in list(Overlap):
        raise Invalid(f"must be one of {', '.join(Overlap)}.", field="overlap")


def _first_time(schedule: Schedule) -> datetime:
    """Returns the schedule's next time after now, and after its last run in case the clock was set back."""
    return next(times.after(schedule, max(filter(None, (clock.now(), schedule.last_at)))))


def _add_starter(schedule: Schedule, user: User) -> None:
    schedule.starters = [*(name for name in schedule.starters if name != user.name), user.name]


def _save(user: User, schedule: Schedule) -> None:
    if Schedule.objects.filter(name=schedule.name).exclude(id=schedule.pk).exists():
        raise Conflict(f"The name “{schedule.name}” is taken. Choose another.")
    _add_starter(schedule, user)
    schedule.changed_by, schedule.changed_at = user.name, clock.now()
    schedule.save()


def _record(actor: str, verb: str, row: Schedule, detail: str, *, team: str = "", **more: Json) -> None:
    sentence = f"{verb.capitalize()} the schedule “{row.name}”" + (f": {detail}" if detail else ".")
    said = {"name": row.name, "sentence": sentence, "id": row.pk, "version": row.version, **more}
    journal.append_system_entry(f"schedule_{verb}", journal.for_team(team or firing.team_of(row), said), actor=actor)
