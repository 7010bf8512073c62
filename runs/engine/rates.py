"""Makes a step or an action wait until its rate limit has a slot for it."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Sequence
from datetime import datetime, timedelta
from functools import partial
from typing import TYPE_CHECKING

from holdshort.runs.db import backend
from holdshort.runs.db.clock import clock
from holdshort.runs.models import RateWait
from holdshort.runs.operations import rates
from holdshort.runs.values.rates import Rate

if TYPE_CHECKING:
    from holdshort.runs.engine.execution import Execution

SHORT_WAIT = timedelta(seconds=1)  # for so long a run stays with its worker, since parking and replaying cost more
# A call begins a little after its slot is taken, by a delay that varies. So a slot counts for a little longer.
_MARGIN, _MAX_MARGIN = 0.05, timedelta(milliseconds=250)


class RateCheck:
    """The places in queues that a run had when this pass began. A wait makes no step, so a replay asks again."""

    def __init__(self) -> None:
        self._known: dict[str, RateWait] | None = None

    def waits(self, execution: Execution) -> bool:
        """Has an async workflow's call go on waiting if its time has not come, and returns whether it did.

        Each replay makes all waiting calls again, so their times are read together.
        """
        wait = self._take_known(execution) if execution.key else None
        if wait and wait.until > clock.now():
            execution.await_slot(wait.rate, wait.until)
            return True
        return False

    def leave(self, execution: Execution) -> None:
        """Gives up the places of a call that an async workflow has cancelled."""
        if execution.slot_wait or self._take_known(execution):
            backend.retry_until_available(partial(leave, execution))

    def _take_known(self, execution: Execution) -> RateWait | None:
        if self._known is None:
            self._known = backend.retry_until_available(partial(rates.waits_of, execution.history.run))
        return self._known.pop(execution.key, None)


def take(execution: Execution, rate: Rate) -> datetime | None:
    """Uses a slot for a call that begins now. If it must wait, returns until when."""
    return rates.take(_with_margin(execution, rate), *_caller(execution))


def admit(execution: Execution, rate: Rate) -> bool:
    """Uses a slot, or else waits for one. Returns whether the call may begin; if not, ask again from its start."""
    if until := backend.retry_until_available(partial(take, execution, rate)):
        execution.await_slot(rate, until)
    return not until


def have_room(execution: Execution, needed: Sequence[Rate]) -> bool:
    """Does the same for several calls that must follow each other at once, but uses no slot yet."""
    waits = []
    for key, slots in Counter(rate.key for rate in needed).items():
        rate = next(rate for rate in reversed(needed) if rate.key == key)
        ask = partial(rates.queue, _with_margin(execution, rate), *_caller(execution), slots)
        if until := backend.retry_until_available(ask):
            waits.append((until, rate))
    if waits:
        until, rate = max(waits)
        execution.await_slot(rate, until)
    return not waits


def leave(execution: Execution) -> None:
    rates.leave(*_caller(execution))


def is_near(execution: Execution, until: datetime) -> bool:
    return execution.host.has_real_clock and until - clock.now() <= SHORT_WAIT


def sleep(execution: Execution, until: datetime) -> None:
    backend.release()
    time.sleep(max((until - clock.now()).total_seconds(), 0))
    backend.retry_until_available(execution.claim.catch_up)  # for a pause or an abort


def _caller(execution: Execution) -> tuple[str, str]:
    return execution.history.run, execution.key or str(execution.number)


def _with_margin(execution: Execution, rate: Rate) -> Rate:
    margin = min(rate.period * _MARGIN, _MAX_MARGIN) * execution.host.has_real_clock
    return rate._replace(period=rate.period + margin)
