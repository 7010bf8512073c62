"""A worker and a sweeper that run on the test's own thread, with a clock that the test moves."""

import logging
import secrets
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import timedelta
from typing import Any, Self

from asgiref.sync import SyncToAsync
from django.db import connections

from holdshort.approvals.access import accounts
from holdshort.approvals.access.models import Role, User
from holdshort.approvals.policies import store
from holdshort.runs.apps import runs_app
from holdshort.runs.conf import in_project
from holdshort.runs.db.clock import clock
from holdshort.runs.engine import dequeue, logs
from holdshort.runs.engine.execution import Execution
from holdshort.runs.engine.host import Host, Point
from holdshort.runs.engine.runner import execute
from holdshort.runs.enums import SYSTEM, WaitsOn
from holdshort.runs.models import Run
from holdshort.runs.operations import catalogue, start
from holdshort.runs.sdk.definitions import Attemptable, Definition, Workflow, register
from holdshort.runs.sdk.outcomes import Duration
from holdshort.runs.values import encode, plain
from holdshort.runs.values.durations import parse_duration
from holdshort.runs.workers import rescuer
from holdshort.runtime import celery_tasks
from holdshort.testing.handles import RunHandle, ScopeHandle

STARTER = "starter"
ADMIN = "admin"


class Stub:
    """Stands in for the function of a step or an action. `calls` holds each call's arguments by name."""

    def __init__(self, definition: Definition, returns: Sequence[Any]) -> None:
        if not isinstance(returns, list) or not returns:
            raise TypeError("`returns` is a list with a result for each call, such as returns=[42].")
        self.calls: list[dict[str, Any]] = []
        self._definition, self._returns = definition, returns

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        outcome = self._returns[min(len(self.calls), len(self._returns) - 1)]
        self.calls.append(self._definition.signature.bind(args, kwargs))
        if isinstance(outcome, BaseException):
            raise outcome
        return outcome


class Harness(Host):
    """The `holdshort` fixture. After each call on it or on a handle, all runs go on until they end or must wait."""

    workflows: dict[str, Workflow[..., Any]]
    has_real_clock = False

    def __init__(self) -> None:
        super().__init__("test", {})
        self._stubs: dict[Definition, Stub] = {}
        self._crashes: list[Point] = []
        self._published: set[Definition] = set()

    def __enter__(self) -> Self:
        logging.getLogger().addHandler(logs.handler)
        celery_tasks.separate_join_guard()  # as a worker does
        return self

    def __exit__(self, *error: object) -> None:
        logging.getLogger().removeHandler(logs.handler)
        clock.ahead = timedelta()
        if in_project():  # or the connection of async steps would keep Django from dropping its test database
            SyncToAsync.single_thread_executor.submit(connections.close_all).result()

    def start(self, workflow: Workflow[..., Any], /, *args: Any, **kwargs: Any) -> RunHandle:
        """Starts a run with the workflow's own arguments."""
        return self.start_with(workflow, _decorated(workflow).signature.bind(args, kwargs))

    def start_with(
        self,
        workflow: Workflow[..., Any],
        input: Mapping[str, Any],
        *,
        id: str | None = None,
        memory: Mapping[str, Any] | None = None,
        by: str = STARTER,
    ) -> RunHandle:
        """Starts a run like `start`, with an id, initial memory or the starter's name."""
        self.deploy(workflow)
        started = start.typed_entry(workflow, input, memory or {})
        run, _ = start.start_as(started, actor=by, id=id)
        self.work()
        return RunHandle(self, run.id)

    def deploy(self, workflow: Workflow[..., Any]) -> None:
        """Makes runs of this workflow's name use this code from now on. `start` calls it for you."""
        self.workflows[_decorated(workflow).name] = workflow
        catalogue.publish([workflow])

    def run(self, id: str) -> RunHandle:
        return RunHandle(self, id)

    def scope(self, name: str) -> ScopeHandle:
        return ScopeHandle(self, name)

    def stub(self, step: Attemptable, *, returns: Sequence[Any]) -> Stub:
        """Replaces a step's function. Each call returns (or raises) the next of `returns`, and the last repeats."""
        if not isinstance(step, Attemptable):
            raise TypeError(f"Only a @step or an @action can be stubbed, not {step!r}.")
        stub = self._stubs[step] = Stub(step, returns)
        return stub

    def crash_at(self, point: str) -> None:
        """Makes the worker die the next time that it reaches this point. Its run is then rescued."""
        if point not in set(Point):
            raise ValueError(f"There is no crash point {point!r}. There are: {', '.join(Point)}.")
        self._crashes.append(Point(point))

    def advance(self, duration: Duration) -> None:
        """Moves the clock. Timers fire in order, each at its own time."""
        end = clock.now() + parse_duration(duration, field="duration")
        while (due := runs_app().sweeper.next_due()) and due < end:
            clock.ahead += max(due - clock.now(), timedelta())
            self.work()
        clock.ahead += max(end - clock.now(), timedelta())
        self.work()

    def add_user(self, name: str, *, role: str = "operator", groups: Iterable[str] = ()) -> User:
        """Adds a user. That is needed only for a role or groups, since an unknown name in `by` becomes an operator."""
        return accounts.add_user(name, role=Role(role), groups=groups, actor=SYSTEM)

    def add_policy(self, name: str | None = None, **policy: Any) -> None:
        """Adds a policy with the API's fields: `match`, `effect`, `groups`, `quorum`, `deadline` and so on."""
        admin = User.objects.filter(name=ADMIN).first() or self.add_user(ADMIN, role="admin")
        store.add(admin, {"name": name or f"policy {len(store.rules()) + 1}", **plain(encode(policy))})

    def user(self, name: str) -> User:
        return User.objects.filter(name=name).first() or self.add_user(name)

    def work(self) -> None:
        """Sweeps and executes queued runs until none is left. The wait between a step's attempts is skipped."""
        while True:
            swept = [job() for job in runs_app().sweeper.jobs]
            queued = Run.objects.filter(queued_at__isnull=False).order_by("-urgent", "queued_at", "place")
            moved = [self._advance(*run) for run in queued.values_list("id", "route")]
            if any(swept) or any(moved):
                continue
            backing_off = Run.objects.filter(waits_on=WaitsOn.BACKOFF, paused_by="").order_by("wake_at").first()
            if not (backing_off and backing_off.wake_at):
                return
            clock.ahead += max(backing_off.wake_at - clock.now(), timedelta())

    def _advance(self, run_id: str, route: str) -> bool:
        if route not in self.workflows:  # a child of another workflow
            self.deploy(next(d for d in reversed(register.all()) if isinstance(d, Workflow) and d.name == route))
        token = secrets.token_hex(6)
        if claim := dequeue.take(run_id, self, token):
            execute(Execution(claim, self))
            if claim.held:
                rescuer.rescue(run_id, token)
        return claim is not None

    # The `Host` methods that the engine calls

    def crashes_at(self, point: Point) -> bool:
        return bool(self._crashes) and self._crashes[0] == point and bool(self._crashes.pop(0))

    def before_call(self, definition: Definition) -> None:
        # Publish only what runs, since test suites reuse names.
        if definition.registered and definition not in self._published:
            self._published.add(definition)
            catalogue.publish([definition])

    def function_of(self, definition: Definition) -> Callable[..., Any]:
        return self._stubs.get(definition) or definition.function


def _decorated(workflow: Workflow[..., Any]) -> Workflow[..., Any]:
    if not isinstance(workflow, Workflow):
        raise TypeError(f"{workflow!r} is not a workflow. Decorate it with @holdshort.workflow.")
    return workflow
