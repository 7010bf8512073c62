"""Runs one call of users' code for an async workflow, without a thread that waits for it."""

import asyncio
import contextvars
import threading
import time
from collections.abc import Callable, Generator
from datetime import timedelta
from functools import partial
from typing import Any

from holdshort.runs.apps import runs_app
from holdshort.runs.conf import tuning
from holdshort.runs.db import backend
from holdshort.runs.engine import user_code
from holdshort.runs.engine.threads import ThreadPool
from holdshort.runs.engine.user_code import Outcome, Request
from holdshort.runs.sdk import context
from holdshort.runs.sdk.outcomes import NotDone, RetryAfter
from holdshort.runs.values.durations import format_duration


class Job:
    """An `async def` runs on the process's shared loop, and a plain function in the pool.

    The engine awaits the job, which suspends the engine's own coroutine until the scheduler has the outcome.
    """

    def __init__(self, request: Request, pool: ThreadPool, run: str) -> None:
        self.request, self._pool, self._run = request, pool, run
        self._context, self._made_at = contextvars.copy_context(), time.monotonic()
        self._task: asyncio.Task[None] | None = None
        self._begun = self._held_back = self._answered = False
        self._lock = threading.Lock()

    def __await__(self) -> Generator["Job", Outcome, Outcome]:
        return (yield self)

    @property
    def has_effect(self) -> bool:
        """Whether it is an action or an undo, whose result must be recorded whatever becomes of its caller."""
        return self.request.late is not None

    @property
    def answered(self) -> bool:
        return self._answered

    def start(self, done: Callable[[Outcome], None]) -> None:
        """Starts the call. `done` is called once, on another thread."""
        self._done = done
        if user_code.is_async(self.request.function):
            user_code.shared_loop().call_soon_threadsafe(self._create_task, context=self._context)
        else:
            self._pool.submit(self._call_on_thread)

    def hold_back(self) -> bool:
        """Keeps the call from beginning, and returns whether it had yet to."""
        with self._lock:
            self._held_back = True
            return not self._begun

    def cancel(self) -> None:
        """Cancels the coroutine. Python cannot stop a thread, so that is left behind."""
        if not self.hold_back():
            if self._task:
                user_code.shared_loop().call_soon_threadsafe(self._task.cancel)
            else:
                self._pool.abandon(self._call_on_thread, self._run, self.request.step_context.name)

    def _begin(self, timeout: timedelta | None) -> Exception | None:
        """Returns the error to report if the call must not begin after all. It then certainly had no effect."""
        waited = time.monotonic() - self._made_at
        if timeout and waited > timeout.total_seconds():
            return NotDone(f"It did not begin within {format_duration(timeout)}: another step blocked the event loop.")
        with self._lock:
            # After a long wait, the run may have another worker, and an action's guards may have expired.
            if self._held_back or (self.has_effect and waited > tuning().lease_seconds / 2):
                return RetryAfter(0)
            self._begun = True
        return None

    def _call_on_thread(self) -> None:
        request = self.request
        if error := self._begin(None):
            self._answer(Outcome(request.step_context, error=error))
        else:
            self._answer(self._context.run(user_code.call, request))

    def _create_task(self) -> None:
        name = f"{self.request.step_context.name} of run {self._run}"
        self._task = user_code.shared_loop().create_task(self._call_on_loop(), name=name)
        user_code.tasks.add(self._task)
        self._task.add_done_callback(user_code.tasks.discard)

    async def _call_on_loop(self) -> None:
        request, began = self.request, time.perf_counter()
        outcome = Outcome(step_context := request.step_context, error=self._begin(request.timeout))
        if outcome.error:
            self._answer(outcome)
            return
        limit = request.timeout
        timer = limit and asyncio.get_running_loop().call_later(limit.total_seconds(), self._time_out, limit)
        context.place.set(step_context)
        context.calls.add(step_context)
        try:
            with runs_app().tracing.call(step_context.name, step_context.number):
                outcome.value = await request.work()
        except BaseException as error:  # SystemExit would otherwise stop the loop for every run
            outcome.error = error
        context.calls.discard(step_context)
        if timer:
            timer.cancel()
        if not self._answer(outcome.concluded(began)) and request.late and outcome.error is None:
            self._pool.submit(partial(_record_late, request.late, outcome.value))

    def _time_out(self, limit: timedelta) -> None:
        error = TimeoutError(f"It did not finish within {format_duration(limit)}.")
        self._answer(Outcome(self.request.step_context, error=error, ms=limit.total_seconds() * 1000))
        if self._task and not self.has_effect:  # an action goes on, and its result is recorded late
            self._task.cancel()

    def _answer(self, outcome: Outcome) -> bool:
        with self._lock:
            first, self._answered = not self._answered, True
        if first:
            self._done(outcome)
            del self._done  # it refers to this job, and the cycle would keep the call's values in memory
        return first


def _record_late(late: Callable[[Any], None], value: Any) -> None:
    late(value)
    backend.disconnect()
