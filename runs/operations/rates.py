"""Rate limits: the calls that have begun, and the queue of those that wait, for each key.

A waiting call holds a place in the queue, and no slot. Its time is only an estimate, and it asks again when it wakes.
So the limit holds however late that is. Lock a run before a key, and keys in their order.
What each call does under its key's lock is plain SQL, since the ORM would take most of that time.
"""

from collections.abc import Collection
from datetime import datetime, timedelta

from holdshort.runs.conf import tuning
from holdshort.runs.db import backend, statements
from holdshort.runs.db.clock import clock
from holdshort.runs.enums import ENDED, SYSTEM, Status, WaitsOn
from holdshort.runs.journal.transitions import transition
from holdshort.runs.labels import RUNS
from holdshort.runs.models import RateSlot, RateWait
from holdshort.runs.state import payloads
from holdshort.runs.values.rates import Rate

_BATCH = 100
_WAITS, _LAST = f"{RUNS}_ratewait", 2**63 - 1
# The calls that later ones wait for. One that is paused or long overdue only keeps its place.
_COUNTED = (
    "key = %s AND id < %s AND (missed_at IS NULL OR missed_at > %s) AND "
    f"(SELECT status FROM {RUNS}_run r WHERE r.id = run_id) IN ('queued', 'running', 'waiting')"
)
_LONGEST = timedelta(days=100_000)  # keeps an estimate within the calendar
_WORTH_WAKING = timedelta(seconds=1)


def take(rate: Rate, run: str, call: str) -> datetime | None:
    """Uses a slot for a call that begins now. If it must wait, queues it and returns when to ask again."""
    with backend.atomic():
        own, until = _place(rate, run, call)
        if until:
            _hold(own, until)
            return until
        now = clock.now()
        statements.insert([RateSlot(key=rate.key, at=now, expires_at=now + rate.period)])
        if own.slots > 1:
            statements.update(RateWait, own.pk, {"slots": own.slots - 1})
        elif own.pk:
            backend.execute(f"DELETE FROM {_WAITS} WHERE id = %s", [own.pk])
        return None


def queue(rate: Rate, run: str, call: str, slots: int) -> datetime | None:
    """Holds the call's place for several slots, and uses none. Returns when to ask again, or None to go on."""
    with backend.atomic():
        own, until = _place(rate, run, call, min(slots, rate.calls))
        own.slots = slots
        _hold(own, until or clock.now())
        return until


def leave(run: str, call: str) -> None:
    """Gives up the call's places."""
    with backend.atomic():
        for wait in RateWait.objects.filter(run=run, call=call).order_by("key"):
            _lock(wait.key)
            wait.delete()


def waits_of(run: str) -> dict[str, RateWait]:
    """Returns the last place of each of the run's waiting calls."""
    return {wait.call: wait for wait in RateWait.objects.filter(run=run).order_by("until")}


def adopt(defined: Collection[Rate]) -> None:
    """Gives the rates of a worker's code to the calls that wait under a rate which that code no longer has.

    Otherwise they would keep their late times after a rate is raised, and new calls would queue behind them. Of a
    key's rates they get the highest, since a call that `sweep` wakes too early only asks again.
    """
    for key, text in list(RateWait.objects.values_list("key", "text").distinct()):
        current = [rate for rate in defined if rate.key == key]
        if current and all(rate.text != text for rate in current):
            highest = min(current, key=lambda rate: rate.period / rate.calls)
            with backend.atomic():
                _lock(key)
                RateWait.objects.filter(key=key, text=text).update(**highest._asdict())


def sweep() -> bool:
    """Deletes what no longer counts, and wakes calls that have moved up. Returns whether it woke any."""
    if statements.any_due(RateSlot, "expires_at"):
        with backend.atomic():
            backend.serialize("expired slots")
            RateSlot.objects.filter(expires_at__lte=clock.now()).delete()
    if not statements.earliest(RateWait, "until"):
        return False
    return sum(_move_up(Rate(*rate)) for rate in RateWait.objects.values_list(*Rate._fields).distinct()) > 0


def _move_up(rate: Rate) -> int:
    """Wakes the first calls if those ahead of them have left, so that they get an earlier time. Returns how many."""
    if (ended := RateWait.objects.filter(key=rate.key, run__status__in=ENDED)).exists():
        with backend.atomic():
            _lock(rate.key)
            ended.delete()
    now, woken, slots = clock.now(), 0, 0
    first = statements.select(
        RateWait, f"{_COUNTED} ORDER BY id LIMIT %s", [rate.key, _LAST, _absent_since(now), min(rate.calls, _BATCH)]
    )
    frees = _free_at(rate, now, range(sum(wait.slots for wait in first)))
    for wait in first:
        slots += wait.slots
        if wait.rate == rate and wait.until - frees[slots - 1] > _WORTH_WAKING and wait.run.status == Status.WAITING:
            woken += _wake(wait, frees[slots - 1])
    return woken


def _wake(wait: RateWait, until: datetime) -> bool:
    with transition(wait.run_id) as tx:
        _lock(wait.key)
        if tx.life.claim or not RateWait.objects.filter(id=wait.pk, until=wait.until).update(until=until):
            return False
        if tx.life.wait and (tx.life.wait["kind"] == WaitsOn.RATE_LIMIT or "more" in tx.life.wait):
            tx.append(payloads.Woken(), actor=SYSTEM)
        return True


def _place(rate: Rate, run: str, call: str, slots: int = 1) -> tuple[RateWait, datetime | None]:
    """Returns the call's place, the last if it has none yet, and when it gets its slots, unless that is now."""
    _lock(rate.key)
    now = clock.now()
    found = statements.select(RateWait, "run_id = %s AND call = %s AND key = %s", [run, call, rate.key])
    own = found[0] if found else RateWait(key=rate.key, run_id=run, call=call)
    own.calls, own.period, own.text = rate.calls, rate.period, rate.text
    earlier = [rate.key, own.pk or _LAST]
    query = f"SELECT coalesce(sum(slots), 0) FROM {_WAITS} WHERE {_COUNTED}"
    ((ahead,),) = backend.execute(query, [*earlier, _absent_since(now)]).fetchall()
    if ahead:  # their time to come counts from now, and not from when they were due, since no worker may have been up
        overdue = "key = %s AND id < %s AND until <= %s AND missed_at IS NULL"
        backend.execute(f"UPDATE {_WAITS} SET missed_at = %s WHERE {overdue}", [now, *earlier, now])
    (until,) = _free_at(rate, now, [ahead + slots - 1])
    return own, until if until > now else None


def _hold(wait: RateWait, until: datetime) -> None:
    wait.until, wait.missed_at = until, None
    if wait.pk:
        changed = ("slots", "until", "missed_at", "calls", "period", "text")
        statements.update(RateWait, wait.pk, {name: getattr(wait, name) for name in changed})
    else:
        statements.insert([wait])


def _absent_since(now: datetime) -> datetime:
    return now - timedelta(seconds=tuning().lease_seconds)


def _free_at(rate: Rate, now: datetime, places: Collection[int]) -> list[datetime]:
    """Returns when a slot is free for each of these places in the queue, if all before it take theirs on time."""
    in_use, values = "key = %s AND at > %s", [rate.key, now - rate.period]
    ((used,),) = backend.execute(f"SELECT count(*) FROM {RUNS}_rateslot WHERE {in_use}", values).fetchall()
    unused = rate.calls - used  # below zero if the rate has been lowered
    wanted = [place % rate.calls - unused for place in places]
    first, last = max(min(wanted, default=0), 0), max([*wanted, -1])
    oldest = f"{in_use} ORDER BY at LIMIT %s OFFSET %s"
    rows = statements.select(RateSlot, oldest, [*values, last + 1 - first, first]) if last >= 0 else []
    began = {number: slot.at for number, slot in enumerate(rows, first)}
    return [
        began.get(slot, now - rate.period) + rate.period * min(place // rate.calls + 1, _LONGEST // rate.period)
        for place, slot in zip(places, wanted, strict=True)
    ]


def _lock(key: str) -> None:
    backend.serialize(f"rate {key}")
