"""Tracks where the running code is: in a workflow's body, inside a step, or outside any run."""

from __future__ import annotations

import threading
import uuid
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any, NoReturn, Protocol, TypeVar

from holdshort.runs.enums import StepKind
from holdshort.runs.sdk import finalizers, origins
from holdshort.runs.sdk.outcomes import Attempt, Decision, UsageError

if TYPE_CHECKING:
    from holdshort.runs.sdk.definitions import Action, Definition, Permit, Step
    from holdshort.runs.state.history import History
    from holdshort.runs.state.payloads import SharedRead, SharedWrite, Write
    from holdshort.runs.state.recall import MemoryReader
    from holdshort.runs.state.shared_memory import Version
    from holdshort.runs.values import Json
    from holdshort.runs.values.attachments import Reference

T = TypeVar("T")

Arguments = tuple[tuple[Any, ...], dict[str, Any]]
Embed = Callable[[list[str]], Any]
"""Turns texts into vectors of one length: a list of lists of numbers, or an array."""


class Scopes(Protocol):
    """Reads shared memory for a step."""

    def get(self, scope: str, key: str) -> Version | None: ...

    def search(
        self, scope: str, query: str, limit: int, embed: Embed | None, unsaved: Sequence[Version], team: str
    ) -> list[Version]: ...


class Engine(Protocol):
    """The durable calls that the engine offers to the body of one run."""

    thread: int
    history: History
    refusal: UsageError | None  # see `body`

    def step(self, step: Step[..., Any], arguments: Arguments) -> Any: ...
    def action(self, action: Action[..., Any], arguments: Arguments, receiver: tuple[Any, ...] = ()) -> Any: ...
    def builtin(self, kind: StepKind, name: str, call: Callable[[], Any], shown: dict[str, Any]) -> Any: ...
    def permit(self, permit: Permit) -> Any: ...
    def now(self) -> datetime: ...
    def ask(self, prompt: str, answer: Any, *, skippable: bool = True) -> Any: ...
    def sleep(self, duration: timedelta) -> None: ...
    def wait_for(self, name: str, timeout: timedelta | None) -> Any: ...
    def spawn(self, target: Definition, calls: Sequence[Arguments], at_once: int | None) -> list[str]: ...
    def gather(self, ids: Sequence[str]) -> list[Any]: ...
    def undo(self, reason: str) -> list[str]: ...
    def patched(self, name: str) -> bool: ...
    def continue_as_new(self, arguments: dict[str, Any]) -> NoReturn: ...
    def last_decision(self) -> Decision | None: ...

    async def aio(self, call: Callable[[], T]) -> T:
        """Makes the durable call that `call` makes, and lets other branches run until it has a result."""

    def branch(self, name: str) -> AbstractContextManager[str]:
        """Keys the calls in the block by a name, and not by the task that makes them. Gives the branch's path."""

    def helper_started(self, thread: threading.Thread) -> None: ...


@dataclass(slots=True, weakref_slot=True, eq=False)
class StepContext:
    """The state of one call of a step: what the step may read, and what will be recorded with its result."""

    name: str
    recall: MemoryReader | None = None
    key: Callable[[], str] = lambda: str(uuid.uuid4())
    number: int = 0
    attempt: Attempt = field(default=Attempt(1))
    reads: dict[str, None] = field(default_factory=dict)
    writes: dict[str, Write] = field(default_factory=dict)
    scopes: Scopes | None = None
    shared_reads: dict[tuple[str, str, int], SharedRead] = field(default_factory=dict)
    shared_writes: dict[tuple[str, str], SharedWrite] = field(default_factory=dict)
    asked: list[str] = field(default_factory=list)
    labels: set[str] = field(default_factory=set)
    report: dict[str, Json] = field(default_factory=dict)
    logs: list[tuple[str, str]] = field(default_factory=list)
    logs_dropped: int = 0
    attachments: dict[str, Reference] = field(default_factory=dict)  # by id
    output: deque[str] | None = None  # the latest pieces of progress and log lines, for the run's page
    refusal: UsageError | None = None  # see `body`

    def show(self, text: str) -> None:
        if self.output is None:
            self.output = deque(maxlen=1000)
        self.output.append(text[-1000:])

    def is_sensitive(self) -> bool:
        """Says whether the call has handled sensitive data so far. Any thread may ask."""
        return bool(self.labels) or any("labels" in write for write in self.writes.copy().values())

    def written(self) -> dict[str, Any]:
        """Returns the fields of the writes that commit with the step's result."""
        return {"writes": list(self.writes.values()), "shared_writes": list(self.shared_writes.values())}


place: ContextVar[Engine | StepContext | None] = ContextVar("holdshort_place", default=None)

executing: set[Engine] = set()
"""The runs being executed. This is process-wide because a thread that their code starts has no `place`."""

calls: set[StepContext] = set()
"""The calls of steps that are in progress, which are process-wide for the same reason."""


def watch() -> None:
    """From now on, tells the code of a run from the threads that it starts, and from finalizers that interrupt it."""
    origins.watch(place.get)
    finalizers.watch()


def engine() -> Engine | None:
    """Returns the engine if the caller is a workflow's body, or else None."""
    here = place.get()
    if finalizers.in_collection():
        raise RuntimeError("A durable call was made by code that the garbage collector closed. It belongs to no run.")
    if isinstance(here, StepContext):
        return None
    thread = threading.get_ident()
    if (here and here.thread != thread) or (not here and executing and thread != threading.main_thread().ident):
        raise UsageError(
            "A durable call was made from another thread, where its place in the run is unknown. "
            "Use hs.map or hs.spawn for parallel work. Inside a step, start threads with "
            "contextvars.copy_context().run."
        )
    return here


def body(call: str, *, outside: str = ". Call it from a workflow.") -> Engine:
    """Returns the engine, for a call that only a workflow's body may make.

    A refusal is also kept with the step or the body that made the call, which then fails even if its code catches the
    error. Otherwise a run could complete without the gate that its author asked for.
    """
    try:
        if found := engine():
            return found
    except UsageError as error:
        caller, refusal = place.get() or _thread_owner(), error
    else:
        caller, refusal = inside(), UsageError(f"{call} was called outside a run{outside}")
    if isinstance(caller, StepContext):
        refusal = UsageError(
            f"{call} was called inside the step {caller.name!r}{'' if inside() else ', from another thread'}. "
            "A step may run again, and cannot stop to wait: return from it, and make this call in the workflow."
        )
    if caller and not caller.refusal:
        caller.refusal = refusal
    raise refusal


def _thread_owner() -> Engine | StepContext | None:
    """Returns the step or body that this thread works for. For an older thread, it is known only if there is one."""
    origin: Engine | StepContext | None = origins.of_this_thread()
    if origin in calls or origin in executing:
        return origin
    in_flight = [*calls]
    return in_flight[0] if len(in_flight) == len(executing) == 1 else None


def inside() -> StepContext | None:
    here = place.get()
    return here if isinstance(here, StepContext) else None
