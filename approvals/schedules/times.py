"""Reads cron lines and time zones, works out a schedule's times, and says them in words."""

import difflib
import re
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from functools import cache
from itertools import count, islice
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError

from holdshort.approvals.schedules.models import Overlap, Schedule
from holdshort.runs.errors import Invalid
from holdshort.runs.values import printable
from holdshort.runs.values.durations import exactly

_NAMED = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_RANGES = {
    "minute": "0 to 59",
    "hour": "0 to 23",
    "day-of-month": "1 to 31, or L for the last",
    "month": "1 to 12, or JAN to DEC",
    "day-of-week": "0 to 7, or SUN to SAT",
}
_SPANS = dict(zip(_RANGES, (60, 24, 31, 12, 7), strict=True))
OVERLAPS = {
    Overlap.SKIP: "a time is skipped",
    Overlap.QUEUE: "the next waits for it",
    Overlap.ALLOW: "the next starts anyway",
}


def parse_cron(typed: str, now: datetime) -> str:
    """Returns the line with single spaces. Raises `Invalid` if it cannot be read, or has no time."""
    fields = _NAMED.get(typed.strip().lower(), typed[:500]).split()
    line, shown = " ".join(fields), printable(typed.strip(), 60)
    if len(fields) != 5:
        names = "minute, hour, day of month, month and day of week"
        remedy = "For seconds, use every." if len(fields) == 6 else "Try 0 9 * * MON-FRI."
        raise Invalid(f"needs five fields ({names}), and {shown!r} has {len(fields)}. {remedy}", field="cron")
    try:
        first = next(CronSim(line, now), None)
    except CronSimError as error:
        part = str(error).removeprefix("Bad ")
        if part == "day-of-month" and _reads_in_any_month(fields, now):
            raise Invalid(f"{shown!r} would never fire: its months have no such day.", field="cron") from None
        hint = " A range must ascend: otherwise give a list, with commas." * ("-" in fields[list(_RANGES).index(part)])
        cause = f"the {part} of {shown!r} cannot be read. It takes {_RANGES[part]}.{hint}"
        raise Invalid(cause, field="cron") from None
    for (part, span), field in zip(_SPANS.items(), fields, strict=True):
        if (step := max(map(int, re.findall(r"/(\d+)", field)), default=0)) > span:  # */90 would fire every hour
            cause = f"the {part} of {shown!r} has a step of {step}, but starts again after {span}. Use every instead."
            raise Invalid(cause, field="cron")
    if first is None:
        raise Invalid(f"{shown!r} would never fire: no date fits all its fields.", field="cron")
    return line


def parse_zone(typed: str) -> str:
    """Returns the name of a time zone, which may be typed in any case."""
    zones, wanted = _zones(), "_".join(typed[:100].lower().split())
    if wanted in zones:
        return zones[wanted]
    cities = {name.rpartition("/")[2]: zone for name, zone in zones.items() if not name.startswith("etc/")}
    close = difflib.get_close_matches(wanted, known := cities | zones, n=1, cutoff=0.8)
    hint = f"Did you mean {known[close[0]]}?" if close else "Give a name such as Europe/Berlin or UTC."
    raise Invalid(f"there is no time zone {printable(typed.strip(), 60)!r}. {hint}", field="timezone")


def after(schedule: Schedule, moment: datetime) -> Iterator[datetime]:
    """Yields the schedule's times that are later than this moment, in UTC."""
    if every := schedule.every:
        passed = max((moment - schedule.counted_from) // every, 0)
        yield from (schedule.counted_from + every * number for number in count(passed + 1))
        return
    try:
        zone = ZoneInfo(schedule.timezone)
    except LookupError:
        raise Invalid(f"the time zone {schedule.timezone} is not installed on a server or worker") from None
    for local in CronSim(schedule.cron, moment.astimezone(zone)):
        # In an hour that is repeated, cronsim gives its first pass. In one that is skipped, several times become one.
        if (time := local.astimezone(UTC)) > moment:
            yield (moment := time)


def coming(schedule: Schedule, number: int = 3) -> list[datetime]:
    """Returns the schedule's next times, or none while it is paused."""
    return [schedule.next_at, *islice(after(schedule, schedule.next_at), number - 1)] if schedule.next_at else []


def sentence(schedule: Schedule) -> str:
    if schedule.every:
        when = f"every {exactly(schedule.every)}"
    else:
        words = _explain(schedule.cron, schedule.counted_from)
        when = f"{words[0].lower()}{words[1:]} ({schedule.timezone})"
    late = f" Times that were missed are made up for {exactly(schedule.catch_up)}." if schedule.catch_up else ""
    late = " A time that was missed gets no run." if schedule.catch_up == timedelta() else late
    return f"Starts {schedule.workflow} {when}. While a run is unfinished, {OVERLAPS[Overlap(schedule.overlap)]}.{late}"


def _explain(line: str, now: datetime) -> str:
    """Returns the line in words. If either day field is enough and one has all days, cronsim names only the other."""
    cron, (minute, hour, _, month, _) = CronSim(line, now), line.split()
    weekdays = {day % 7 for day in cron.weekdays if isinstance(day, int)}
    if not cron.day_and and (cron.days >= set(range(1, 32)) or len(weekdays) == 7):
        cron = CronSim(f"{minute} {hour} * {month} *", now)
    return cron.explain()


def _reads_in_any_month(fields: list[str], now: datetime) -> bool:
    try:
        return bool(CronSim(" ".join([*fields[:3], "*", "*"]), now))
    except CronSimError:
        return False


@cache
def _zones() -> dict[str, str]:
    return {name.lower(): name for name in sorted(available_timezones() - {"localtime", "Factory"})}
