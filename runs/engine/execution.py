"""One pass through a workflow: its position in the history, and the methods by which it appends entries and stops."""

import time
import uuid
from collections.abc import Callable, Sequence
from datetime import datetime
from functools import partial
from typing import Any, NamedTuple, NoReturn, TypeVar

from holdshort.runs.apps import runs_app
from holdshort.runs.conf import tuning
from holdshort.runs.db import backend
from holdshort.runs.db.clock import clock
from holdshort.runs.engine import rates, shared_memory, user_code
from holdshort.runs.engine.budget import BudgetCheck
from holdshort.runs.engine.claim import Claim, Crash, Stop
from holdshort.runs.engine.errors import OF_OTHER_CODE, FatalRunError
from holdshort.runs.engine.guards import Guards
from holdshort.runs.engine.host import Host, Point
from holdshort.runs.engine.overrun import OverrunCheck
from holdshort.runs.engine.speculation import Speculation
from holdshort.runs.engine.user_code import Outcome, Request
from holdshort.runs.enums import GateKind, StepKind, StepStatus, Verdict, WaitsOn
from holdshort.runs.journal.transitions import Transition
from holdshort.runs.models import Run
from holdshort.runs.operations import abort, continuation, scopes
from holdshort.runs.queries.memory import recall_of
from holdshort.runs.sdk import context
from holdshort.runs.sdk.outcomes import Attempt, Skipped, StepFailed
from holdshort.runs.state import payloads
from holdshort.runs.state.entries import stamp
from holdshort.runs.state.history import Edit
from holdshort.runs.state.steps import Step
from holdshort.runs.values import Json, decode
from holdshort.runs.values.rates import Rate

T = TypeVar("T")

_SCOPES = shared_memory.ScopeReader()
_REMEDY = "Restore the code or guard the change with hs.patched(), then retry the run; or retry it from this step."


class LiveCall(NamedTuple):
    step: int
    name: str
    kind: StepKind
    began: float  # by the monotonic clock


class Execution:
    key = ""  # of an async workflow's call
    waits_for_other_runs = True  # for another run's gate. An async workflow's call waits by its own history alone
    slot_wait: tuple[Rate, datetime] | None = None  # the latest wait of such a call for a rate limit

    def __init__(self, claim: Claim, host: Host) -> None:
        self.claim, self.host, self.history = claim, host, claim.history
        self.recall = backend.retry_until_available(lambda: recall_of(self.history))
        self.number = 0  # the number of the current or last durable call
        self.doing: LiveCall | None = None
        self.request: Request | None = None  # the call of users' code that is in flight
        self.guards = Guards()
        self.speculation = Speculation()
        self.next_input: Json = None  # encoded: the arguments of `hs.continue_as_new`, once it has been called
        self.spawned: set[str] = set()
        self.permitted: list[dict[str, Any]] = []  # the approvals that the permits for the next action needed
        self.receiver: tuple[Any, ...] = ()  # the `self` or `cls` of the action in progress, if it is a method
        self._name, self._kind = "", StepKind.UNDO  # of the current call
        self._overrun = OverrunCheck(self.history, host)
        self.budget = BudgetCheck(self.history, host)
        self.rates = rates.RateCheck()
        self._began = time.monotonic()
        self._slice: float | None = None
        self._slice_ends = 0.0

    @property
    def verifying(self) -> list[LiveCall]:
        """The steps whose `verify` runs beside later steps. Any thread may ask."""
        return [LiveCall(step.number, step.name, StepKind.STEP, began) for step, began in self.speculation.running]

    # Replay

    def begin(self, kind: StepKind, name: str) -> None:
        """Numbers the next durable call, and checks that it matches the recorded one."""
        self.number += 1
        if (recorded := self.step) and recorded.call:
            self.mismatch("the record is of an async def, but the workflow is now a plain def")
        self.match(kind, name)

    def match(self, kind: StepKind, name: str) -> None:
        recorded = self.step
        if recorded and (recorded.name, recorded.kind) != (name, kind):
            self.mismatch(
                f"the record has the {recorded.kind} {recorded.name!r}, but the code calls the {kind} {name!r}"
            )
        if not recorded and self.number > (limit := tuning().max_steps):
            raise FatalRunError(
                "TooManySteps", f"A run may have {limit:,} steps (HOLDSHORT_MAX_STEPS). Split it into child runs."
            )
        self._name, self._kind = name, kind

    def mismatch(self, sides: str, number: int | None = None) -> NoReturn:
        number = number or self.number
        raise FatalRunError("ReplayMismatch", f"At step {number} {sides}. {_REMEDY}", number)

    @property
    def step(self) -> Step | None:
        return self.history.step(self.number)

    @property
    def edit(self) -> Edit | None:
        """An operator's corrections to the current call, if there are any."""
        edit = self.history.edits.get(self.number)
        return edit if edit and edit.name == self._name else None

    def unfinished(self) -> bool:
        """Returns whether the current call has work left. Raises `Stop` if this worker may not start that work."""
        if self._finished():
            return False
        self.release_if_due()
        if self.speculation.is_pending:
            self.check_verdicts()
        if self.step is None:
            self.before_new_step()
        self.doing = LiveCall(self.number, self._name, self._kind, time.monotonic())
        return not self._finished()

    def before_new_step(self) -> None:
        self.settle_writes()
        self._overrun.before_new_step(self)
        self.budget.before_new_step(self)

    def settle_writes(self) -> None:
        """Makes the shared writes that are pending. Raises `Stop` if one must wait at a gate."""

        def work(tx: Transition) -> None:
            if (gate := shared_memory.settle(self, tx)) and (pending := self.history.shared.next_write):
                waiting = payloads.Waiting(on=WaitsOn.GATE, name=scopes.WRITE, gate=gate)
                tx.append(waiting, actor=self.claim.actor, step=pending.step.number)

        while self.history.shared.pending:
            self.await_verdicts()
            self.claim.change(work, unless=lambda: self.interrupted)
            self.release_if_due(may_yield=False)

    def check_verdicts(self) -> None:
        """Records what `verify` has said so far of unverified results. Raises `Stop` after a complaint."""
        self.speculation.start(self)
        self.speculation.collect(self)
        if self.speculation.has_complaint:
            self.await_verdicts()

    def await_verdicts(self) -> None:
        """Waits until every result is verified. After a complaint it rewinds the run, and raises `Stop`."""
        if self.speculation.is_pending:
            doing, self.doing = self.doing, None  # or the console would say that a call which waits here is running
            self.speculation.wait(self)
            self.doing = doing
            if self.speculation.has_complaint:
                self.speculation.rewind(self)

    async def call(self, request: Request) -> Outcome:
        """Calls users' code. Only an async workflow's call is ever suspended here: see `engine.calls`."""
        backend.release()
        self.request = request
        try:
            return user_code.call(request)
        finally:
            self.request = None

    def require_thread(self, function: Callable[..., Any]) -> None:
        """Puts off an action's start until it can be called at once. A crash would leave a queued one in doubt."""

    def require_step_thread(self, function: Callable[..., Any], *, rated: bool = False) -> None:
        """Does the same for a step under a budget or a rate limit, which must begin soon after that was checked."""

    def answer(self) -> Any:
        """Returns or raises the finished call's recorded outcome, so that the first pass and every replay agree."""
        step, self.doing = self.step, None
        assert step is not None
        if step.status == StepStatus.COMPLETED:
            return decode(step.output)
        if step.status == StepStatus.SKIPPED:
            gate = step.gates[-1]
            return Skipped(gate.decided.reason if gate.decided else "", gate.by)
        assert step.error is not None
        raise StepFailed(step.name, step.error["type"], step.error["message"], step.number)

    def step_context(self, labels: tuple[str, ...] = (), key: str | None = None) -> context.StepContext:
        step, number = self.step, self.number
        call = context.StepContext(
            self._name, self.recall, lambda: key or self.step_key(number), number, labels=set(labels), scopes=_SCOPES
        )
        if step and step.attempts:
            failures = (a.body for a in reversed(step.attempts) if isinstance(a.body, payloads.AttemptFailed))
            complaints = (failure.error["message"] for failure in failures if failure.rejected)
            call.attempt = Attempt(step.failures + 1, next(complaints, None))
        return call

    def step_key(self, step: int | str) -> str:
        """Returns a plain step's idempotency key. A discarded step gets another, since its input may now differ."""
        discards = self.history.discards.get(step)
        return self.derive("step", step, *([discards] if discards else ()))

    def derive(self, *parts: object) -> str:
        """Returns an id that is the same on every replay, until the run is rewound."""
        return str(uuid.uuid5(uuid.NAMESPACE_OID, repr((self.history.seed, len(self.history.rewinds), *parts))))

    # Appending. What has happened is always recorded, but a pause or an abort stops what is yet to happen.

    def opened(self, until: datetime | None = None, **fields: Any) -> payloads.StepOpened:
        """Returns a payload for the current call, as `completed` and `failed` do."""
        return payloads.StepOpened(name=self._name, type=self._kind, until=stamp(until) if until else None, **fields)

    def completed(self, **fields: Any) -> payloads.StepCompleted:
        return payloads.StepCompleted(name=self._name, type=self._kind, **fields)

    def failed(self, **fields: Any) -> payloads.AttemptFailed:
        return payloads.AttemptFailed(name=self._name, type=self._kind, **fields)

    def record(self, body: payloads.Payload) -> None:
        if _uses_shared_memory(body):
            self.claim.change(lambda tx: self.append(tx, body), unless=self._finished)
        else:
            self.claim.append(body, self.number, unless=self._finished)

    def transact(self, work: Callable[[Transition], T]) -> T | None:
        """Runs `work` unless a pause, an abort or a late result came first. Raises `Stop` if the run is released."""
        self.await_verdicts()
        result = self.claim.change(work, unless=lambda: self.interrupted or self._finished())
        self.stop_unless_held()
        return result

    def append(self, tx: Transition, body: payloads.Payload) -> None:
        if isinstance(body, payloads.Attempted) and _uses_shared_memory(body):
            body = shared_memory.commit(self, tx, body)
        tx.append(body, actor=self.claim.actor, step=self.number or None)

    def park(self, tx: Transition, on: WaitsOn, until: datetime | None = None) -> None:
        self.append(tx, payloads.Waiting(on=on, name=self._name, until=stamp(until) if until else None))

    def open_gate(self, tx: Transition, kind: GateKind, name: str, **content: Any) -> None:
        """Opens a gate, makes the run wait on it and releases the run, all in this transaction."""
        opened = self.gate_payload(tx, kind, name, **content)
        runs_app().gatekeeper.open(tx, opened, step=self.number or None, actor=self.claim.actor)
        self.append(tx, payloads.Waiting(on=WaitsOn.GATE, name=name, gate=opened.gate))

    def gate_payload(
        self, tx: Transition, kind: GateKind, name: str, *, number: int = 0, **content: Any
    ) -> payloads.GateOpened:
        """Returns the entry of a gate about the current call, or about the step `number`."""
        gate, number = self.derive("gate", tx.head).replace("-", "")[:16], number or self.number
        shared = self.recall.shared_before(number)
        memory = [*(shared_memory.cited(shared) if shared else ()), *self.recall.read_before(number)]
        if kind == GateKind.DRIFT and not Run.objects.filter(id=content["context"]["run"], root=tx.run.root).exists():
            # The fact is from an earlier run of the chain, which cannot be rewound.
            content["context"]["verdicts"] = [str(Verdict.APPROVE), str(Verdict.SKIP)]
        return payloads.GateOpened(gate=gate, type=kind, name=name, memory=memory, labels=tx.life.labels, **content)

    def await_children(self, tx: Transition, pending: Sequence[str]) -> None:
        """Makes the run wait until the last of these children has ended."""
        Run.objects.filter(parent=tx.run, awaited=True).update(awaited=False)
        for ids in backend.chunks(pending):
            Run.objects.filter(id__in=ids).update(awaited=True)
        self.park(tx, WaitsOn.CHILDREN)

    def hold(self, kind: GateKind, name: str, **content: Any) -> None:
        """Does `open_gate` in a transaction of its own."""
        self.transact(lambda tx: self.open_gate(tx, kind, name, **content))

    def waits_for_retry(self, step: Step) -> bool:
        """Makes the run wait if the step's next attempt is not due yet, and returns whether it did."""
        if not step.until or step.until <= clock.now():
            return False
        self.transact(lambda tx: self.park(tx, step.retry_wait, step.until))
        return True

    def await_slot(self, rate: Rate, until: datetime) -> None:
        """Waits until a rate limit may have a slot. Raises `Stop` unless that is soon."""
        if rates.is_near(self, until):
            rates.sleep(self, until)
        else:
            waiting = self.waiting_for_slot(rate, until)
            self.transact(lambda tx: self.append(tx, waiting))

    def waiting_for_slot(self, rate: Rate, until: datetime) -> payloads.Waiting:
        return payloads.Waiting(on=WaitsOn.RATE_LIMIT, name=self._name, until=stamp(until), rate=rate.text)

    def end(self, outcome: payloads.Completed | payloads.Failed) -> NoReturn:
        while True:
            self.release_if_due(may_yield=False)
            error = outcome.error if isinstance(outcome, payloads.Failed) else None
            if error and error["type"] in OF_OTHER_CODE and self.host.hands_back(self.history.run, error):
                self.release(payloads.CANNOT_REPLAY)
            self.await_verdicts()
            if not self.history.has_unverified:  # it has if the replay failed before it reached such a step
                self.settle_writes()
            if isinstance(outcome, payloads.Completed) and outcome.continued_as:
                self.claim.change(partial(self._continue, outcome), unless=lambda: self.interrupted)
            elif isinstance(outcome, payloads.Completed) and not (self.history.started.origin or self.history.overrun):
                self.claim.append(outcome, unless=lambda: self.interrupted)
            else:
                self.claim.change(
                    lambda tx: abort.end(tx, outcome, actor=self.claim.actor), unless=lambda: self.interrupted
                )
            self.stop_unless_held()

    def _continue(self, outcome: payloads.Completed, tx: Transition) -> None:
        """Ends the run and starts the next, once its children have ended, so that no part of the chain is left out."""
        if working := [child for child in self.spawned if child not in self.history.children]:
            self._name = "continue_as_new"
            self.await_children(tx, working)
            return
        abort.end(tx, outcome, actor=self.claim.actor)
        guards = self.guards.for_next_run()
        continuation.start_next(tx, self.history, outcome.continued_as, self.next_input, guards, actor=self.claim.actor)

    # Stopping

    @property
    def interrupted(self) -> bool:
        return bool(self.history.life.pause or self.history.life.abort)

    def release_if_due(self, *, may_yield: bool = True) -> None:
        """Releases the run, before new work starts, for a pause, an abort, a shutdown or the end of a time slice."""
        self.claim.confirm()
        if why := self.reason_to_release(may_yield=may_yield):
            self.release(why)

    def reason_to_release(self, *, may_yield: bool) -> str:
        if self.interrupted:
            return "abort" if self.history.life.abort else "pause"
        if may_yield and self.host.stopping:
            return "shutdown"
        return "time slice" if may_yield and self._slice_is_over() and self.host.has_backlog(self.claim.token) else ""

    def release(self, why: str) -> NoReturn:
        if why != "abort" and self.speculation.has_begun:  # or the next worker would call `verify` again
            self.await_verdicts()
        self.claim.change(lambda tx: tx.append(payloads.Released(why=why), actor=self.claim.actor))
        raise Stop

    def stop_unless_held(self) -> None:
        if not self.claim.held:
            raise Stop

    def crash_point(self, point: Point) -> None:
        if self.host.crashes_at(point):
            raise Crash

    def _finished(self) -> bool:
        step = self.step
        return step is not None and step.end is not None

    def _slice_is_over(self) -> bool:
        now = time.monotonic()
        over = self._slice is not None and now > self._slice_ends
        if self._slice is None:  # the replay has just ended, and must stay a small part of the run's cost
            self._slice = max(tuning().slice_seconds, 10 * (now - self._began))
        if over or not self._slice_ends:
            self._slice_ends = now + self._slice
        return over


def _uses_shared_memory(body: payloads.Payload) -> bool:
    return isinstance(body, payloads.Attempted) and bool(body.shared_reads or body.shared_writes)
