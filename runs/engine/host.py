"""What an execution needs from whatever runs it, which is a worker or a test."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from datetime import timedelta
from enum import StrEnum
from typing import Any

from holdshort.runs.engine.threads import ThreadPool
from holdshort.runs.journal.batch import Batcher
from holdshort.runs.journal.reader import HistoryReader
from holdshort.runs.sdk.definitions import Definition, Workflow
from holdshort.runs.state import payloads
from holdshort.runs.state.history import History


class Point(StrEnum):
    """The places at which a test can make the engine crash."""

    BEFORE_EFFECT = "before_effect"  # an action's start is recorded, and it is not yet called
    AFTER_EFFECT = "after_effect"  # it has returned, and its result is not yet recorded
    BEFORE_RECORD = "before_record"  # the same, for a plain step
    AFTER_STEP = "after_step"  # a step's or an action's result is recorded
    BEFORE_UNDO = "before_undo"
    AFTER_UNDO = "after_undo"


@dataclass
class Tracing:
    """The spans around a worker's work, in `runs_app().tracing`. They do nothing until a tracer is installed."""

    execution: Callable[[History], AbstractContextManager[object]] = lambda history: nullcontext()
    """From a run's claim until it ends or waits."""

    call: Callable[[str, int], AbstractContextManager[object]] = lambda name, number: nullcontext()
    """One call of users' code, by its step's name and number. An error passes through it."""


class Host:
    has_real_clock = True  # a test's clock is moved, so nothing can be waited for in place

    def __init__(self, id: str, workflows: Mapping[str, Workflow[..., Any]]) -> None:
        self.id = id
        self.workflows = workflows
        self.stopping = False
        self.histories = HistoryReader(max_bytes=64 * 2**20)
        self.batcher = Batcher()
        # By a workflow and its labels: when the policies were asked how long it may work, and their answer.
        self.allowances: dict[tuple[str, ...], tuple[float, timedelta | None]] = {}
        self.step_threads = ThreadPool("step", 16)  # for the plain steps of async workflows
        self.action_threads = ThreadPool("action", 16)  # for their plain actions, which must not wait behind steps

    def has_backlog(self, token: str) -> bool:
        """Returns whether runs are queued that this host could take if it gave up this claim."""
        return False

    def reserve(self, token: str, route: str, kind: str) -> bool:
        """Makes room for this claim of a run of this workflow and kind, or returns False if there is none."""
        return True

    def may_claim(self, run_id: str, *, registered: bool) -> bool:
        """Returns whether this host may claim the run. `registered` says whether the database has its lease."""
        return True

    def hands_back(self, run_id: str, error: payloads.Error) -> bool:
        """Returns whether a run that this host's code cannot replay is left to other hosts, rather than failed."""
        return False

    def crashes_at(self, point: Point) -> bool:
        return False

    def before_call(self, definition: Definition) -> None:
        """Is called before a run calls this step or action, or replays it."""

    def function_of(self, definition: Definition) -> Callable[..., Any]:
        return definition.function
