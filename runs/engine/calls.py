"""One durable call of an async workflow, as the engine's functions for steps, actions and waits see it.

Those functions are the ones that sync workflows use. Each reads its step's state and appends the next entry, so it can
be left where it would wait, and be run again from its start when the wait is over.
"""

import asyncio
import contextvars
from collections.abc import Callable, Coroutine, Sequence
from datetime import datetime
from functools import partial
from types import CoroutineType
from typing import Any, NoReturn, TypeVar

from holdshort.runs.apps import runs_app
from holdshort.runs.db.clock import clock
from holdshort.runs.engine import shared_memory
from holdshort.runs.engine.execution import Execution
from holdshort.runs.engine.jobs import Job
from holdshort.runs.engine.loop import Branch
from holdshort.runs.engine.threads import ThreadPool
from holdshort.runs.engine.user_code import Outcome, Request, is_async
from holdshort.runs.enums import GateKind, GateStatus, StepKind, Verdict, WaitsOn
from holdshort.runs.journal.transitions import Transition
from holdshort.runs.models import EffectState, Run
from holdshort.runs.operations import effects
from holdshort.runs.operations.gatekeeper import withdraw_gates
from holdshort.runs.sdk import context
from holdshort.runs.sdk.definitions import Attemptable
from holdshort.runs.state import payloads
from holdshort.runs.state.entries import stamp
from holdshort.runs.state.history import Edit
from holdshort.runs.values.rates import Rate

T = TypeVar("T")

# How long a call that is answered at once may keep its turn's thread for a `verify`. Then the run is replayed instead.
PATIENCE_SECONDS = 1.0


class Suspended(BaseException):
    """Leaves an engine function that can do no more for now."""


class Call(Execution):
    """Shares its run's claim and history. The call has no step, and `number` is provisional, until its first entry."""

    waits_for_other_runs = False

    def __init__(
        self,
        run: Execution,
        branch: Branch,
        function: Callable[..., Any],
        arguments: Sequence[Any],
        may_work: Callable[[], bool],
    ) -> None:
        vars(self).update(vars(run))
        self.key, self.branch = branch.next_key(), branch
        self.future: asyncio.Future[Any] | None = None  # None if the body gets the result at once, as of `hs.now()`
        # The error for the body to take. On the future it would be in a cycle, and keep the frames that it has passed.
        self.errors: list[Exception] = []
        self.guards = self._guards_at_request = branch.guards.in_force(run.guards)
        self.job: Job | None = None
        self.needs_thread: ThreadPool | None = None  # the pool in which it waits for room
        self.deferred = False  # it waits until all results are verified, and all shared writes are settled
        self._function, self._arguments, self._may_work = function, arguments, may_work
        self._context = contextvars.copy_context()
        # Validators and other users' code that the engine calls must not make durable calls of their own.
        self._context.run(context.place.set, context.StepContext("validation"))
        self._coroutine: Coroutine[Job, Outcome | None, Any] | None = None
        self._answering = False
        self._awaited_child = ""

    # What the scheduler calls

    def resume(self, outcome: Outcome | None = None) -> None:
        """Does the call's work until it has an outcome, must wait, or has a `job` to start."""
        self.renumber()
        self._coroutine, self.job = self._coroutine or self._run(), None
        self.needs_thread, self.deferred = None, False
        try:
            self.job = self._context.run(self._coroutine.send, outcome)
        except Suspended:
            pass
        finally:
            if self.job is None:
                self._coroutine = self.doing = None

    def result(self) -> Any:
        """Returns or raises the call's outcome. Guards change only here, and so in the same order on every replay."""
        self.renumber()
        self._answering, self.guards = True, self._guards_at_request.copy()
        try:
            self._context.run(self._run().send, None)
        except StopIteration as finished:
            return finished.value
        finally:
            self._answering, self.branch.last_step = False, self.number
            self.branch.guards.update(self._guards_at_request, self.guards)
        raise AssertionError("A call that is answered starts no job.")

    def drop_job(self) -> None:
        """Cancels a job that has no side effect, and forgets the work that was waiting for it, but not its cost."""
        assert self.job is not None
        assert self._coroutine is not None
        self.job.cancel()
        self._context.run(self._coroutine.close)
        cost = self.job.request.step_context.report.get("cost")
        self.job = self._coroutine = self.doing = None
        if cost and self.claim.held:
            self.claim.append(payloads.CostReported(name=self._name, report={"cost": cost}))

    def renumber(self) -> None:
        step = self.history.calls.get(self.key)
        self.number = step.number if step else len(self.history.steps) + 1

    @property
    def finished(self) -> bool:
        step = self.history.calls.get(self.key)
        return step is not None and step.finished

    @property
    def withdrawn(self) -> bool:
        """Whether the body has cancelled the call, and no side effect of it is under way or in doubt."""
        if not (self.future and self.future.cancelled()):
            return False
        step, undo = self.history.calls.get(self.key), self.history.undo
        return not (step and (step.calling or step.doubt or (undo and undo.step == step.number)))

    def record_cancellation(self) -> None:
        self.renumber()
        if self.slot_wait or any(isinstance(each, Attemptable) and each.rate for each in self._arguments):
            self.rates.leave(self)
        if (step := self.step) is None:
            return

        def work(tx: Transition) -> None:
            withdraw_gates(tx, "The workflow cancelled this call.", step=step.number)
            doubts = [gate for gate in step.gates if gate.opened.type == GateKind.IN_DOUBT]
            if step.effect and doubts and doubts[-1].verdict == Verdict.APPROVE:  # "it did not happen"
                effects.update(step.effect, state=EffectState.NOT_DONE)
            if step.effect:
                effects.detach(tx.run, step.number)
            self.append(tx, payloads.StepCancelled(name=step.name))

        self.claim.change(work, unless=lambda: step.finished)

    def waiting(self) -> payloads.Waiting | None:
        """Returns what the call waits for, going by the history alone, or None if it can go on."""
        history, step = self.history, self.history.calls.get(self.key)
        undo = history.undo if (step.kind if step else self._kind) == StepKind.UNDO else None
        gate = (undo and undo.gate) or (step.gate if step else history.overrun)
        if gate and gate.status == GateStatus.OPEN and self.future:
            return payloads.Waiting(on=WaitsOn.GATE, name=gate.opened.name, gate=gate.opened.gate)
        if undo and not (step and step.number == undo.step):
            return payloads.Waiting(on=WaitsOn.TURN, name="undo")  # for another branch's `hs.undo`
        if self.slot_wait and self.slot_wait[1] > clock.now():
            return self.waiting_for_slot(*self.slot_wait)
        if step is None or step.finished or (step.until and step.until <= clock.now()):
            return None
        until = stamp(step.until) if step.until else None
        if step.kind == StepKind.EVENT:
            arrived = history.unconsumed.get(step.name)
            return None if arrived else payloads.Waiting(on=WaitsOn.EVENT, name=step.name, until=until)
        if self._awaited_child and self._awaited_child not in history.children:
            return payloads.Waiting(on=WaitsOn.CHILDREN, name=step.name)
        on = WaitsOn.SLEEP if step.kind == StepKind.SLEEP else step.retry_wait
        return payloads.Waiting(on=on, name=step.name, until=until) if until else None

    def ready_since(self, now: datetime) -> datetime:
        """Returns when the call's wait ended. So an answer that came before a time-out wins, even after a long stop."""
        step = self.history.calls.get(self.key)
        if step is None or step.kind == StepKind.ACTION:  # an action has yet to run, which any due time-out prevents
            return now
        events = self.history.unconsumed.get(step.name) if step.kind == StepKind.EVENT else None
        times = (step.gate.settled_at if step.gate else None, events[0].at if events else None, step.until)
        return min(filter(None, times), default=now)

    async def _run(self) -> Any:
        result = self._function(self, *self._arguments)
        return await result if type(result) is CoroutineType else result

    # What the engine's functions call

    def begin(self, kind: StepKind, name: str) -> None:
        self.match(kind, name)

    @property
    def edit(self) -> Edit | None:
        edits = self.history.edits.values()
        return next((edit for edit in edits if (edit.call, edit.name) == (self.key, self._name)), None)

    def unfinished(self) -> bool:
        if super().unfinished():
            return True
        if not self._answering:
            raise Suspended  # the scheduler hands results to the body in the journal's order
        return False

    def release_if_due(self, *, may_yield: bool = True) -> None:
        """Leaves the engine's function if no new work may start. The scheduler releases the run, once all have."""
        if self.interrupted or self.withdrawn or self.waiting() or (self.future and not self._may_work()):
            raise Suspended
        self.claim.confirm()

    def before_new_step(self) -> None:
        if self.future:
            super().before_new_step()
        elif self._kind == StepKind.SPAWN or self._name.startswith("shared."):
            # A read, a write or a child must come after the earlier writes. The call is answered at once and cannot
            # wait at a gate, so it stops the body, and a replay makes it again.
            while self.history.shared.pending:
                if self.transact(partial(shared_memory.settle, self)) or self.interrupted:
                    raise Suspended

    def settle_writes(self) -> None:
        """Leaves pending writes to the scheduler, and waits for them."""
        if self.history.shared.pending:
            self._defer()

    def check_verdicts(self) -> None:
        """Does nothing: the scheduler collects verdicts."""

    def await_verdicts(self) -> None:
        # A time-out must work during a `verify`, and so must a wait that began earlier and may be racing with it.
        began = self._kind in (StepKind.EVENT, StepKind.GATHER) and self.step is not None
        if not self.speculation.is_pending or self._kind == StepKind.SLEEP or began:
            return
        if self.future:
            self.speculation.is_awaited = True
            self._defer()
        self.speculation.wait(self, PATIENCE_SECONDS)
        if self.speculation.is_pending:
            raise Suspended

    def _defer(self) -> NoReturn:
        self.deferred = True
        raise Suspended

    def transact(self, work: Callable[[Transition], T]) -> T | None:
        if self.withdrawn or (self.future and not self._may_work()):
            raise Suspended
        return super().transact(work)

    async def call(self, request: Request) -> Outcome:
        pool = self.host.action_threads if request.late else self.host.step_threads
        return await Job(request, pool, self.history.run)

    def require_thread(self, function: Callable[..., Any]) -> None:
        if not (is_async(function) or self.host.action_threads.has_room()):
            self.needs_thread = self.host.action_threads
            raise Suspended

    def require_step_thread(self, function: Callable[..., Any], *, rated: bool = False) -> None:
        if not (self.host.step_threads.has_room() or is_async(function)) and (rated or self.budget.limits()):
            self.needs_thread = self.host.step_threads
            raise Suspended

    def step_context(self, labels: tuple[str, ...] = (), key: str | None = None) -> context.StepContext:
        call = super().step_context(labels, key)
        # Other branches write while this step runs. It sees memory as of its first entry, or else as of now.
        call.recall = self.recall.as_of(self.step.first_seq if self.step else self.history.head)
        call.key = lambda: key or self.step_key(self.key)
        return call

    def record(self, body: payloads.Payload) -> None:
        super().record(self._keyed(body))

    def append(self, tx: Transition, body: payloads.Payload) -> None:
        super().append(tx, self._keyed(body))

    def park(self, tx: Transition, on: WaitsOn, until: datetime | None = None) -> None:
        """Does nothing: the run waits only when all its calls do."""

    def await_slot(self, rate: Rate, until: datetime) -> None:
        self.slot_wait = rate, until

    def open_gate(self, tx: Transition, kind: GateKind, name: str, **content: Any) -> None:
        opened = self.gate_payload(tx, kind, name, call=self.key, **content)
        runs_app().gatekeeper.open(tx, opened, step=self.number, actor=self.claim.actor)

    def await_children(self, tx: Transition, pending: Sequence[str]) -> None:
        """Awaits only one of the children at a time, since each of several gathers must be woken by its own."""
        self._awaited_child = pending[-1]
        Run.objects.filter(id=self._awaited_child).update(awaited=True)

    def _keyed(self, body: payloads.Payload) -> payloads.Payload:
        if self.step is None and isinstance(body, payloads.OPENING):
            body.call = self.key
        return body
