"""Parses dates and times as people type them."""

import re
import unicodedata
from contextlib import suppress
from datetime import UTC, datetime, timedelta, tzinfo

from holdshort.runs.errors import Invalid
from holdshort.runs.values import printable
from holdshort.runs.values.durations import parse_duration

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_DAYS = {"yesterday": -1, "today": 0, "tomorrow": 1}
_CLOCK = re.compile(r"(?:^|t|,? (?:at )?)(\d{1,2}):(\d\d)(?::(\d\d))? ?([ap]m)?( ?(?:z|utc))?$")
_YEAR_FIRST = re.compile(r"(\d{4})[-/.](\d{1,2})[-/.](\d{1,2})")
_YEAR_LAST = re.compile(r"(\d{1,2})([-/.]) ?(\d{1,2})\2 ?(\d{4})")
_NAMED = re.compile(
    r"(?:(\d{1,2})(?:st|nd|rd|th|\.)?[ -])?([a-z]{3})[a-z]*\.?(?: (\d{1,2})(?:st|nd|rd|th)?)?,?[ -](\d{4})"
)


def parse_moment(text: str, *, now: datetime, zone: tzinfo = UTC, end: bool = False, field: str = "") -> datetime:
    """Parses a time, by default in `zone`. A day alone means its start; with `end`, the start of the next day."""
    typed = _normalized(text)
    try:
        moment = _relative(typed, now.astimezone(UTC), field) or _absolute(typed, now.astimezone(zone), end, field)
        return moment.astimezone(UTC)
    except Invalid:
        raise
    except (OverflowError, ValueError):
        example = "2030-01-31 09:00, 31 Jan 2030, yesterday, 2 hours ago or in 90m"
        raise Invalid(f"{printable(text.strip(), 40)!r} is not a date or time. Try {example}.", field=field) from None


def parse_period(start: str, end: str, *, now: datetime, zone: tzinfo = UTC) -> tuple[datetime, datetime]:
    """Reads the fields `from` and `until`. An end that is only a time of day is the next such time after the start.

    If both are only times of day, and today's period is over, it is tomorrow's.
    """
    for today in (now, now.astimezone(zone) + timedelta(days=1)):
        starts = parse_moment(start, now=today, zone=zone, field="from")
        ends = parse_moment(end, now=now, zone=zone, field="until")
        if _is_time_of_day(end):
            ends = _next(end, after=starts if _is_time_of_day(start) else max(starts, now), zone=zone)
        if ends > now or not (_is_time_of_day(start) and _is_time_of_day(end)):
            break
    return starts, ends


def _next(time_of_day: str, *, after: datetime, zone: tzinfo) -> datetime:
    try:
        days = [after.astimezone(zone) + timedelta(days=day) for day in (-1, 0, 1, 2)]
    except OverflowError:
        raise Invalid("is too far from now.", field="from") from None
    return next(end for day in days if (end := parse_moment(time_of_day, now=day, zone=zone, field="until")) > after)


def _is_time_of_day(text: str) -> bool:
    return bool(_CLOCK.fullmatch(_normalized(text)))


def _normalized(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text[:100]).lower().split())


def _relative(typed: str, now: datetime, field: str) -> datetime | None:
    if typed.endswith(" ago"):
        return now - parse_duration(typed.removesuffix(" ago"), field=field)
    if typed.startswith("in "):
        return now + parse_duration(typed.removeprefix("in "), field=field)
    return now if typed == "now" else None


def _absolute(typed: str, now: datetime, end: bool, field: str) -> datetime:
    if ":" in typed:
        with suppress(ValueError):
            # In a query string, the plus of an offset arrives as a space.
            exact = datetime.fromisoformat(re.sub(r"(t[\d:.]+) (\d\d:\d\d)$", r"\1+\2", typed).upper())
            return exact if exact.tzinfo else exact.replace(tzinfo=now.tzinfo)
    clock = _CLOCK.search(typed)
    day = _day((typed[: clock.start()] or "today") if clock else typed, now, field)
    if clock is None:
        return day + timedelta(days=end)
    hour = int(clock[1]) % 12 + 12 * (clock[4] == "pm") if clock[4] and int(clock[1]) <= 12 else int(clock[1])
    return day.replace(
        hour=hour, minute=int(clock[2]), second=int(clock[3] or 0), tzinfo=UTC if clock[5] else day.tzinfo
    )


def _day(typed: str, now: datetime, field: str) -> datetime:
    if typed in _DAYS:
        return now.replace(hour=0, minute=0, second=0, microsecond=0) + timedelta(days=_DAYS[typed])
    if found := _YEAR_FIRST.fullmatch(typed):
        year, month, day = map(int, found.groups())
    elif found := _YEAR_LAST.fullmatch(typed):
        year, day, month = int(found[4]), int(found[1]), int(found[3])
        if found[2] != "." and day != month and max(day, month) <= 12:  # with points, the day is always first
            both = f"{year}-{month:02}-{day:02} or {year}-{day:02}-{month:02}"
            raise Invalid(f"{typed!r} could mean {both}. Type one of those.", field=field)
        day, month = (month, day) if month > 12 else (day, month)
    elif (found := _NAMED.fullmatch(typed)) and bool(found[1]) != bool(found[3]):
        year, month, day = int(found[4]), _MONTHS.index(found[2]) + 1, int(found[1] or found[3])
    else:
        raise ValueError(typed)
    return datetime(year, month, day, tzinfo=now.tzinfo)
