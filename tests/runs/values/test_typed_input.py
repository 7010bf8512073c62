from contextlib import suppress
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from holdshort.runs.errors import Invalid
from holdshort.runs.values.moments import parse_moment, parse_period
from holdshort.runs.values.numbers import parse_number

NOW = datetime(2030, 1, 31, 12, tzinfo=UTC)


@pytest.mark.parametrize(
    "typed", ["1234.5", " 1234,5 ", "1,234.50", "1.234,50", "1 234,5", "1\u202f234.5", "1’234.5", "１２３４.５"]
)
def test_a_number_is_read_however_it_is_grouped(typed):
    assert parse_number(typed) == Decimal("1234.5")


@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        ("1,000", "1000 or 1.000"),
        ("$5", "no unit"),
        ("10³", "not a number"),
        ("NaN", "not a number"),
        ("", "not a number"),
    ],
)
def test_a_doubtful_number_is_refused_with_the_cause(typed, cause):
    with pytest.raises(Invalid, match=cause):
        parse_number(typed)


@pytest.mark.parametrize(
    ("typed", "utc"),
    [
        ("2030-01-13", "01-12 23:00"),
        ("13/01/2030", "01-12 23:00"),
        ("1/13/2030 9:30 PM", "01-13 20:30"),
        ("3.4.2030", "04-02 22:00"),
        ("13th January 2030 at 09:30", "01-13 08:30"),
        ("Jan 13, 2030", "01-12 23:00"),
        ("2030-01-13T09:30:00Z", "01-13 09:30"),
        ("2030-01-13T09:30:00 05:00", "01-13 04:30"),
        ("2030-01-13 9:30 UTC", "01-13 09:30"),
        ("Yesterday", "01-29 23:00"),
        ("17:00", "01-31 16:00"),
        ("1h30 ago", "01-31 10:30"),
        ("in 2 days", "02-02 12:00"),
    ],
)
def test_a_time_is_read_in_the_readers_zone(typed, utc):
    assert f"{parse_moment(typed, now=NOW, zone=ZoneInfo('Europe/Berlin')):%m-%d %H:%M}" == utc


def test_a_day_that_ends_a_range_counts_whole_and_a_doubtful_one_is_refused():
    assert parse_moment("2030-01-31", now=NOW, end=True) == datetime(2030, 2, 1, tzinfo=UTC)
    with pytest.raises(Invalid, match="2026-04-03 or 2026-03-04"):
        parse_moment("03/04/2026", now=NOW)


@settings(derandomize=True, max_examples=300, database=None, deadline=None)
@given(
    st.lists(st.sampled_from([*"0139-/.,: te+z\x00", "0001", "9999", "12", "jan", "in ", " ago", "h", "pm"])).map(
        "".join
    )
)
def test_nothing_typed_crashes_either_reader(typed):
    with suppress(Invalid):
        assert parse_number(typed).is_finite()
    with suppress(Invalid):
        assert parse_moment(typed, now=NOW, end=True).tzinfo == UTC


@pytest.mark.parametrize(
    ("now", "start", "hours"),
    [
        (datetime(2030, 3, 31, 0, 30, tzinfo=UTC), "in 2h", 2),
        (datetime(2030, 10, 27, 0, 30, tzinfo=UTC), "in 2h", 2),
        (datetime(2030, 10, 27, 1, 30, tzinfo=UTC), "now", 0),  # in the hour that is repeated
    ],
)
def test_a_period_that_starts_relative_to_now_ignores_a_change_of_the_clocks(now, start, hours):
    period = parse_period(start, "in 5h", now=now, zone=ZoneInfo("Europe/London"))
    assert period == (now + timedelta(hours=hours), now + timedelta(hours=5))
