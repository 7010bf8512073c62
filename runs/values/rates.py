"""Parses rates as people type them."""

import re
import unicodedata
from datetime import timedelta
from typing import NamedTuple

from holdshort.runs.errors import Invalid
from holdshort.runs.values import printable
from holdshort.runs.values.durations import parse_duration
from holdshort.runs.values.numbers import parse_number

_RATE = re.compile(r"(.+?) ?(?:/|\bper\b) ?(.+)")


class Rate(NamedTuple):
    """At most `calls` may begin in any `period`, among all calls that have this `key`."""

    key: str
    calls: int
    period: timedelta
    text: str


def parse_rate(typed: object, *, key: str, field: str = "rate") -> Rate:
    """Parses a rate such as `60/min`, `10 per 5s` or `2000/day`."""
    text = " ".join(unicodedata.normalize("NFKC", typed).lower().split()) if isinstance(typed, str) else ""
    if not (parts := _RATE.fullmatch(text[:100])):
        shown = printable(repr(typed), 40)
        raise Invalid(f"must be a number of calls and a period, such as 60/min or 10/5s, not {shown}.", field=field)
    calls = parse_number(parts[1], field=field)
    if calls != int(calls) or not 1 <= calls < 10**9:
        raise Invalid("must allow a whole number of calls, at least 1. For fewer, write it like 1/10s.", field=field)
    if re.fullmatch(r"\d+\.000", parts[1]):
        raise Invalid(f"{parts[1]!r} could mean {calls * 1000:.0f} or {calls:.0f}. Type one of those.", field=field)
    try:
        period = parse_duration(f"1 {parts[2]}" if parts[2].isalpha() else parts[2])
    except Invalid as error:
        raise Invalid(f"has a period that cannot be used: {error.message}", field=field) from None
    if not period:
        raise Invalid("must have a period longer than zero.", field=field)
    return Rate(key, int(calls), period, text)
