"""An async workflow's body: how it runs and ends, the durable calls that it makes, and what it must not do."""

import asyncio
import copy
import dataclasses
import traceback
import weakref
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from datetime import timedelta
from typing import Any, NoReturn, TypeVar, cast

from pydantic import BaseModel

from holdshort.runs.engine import actions, children, errors, steps, user_code, waits
from holdshort.runs.engine.body import (
    FROM_THE_RECORD,
    WorkflowContext,
    completed,
    failure,
    last_decision,
    set_next_input,
)
from holdshort.runs.engine.calls import Call, Suspended
from holdshort.runs.engine.claim import Stop
from holdshort.runs.engine.errors import FatalRunError
from holdshort.runs.engine.execution import Execution
from holdshort.runs.engine.guards import copy_container
from holdshort.runs.engine.loop import WorkflowLoop, running
from holdshort.runs.sdk.context import Arguments
from holdshort.runs.sdk.definitions import Action, Attemptable, Permit, Step
from holdshort.runs.sdk.finalizers import in_finalizer
from holdshort.runs.sdk.outcomes import Decision, UsageError
from holdshort.runs.state import payloads

T = TypeVar("T")

_ANSWERED_AT_ONCE = (steps.builtin, children.spawn)


class AsyncContext(WorkflowContext):
    """Turns each call that may take time into a `Call` with a future, for the scheduler to work on."""

    def __init__(self, execution: Execution, may_work: Callable[[], bool]) -> None:
        super().__init__(execution)
        self.loop = WorkflowLoop(weakref.proxy(self), self.history.started_at.timestamp())
        self.calls: dict[str, Call] = {}  # those whose result the body has yet to get
        self.requested: dict[str, int] = {}  # each call's key, and how many outcomes the body had got by then
        self.delivered = 0  # how many of the history's outcomes it has got
        self.root: asyncio.Task[Any] | None = None
        self.unrequested = set(self.history.calls)  # recorded calls that this replay has yet to reach
        self.new: deque[Call] = deque()
        self.cancelled: deque[Call] = deque()
        self.file = ""  # the workflow's own
        self._may_work, self._closing = may_work, False
        self._captured: list[Call] | None = None  # a list while `aio` is making its call

    # Running

    def start(self, workflow: Callable[..., Any], arguments: Arguments) -> None:
        self.root = self.loop.create_task(_call(workflow, *arguments))
        self.run()

    def run(self) -> None:
        """Runs the body until it is idle."""
        loop = self.loop
        while True:
            if not loop.run_until_idle(stop=lambda: self.stopped):
                remedy = "Await the task or an asyncio.Event instead of polling it."
                raise FatalRunError(
                    "Deadlock", f"The workflow's body loops without waiting, at {self.waiting_lines()}. {remedy}"
                )
            if self.stopped or not (self.root and self.root.done() and self._end_leftovers()):
                return

    def _end_leftovers(self) -> bool:
        """Ends some of what is left once the workflow has returned, and returns whether the loop has more to run.

        As in `asyncio.run`, tasks are cancelled and waited for, and then generators are closed. A generator's cleanup
        is cancelled only if nothing can wake it.
        """
        tasks = self.loop.tasks
        awaited = [call.future for call in self.calls.values() if call.future and not call.future.done()]
        left: list[Any] = [] if self._closing else [task for task in tasks if not task.branch.is_cleanup]
        self._closing = True
        if not tasks:
            left = awaited
        elif not (left or awaited):
            left = [task for task in tasks if task.branch.is_cleanup]
            for task in left:
                task.branch.is_cleanup = False  # so that it is cancelled only once
        for each in left:
            each.cancel()
        return bool(left) or (not tasks and self.loop.close_oldest_generator())

    def close(self) -> None:
        """Drops its references to the scheduler, its task and its calls, once it has stopped."""
        self._may_work, self.root = bool, None
        self.calls.clear()

    def outcome(self) -> payloads.Completed | payloads.Failed:
        """Returns how the run ends, once the body has ended or failed."""
        if self.fatal:
            return payloads.Failed(error=self.fatal)
        assert self.root is not None
        error = asyncio.CancelledError() if self.root.cancelled() else self.root.exception()
        value, error = (None, error) if error else self.root.result()
        if self.execution.next_input is not None and isinstance(error, asyncio.CancelledError):
            error = None  # it is the cancellation by which `hs.continue_as_new` ended the body
        if error or self.refusal:
            cause = error or self.refusal
            assert cause is not None
            return payloads.Failed(error=self._failure(cause))
        self.execution.guards = self.loop.root.guards.in_force(self.execution.guards)
        return completed(self.execution, self.history.started.workflow, value, is_async=True)

    def _failure(self, error: BaseException) -> payloads.Error:
        described = failure(self.execution, error)
        timers = [step for step in self.history.outcomes if step.is_fired_timer]
        if isinstance(error, asyncio.CancelledError) and not described["message"]:
            described["message"] = "The workflow awaited a task that was cancelled, and did not catch that."
        elif isinstance(error, TimeoutError) and timers and "step" not in described:
            described["step"], described["name"] = timers[-1].number, timers[-1].name  # where a retry must start
            described["message"] = described["message"] or f"The time-out of step {timers[-1].number} ran out."
        return described

    def waiting_lines(self) -> str:
        """Returns where the newest tasks are waiting."""
        lines = []
        for task in reversed(self.loop.tasks):
            frames = []
            awaited: Any = task.get_coro()
            while frame := getattr(awaited, "cr_frame", None):
                frames.append(traceback.FrameSummary(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name))
                awaited = getattr(awaited, "cr_await", None)
            lines.append(self.line(frames))
        known = [line for line in dict.fromkeys(lines) if line != errors.UNKNOWN_LINE]
        return " and ".join(known[:3]) or errors.UNKNOWN_LINE

    # Durable calls

    async def aio(self, call: Callable[[], T]) -> T:
        self._captured = captured = list[Call]()
        try:
            result = call()
        finally:
            self._captured = None
        if captured and captured[0].future:
            result = await captured[0].future
            if captured[0].errors:
                raise captured[0].errors.pop()
        return result

    def step(self, step: Step[..., Any], arguments: Arguments) -> Any:
        if self._captured is None:
            return self._without_aio(step, lambda: self.step(step, arguments))
        return self.durably(steps.run, step, _copied(arguments, copy_container))

    def action(self, action: Action[..., Any], arguments: Arguments, receiver: tuple[Any, ...] = ()) -> Any:
        if self._captured is None:
            return self._without_aio(action, lambda: self.action(action, arguments, receiver))
        return self.durably(actions.run, action, _copied(arguments, _copy_data), receiver)

    def permit(self, permit: Permit) -> Any:
        self.refuse("This integration cannot run in an async workflow", "Call it from a workflow that is a plain def.")

    def patched(self, name: str) -> bool:
        """Returns True unless the record goes on past this place with no marker, as one made by older code does."""
        branch, history = self.loop.branch, self.history
        marker = payloads.PatchMarked(name=name, call=f"{branch.path}#{branch.calls + 1}")
        if marker.id in history.patch_ids:
            return True
        if not self.unrequested:
            self._at_once(lambda: self.execution.claim.append(marker, len(history.steps) + 1))
        return not self.unrequested

    def continue_as_new(self, arguments: dict[str, Any]) -> NoReturn:
        """Cancels the workflow, so that its other branches end as they would if it returned."""
        if self.execution.next_input is None:
            self._at_once(lambda: set_next_input(self.execution, arguments))
            if self.root and asyncio.current_task(self.loop) is not self.root:  # a second one would end its cleanup
                self.root.cancel()
        raise asyncio.CancelledError

    def last_decision(self) -> Decision | None:
        return last_decision(self.history.step(self.loop.branch.last_step))

    def branch(self, name: str) -> AbstractContextManager[str]:
        return self.loop.named_branch(name)

    def helper_started(self, thread: Any) -> None:
        # Between two runs of the loop, it is the engine that starts threads. For anyio's, see `anyio_calls`.
        by_the_body = asyncio._get_running_loop() is self.loop and not in_finalizer()
        if by_the_body and not type(thread).__module__.startswith("anyio."):
            self.loop.helpers.append(thread)

    def start_timer(self, delay: timedelta) -> asyncio.Future[None]:
        return cast(asyncio.Future[None], self._request(waits.sleep, [delay, "timer"]).future)

    def durably(self, call: Callable[..., Any], *arguments: Any) -> Any:
        if call in _ANSWERED_AT_ONCE:
            return self._at_once(self._new_call(call, arguments).result)
        if self._captured is None:
            name = f"hs.{call.__name__}"
            self.refuse(f"{name} was called without .aio", f"It would block the other branches: await {name}.aio(...).")
        self._captured.append(self._request(call, arguments))
        return None

    def refuse(self, what: str, remedy: str) -> NoReturn:
        """Fails the run, even if the body catches the error."""
        error = UsageError(f"{what}, at {self.line(traceback.extract_stack())}. {remedy}")
        if not self.stopped:
            self.stopped, self.fatal = True, errors.describe(error)
        raise error

    def line(self, frames: Iterable[traceback.FrameSummary]) -> str:
        """Returns the innermost of these frames that is in the user's own code, as `file:line (source)`."""
        return errors.users_line(frames, self.file)

    def _without_aio(self, definition: Attemptable, call: Callable[[], Any]) -> Any:
        if not user_code.is_async(definition.function):
            remedy = f"It would block the other branches: await {definition.name}.aio(...)."
            self.refuse(f"The {definition.kind} {definition.name!r} was called without .aio", remedy)
        return self.aio(call)

    def _new_call(self, function: Callable[..., Any], arguments: Iterable[Any]) -> Call:
        if self.stopped:
            raise Stop
        call = Call(self.execution, self.loop.branch, function, list(arguments), self._may_work)
        self.requested[call.key] = self.delivered
        self.unrequested.discard(call.key)
        return call

    def _request(self, function: Callable[..., Any], arguments: Iterable[Any]) -> Call:
        call = self._new_call(function, arguments)
        self.calls[call.key], call.future = call, self.loop.create_future()
        call.future.add_done_callback(lambda future: self.cancelled.append(call) if future.cancelled() else None)
        self.new.append(call)
        # A replay must know of an unverified result before it gets there, or an earlier branch could spawn or write.
        if (step := self.history.calls.get(call.key)) and step.unverified:
            self._at_once(call.resume)
        return call

    def _at_once(self, work: Callable[[], T]) -> T:
        if self.stopped:
            raise Stop
        try:
            with running(None):
                return work()
        except (*FROM_THE_RECORD, UsageError):
            raise
        except (Stop, Suspended):
            self.stopped = True
        except Exception as error:
            self.stopped, self.fatal = True, self.explain(error)
        raise Stop


async def _call(workflow: Callable[..., Any], args: Any, kwargs: Any) -> tuple[Any, BaseException | None]:
    try:
        return await workflow(*args, **kwargs), None
    except errors.USERS_ERRORS as error:  # a task would let SystemExit out of the loop
        return None, error


def _copy_data(value: Any) -> Any:
    if isinstance(value, list | dict | set | tuple | BaseModel) or dataclasses.is_dataclass(value):
        try:
            return copy.deepcopy(value)
        except Exception:  # it cannot be stored either, which the proposal reports
            return value
    return value


def _copied(arguments: Arguments, copy_of: Callable[[Any], Any]) -> Arguments:
    """Copies the arguments, since other branches run, and may change them, before the call is made."""
    return tuple(map(copy_of, arguments[0])), {name: copy_of(value) for name, value in arguments[1].items()}
