"""Calling users' functions: plain or `async def`, with or without a time limit."""

import asyncio
import contextvars
import inspect
import threading
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from holdshort.runs import database
from holdshort.runs.durations import spell
from holdshort.runs.engine import logs
from holdshort.runs.engine.errors import USERS_ERRORS
from holdshort.runs.sdk import context
from holdshort.runs.tracing import tracing


@dataclass(slots=True)
class Outcome:
    inside: context.Inside
    value: Any = None
    error: BaseException | None = None
    ms: float = 0

    def traces(self) -> dict[str, Any]:
        """What the call leaves in its entry, whether it worked or not."""
        here = self.inside
        return {
            "ms": round(self.ms, 1),
            "reads": list(here.reads),
            "asked": list(here.asked),
            "logs": logs.kept(here),
            "report": dict(here.report),
            "labels": sorted(here.labels),
        }


def call(
    work: Callable[[], Any],
    inside: context.Inside,
    *,
    timeout: timedelta | None = None,
    late: Callable[[Any], None] | None = None,
) -> Outcome:
    """Do `work` as a step. If it outlasts `timeout` and then returns after all, `late` is given its value."""
    outcome, began = Outcome(inside), time.perf_counter()
    token = context.place.set(inside)
    try:
        with tracing.call(inside.name, inside.number):
            outcome.value = resolved(work()) if timeout is None else _within(timeout, work, late)
    except USERS_ERRORS as error:
        outcome.error = error
    finally:
        context.place.reset(token)
    outcome.ms = (time.perf_counter() - began) * 1000
    return outcome


def resolved(result: Any) -> Any:
    """The result of a call that may have been to an `async def`."""
    if not inspect.isawaitable(result):
        return result
    running = _schedule(result)
    if here := context.inside():
        here.cancel = running.cancel
    return _unwrap(running)


def _within(timeout: timedelta, work: Callable[[], Any], late: Callable[[Any], None] | None) -> Any:
    """Python cannot stop a thread, so one that overruns is left behind. A step's coroutine is cancelled."""
    answer: Future[Any] = Future()

    def run() -> None:
        value, error = None, None
        try:
            value = resolved(work())
        except BaseException as raised:
            error = raised
        if answer.set_running_or_notify_cancel():
            answer.set_result((value, error))
        elif late and error is None:
            late(value)
            database.disconnect()

    threading.Thread(target=contextvars.copy_context().run, args=[run], name="holdshort-step", daemon=True).start()
    try:
        answer.result(min(timeout.total_seconds(), threading.TIMEOUT_MAX))
    except TimeoutError:
        if answer.cancel():
            if late is None and (here := context.inside()):
                here.cancel()
            raise TimeoutError(f"It did not finish within {spell(timeout)}.") from None
    return _unwrap(answer)


def _unwrap(future: Future[Any]) -> Any:
    value, error = future.result()
    if error is not None:
        raise error
    return value


_loop: asyncio.AbstractEventLoop | None = None
_starting = threading.Lock()


def _schedule(awaitable: Awaitable[Any]) -> Future[Any]:
    """All coroutines share one lasting loop, because async clients stay bound to the loop of their first use."""
    global _loop
    with _starting:
        if _loop is None:
            _loop = asyncio.new_event_loop()
            threading.Thread(target=_loop.run_forever, name="holdshort-async", daemon=True).start()

    async def guarded() -> tuple[Any, BaseException | None]:
        try:
            return await awaitable, None
        except BaseException as error:  # SystemExit would otherwise stop the loop for every run
            return None, error

    return asyncio.run_coroutine_threadsafe(guarded(), _loop)
