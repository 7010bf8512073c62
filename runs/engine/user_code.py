"""Calls users' functions, plain or `async def`, with or without a time limit."""

import asyncio
import contextvars
import inspect
import threading
import time
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future
from contextlib import nullcontext
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar, cast

from holdshort.runs.apps import runs_app
from holdshort.runs.conf import in_project
from holdshort.runs.db import backend, project_connections
from holdshort.runs.engine import logs, threads
from holdshort.runs.engine.errors import USERS_ERRORS
from holdshort.runs.sdk import context
from holdshort.runs.values.durations import format_duration

T = TypeVar("T")

_PROMPT_SECONDS = 0.01  # a coroutine that begins within this has not had to wait
_CHECK_SECONDS = 2
_NEVER_BEGAN = "Its coroutine never began, because another step was blocking the event loop."


@dataclass(slots=True)
class Request:
    """A call of users' code to make as a step."""

    work: Callable[[], Coroutine[Any, Any, Any]]  # it calls users' functions through `invoke`
    function: Callable[..., Any]  # the main one of those, which decides whether the call needs a thread
    step_context: context.StepContext
    timeout: timedelta | None = None
    late: Callable[[Any], None] | None = None  # is called with the value of a call that returns after its time-out
    wanted: Callable[[], bool] | None = None  # a coroutine that had to wait for the loop begins only if this is true
    cancel: Callable[[], None] = lambda: None  # set by `call`. Any thread may use it to cancel the call's coroutines


@dataclass(slots=True)
class Outcome:
    step_context: context.StepContext
    value: Any = None
    error: BaseException | None = None
    ms: float = 0

    def concluded(self, began: float) -> "Outcome":
        if self.step_context.refusal:  # fails the step even if its code caught the error
            self.value, self.error = None, self.step_context.refusal
        self.ms = (time.perf_counter() - began) * 1000
        return self

    def entry_fields(self) -> dict[str, Any]:
        """Returns the fields that the call adds to its entry, whether it succeeded or not."""
        step_context = self.step_context
        return {
            "ms": round(self.ms, 1),
            "reads": list(step_context.reads),
            "shared_reads": list(step_context.shared_reads.values()),
            "asked": list(step_context.asked),
            "logs": logs.kept(step_context),
            "attachments": list(step_context.attachments.values()),
            "report": dict(step_context.report),
            "labels": sorted(step_context.labels),
        }


class _Coroutines:
    """The coroutines of one call. Another step can block the shared event loop, so that one would begin too late."""

    def __init__(self, wanted: Callable[[], bool] | None = None) -> None:
        self.wanted = wanted
        self.latest: Future[Any] | None = None
        self._begun = self._timed_out = False
        self._lock = threading.Lock()

    def time_out(self) -> bool:
        """Stops further coroutines from beginning. Returns whether the call's first one was still waiting to begin."""
        with self._lock:
            self._timed_out = True
            return self.latest is not None and not self._begun

    def cancel(self) -> None:
        self.time_out()
        if self.latest:
            self.latest.cancel()

    def begin(self, waited: float) -> None:
        """Raises unless a coroutine may begin now. This runs on the event loop, so nothing runs between the two."""
        if waited > _PROMPT_SECONDS and self.wanted and not (self._begun or self._timed_out or _confirms(self.wanted)):
            raise RuntimeError(f"{_NEVER_BEGAN} By then its run was aborted, or was not known to be this worker's.")
        with self._lock:
            if self._timed_out:
                raise TimeoutError(_NEVER_BEGAN)
            self._begun = True


_coroutines: contextvars.ContextVar[_Coroutines] = contextvars.ContextVar("holdshort_coroutines")


def call(request: Request) -> Outcome:
    """Makes the call on this thread, or waits here for its coroutine."""
    step_context, timeout = request.step_context, request.timeout
    outcome, began = Outcome(step_context), time.perf_counter()
    token, coroutines = context.place.set(step_context), _coroutines.set(_Coroutines(request.wanted))
    request.cancel = _coroutines.get().cancel
    context.calls.add(step_context)
    try:
        with runs_app().tracing.call(step_context.name, step_context.number):
            outcome.value = complete(request.work()) if timeout is None else _within(timeout, request)
    except USERS_ERRORS as error:
        outcome.error = error
    finally:
        context.calls.discard(step_context)
        context.place.reset(token)
        _coroutines.reset(coroutines)
    return outcome.concluded(began)


def complete(coroutine: Coroutine[Any, Any, T]) -> T:
    """Returns the result of one of the engine's coroutines that is never suspended, as none is in a sync workflow."""
    try:
        coroutine.send(None)
    except StopIteration as finished:
        return cast(T, finished.value)
    except RuntimeError as error:  # Python wraps a StopIteration that users' code raises through a coroutine
        if not (isinstance(error.__cause__, StopIteration) and str(error) == "coroutine raised StopIteration"):
            raise
        raise error.__cause__ from None
    raise AssertionError("The coroutine was suspended.")


def is_async(function: Callable[..., Any]) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)


async def invoke(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Calls a user's function, plain or `async def`, from a request's `work`. It never blocks the shared loop."""
    around = project_connections.as_in_a_request if in_project() else nullcontext

    def plain() -> Any:
        with around():
            return function(*args, **kwargs)

    if in_project() and is_async(function):
        project_connections.check_async()
    with around():
        if _loop is None or asyncio._get_running_loop() is not _loop:
            return resolved(function(*args, **kwargs))
        result = function(*args, **kwargs) if is_async(function) else await asyncio.to_thread(plain)
        return await result if inspect.isawaitable(result) else result


def resolved(result: Any) -> Any:
    """Returns the result, after awaiting it if it is awaitable."""
    if not inspect.isawaitable(result):
        return result
    coroutines = _coroutines.get(_Coroutines())
    coroutines.latest = running = _schedule(result, coroutines)
    return _unwrap(running)


def _confirms(wanted: Callable[[], bool]) -> bool:
    """Calls `wanted` on a thread, since Django refuses queries on an event loop. A late answer counts as False."""
    answers: list[bool] = []

    def ask() -> None:
        try:
            answers.append(wanted())
        finally:
            backend.disconnect()

    (thread := threading.Thread(target=ask, name="holdshort-check", daemon=True)).start()
    thread.join(_CHECK_SECONDS)
    return any(answers)


def _within(timeout: timedelta, request: Request) -> Any:
    """Calls `work` with a time limit. A step's coroutine is then cancelled, but Python cannot stop a thread."""
    answer: Future[Any] = Future()
    late = request.late

    def run() -> None:
        value, error = None, None
        try:
            value = complete(request.work())
        except BaseException as raised:
            error = raised
        if answer.set_running_or_notify_cancel():
            answer.set_result((value, error))
        elif late and error is None:
            late(value)
        backend.disconnect()

    thread = threading.Thread(target=contextvars.copy_context().run, args=[run], name="holdshort-step", daemon=True)
    thread.start()
    try:
        answer.result(min(timeout.total_seconds(), threading.TIMEOUT_MAX))
    except TimeoutError:
        if answer.cancel():
            threads.leave_behind(thread, _run_of(request.step_context), request.step_context.name)
            coroutines = _coroutines.get()
            why = f" {_NEVER_BEGAN}" if coroutines.time_out() else ""
            if late is None and coroutines.latest and not why:
                coroutines.latest.cancel()
            raise TimeoutError(f"It did not finish within {format_duration(timeout)}.{why}") from None
    return _unwrap(answer)


def _run_of(step_context: context.StepContext) -> str:
    return step_context.recall.history.run if step_context.recall else ""


def _unwrap(future: Future[Any]) -> Any:
    value, error = future.result()
    if error is not None:
        raise error
    return value


_loop: asyncio.AbstractEventLoop | None = None
_starting = threading.Lock()
tasks: set[asyncio.Task[Any]] = set()  # of the shared loop, which itself keeps only weak references


def shared_loop() -> asyncio.AbstractEventLoop:
    """Returns the one event loop on which this process runs `async def` steps.

    The loop is process-wide because users keep async clients in modules, and those stay bound to their first loop.
    """
    global _loop
    with _starting:
        if _loop is None:
            _loop = asyncio.new_event_loop()
            threading.Thread(target=_loop.run_forever, name="holdshort-async", daemon=True).start()

    return _loop


def started_loop() -> asyncio.AbstractEventLoop | None:
    return _loop


def _schedule(awaitable: Awaitable[Any], coroutines: _Coroutines) -> Future[Any]:
    scheduled = time.monotonic()

    async def guarded() -> tuple[Any, BaseException | None]:
        if isinstance(step := context.place.get(), context.StepContext) and (task := asyncio.current_task()):
            task.set_name(f"{step.name} of run {_run_of(step)}")
        try:
            coroutines.begin(waited=time.monotonic() - scheduled)
            return await awaitable, None
        except BaseException as error:  # SystemExit would otherwise stop the loop for every run
            if inspect.iscoroutine(awaitable):
                awaitable.close()  # or Python warns that it was never awaited
            return None, error

    return asyncio.run_coroutine_threadsafe(guarded(), shared_loop())
