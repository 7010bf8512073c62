"""Runs an async workflow in turns, between which it holds no thread.

A turn records the jobs that have finished, hands each result to the body, and starts the calls that the body makes.
Results are handed over one at a time, in the journal's order, and the body runs until it is idle after each. A replay
does just the same, so every race in the body has the same winner each time.
"""

import contextvars
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import datetime
from functools import partial
from typing import NoReturn

from holdshort.runs.apps import runs_app
from holdshort.runs.db import backend
from holdshort.runs.db.clock import clock
from holdshort.runs.engine import body as bodies
from holdshort.runs.engine import rates, shared_memory
from holdshort.runs.engine.async_body import AsyncContext
from holdshort.runs.engine.calls import Call
from holdshort.runs.engine.claim import Crash, Stop
from holdshort.runs.engine.errors import FatalRunError
from holdshort.runs.engine.execution import Execution, LiveCall
from holdshort.runs.engine.jobs import Job
from holdshort.runs.engine.user_code import Outcome
from holdshort.runs.enums import StepStatus, WaitsOn
from holdshort.runs.operations import scopes
from holdshort.runs.sdk import context
from holdshort.runs.sdk.outcomes import UsageError
from holdshort.runs.state import payloads
from holdshort.runs.state.steps import Step

POLL_SECONDS = 0.1  # how often to look for decisions and due timers while other branches are at work


class Scheduler:
    """Whoever runs it calls `turn` after each `on_work`, and after `poll` when that is due, until it is `done`."""

    def __init__(self, execution: Execution) -> None:
        self.execution, self.history, self.claim = execution, execution.history, execution.claim
        self.on_work: Callable[[], None] = _nothing  # called on other threads
        self.wake_at: datetime | None = None  # when the first blocked call is due
        self.done = False
        self._body = AsyncContext(execution, lambda: not self._halted and not self._verifying)
        self._context, self._exits = contextvars.copy_context(), ExitStack()
        self._ready = self._body.new
        self._blocked: dict[str, Call] = {}
        self._threadless: dict[str, Call] = {}  # approved actions, and steps under a limit, that wait for a thread
        self._deferred: dict[str, Call] = {}  # see `Call.deferred`
        self._withdrawn: list[Call] = []  # cancelled, perhaps because of a result that is still unverified
        self._speculation = execution.speculation
        self._speculation.on_outcome, self._speculation.asked_before = lambda: self.on_work(), self._asked_before
        self._jobs: dict[Job, Call] = {}
        self._finished_jobs: deque[tuple[Job, Outcome]] = deque()
        self._caught_up = self.claim.caught_up
        self._release = ""  # why the run is to be released once its jobs have ended
        self._name = ""
        self._stale = self._crashed = self._verifying = self._verified = False

    @property
    def must_stop(self) -> bool:
        """Whether the worker is stopping, and no turn has acted on that yet."""
        return self.execution.host.stopping and not self._halted

    @property
    def is_waiting(self) -> bool:
        """Whether a call or a write waits for something other than its job. Any thread may ask."""
        return bool(self._blocked or self._threadless or self._deferred or self.history.shared.pending)

    @property
    def startable(self) -> Call | None:
        """The first call that waits for a thread, and could now have one. Any thread may ask."""
        host = self.execution.host
        if self._halted or not self._threadless:
            return None
        free = [pool for pool in (host.action_threads, host.step_threads) if pool.has_room()]
        if not free:  # as on most turns while many calls wait, so they are not looked through
            return None
        return next((call for call in [*self._threadless.values()] if call.needs_thread in free), None)

    @property
    def thread(self) -> int:
        """The thread of its latest turn."""
        return self._body.thread

    @property
    def doing(self) -> list[LiveCall]:
        return [*(doing for call in [*self._jobs.values()] if (doing := call.doing)), *self.execution.verifying]

    @property
    def is_acting(self) -> bool:
        return any(job.has_effect for job in [*self._jobs])

    @property
    def progress(self) -> tuple[int, int] | None:
        """A value that changes as the run appends or replays entries, or None while a job is in flight."""
        idle = not (self._threadless or self._speculation.running) and all(job.answered for job in [*self._jobs])
        return (self.history.head, self._body.delivered) if idle else None

    def poll(self) -> None:
        """Has the next turn read the entries that others have appended, and check its timers. Any thread may ask."""
        self._stale = True
        self.on_work()

    def cancel_jobs(self) -> None:
        """Cancels even actions, whose effects are then in doubt. Any thread may ask, once the claim is gone."""
        for job in [*self._jobs]:
            job.cancel()
        self.poll()

    def turn(self) -> None:
        """Does all that can be done without waiting for a job."""
        try:
            self._context.run(self._turn)
        except Stop:
            self._close()
            self.execution.host.histories.keep(self.history)
        except BaseException:
            self._close()
            raise

    def run(self) -> None:
        """Takes every turn on this thread."""
        work = threading.Event()
        self.on_work = work.set
        while not self.done:
            work.clear()
            self.turn()
            if not self.done and not work.wait(POLL_SECONDS):
                self.poll()

    def replay(self) -> payloads.Completed | payloads.Failed | None:
        """Replays the record, starts no work, and returns how the run would end if that is known."""

        def play() -> payloads.Completed | payloads.Failed | None:
            self._start()
            while not self._halted and self._deliver():
                pass
            self._verify()
            body = self._body
            return body.outcome() if body.fatal or (body.root and body.root.done() and not body.stopped) else None

        try:
            return self._context.run(play)
        finally:
            self._close()

    # A turn

    @property
    def _halted(self) -> bool:
        return self._body.stopped or bool(self._release) or self._crashed

    def _turn(self) -> None:
        if not self._name:
            self._exits.enter_context(runs_app().tracing.execution(self.history))
            self._start()
        self._body.thread = threading.get_ident()
        if self._stale:
            self._stale = False
            backend.retry_until_available(self.claim.catch_up)
        while True:
            while self._finished_jobs:
                job, outcome = self._finished_jobs.popleft()
                if (call := self._jobs.pop(job, None)) and not self._crashed:
                    self._advance(call, outcome)
            if self._speculation.is_pending and self.claim.held and not self._crashed:
                with self._failing_the_run():
                    self._speculation.collect(self.execution)
            if self._release == "pause" and not self.execution.interrupted:  # resumed before its jobs had ended
                self._release = ""
            if not self._halted:
                self._release = self._reason_to_release()
            if not self._halted and (self._deliver() or self._verify() or self._start_next()):
                continue
            if self._halted:
                self.wake_at = None
                self._wind_down()
            if self._jobs or (self._threadless and not self._halted) or self._awaits_verdicts():
                return
            if self._slot_is_near():
                return
            self._conclude()

    def _start(self) -> None:
        body, self._name = self._body, self.history.started.workflow
        context.place.set(body)
        context.executing.add(body)
        context.watch()
        with self._failing_the_run():
            target, arguments = bodies.WorkflowContext.durably(body, bodies.prepare)
            if self.history.steps and not self.history.steps[0].call:
                self.execution.mismatch("the record is of a plain def, but the workflow is now an async def", 1)
            body.file = getattr(getattr(target.function, "__code__", None), "co_filename", "")
            body.loop.root.guards.adopt(self.execution.guards)
            body.start(target, arguments)

    def _reason_to_release(self) -> str:
        if not self.claim.held:
            return "lost"
        if self.execution.host.stopping:
            return "shutdown"
        if self._speculation.has_complaint:
            return "rejected"
        # A time slice ends only between steps, so that it never makes one branch wait for another.
        at_work = bool(self._jobs) or self._speculation.has_begun
        return self.execution.reason_to_release(may_yield=self._verified and not at_work)

    def _awaits_verdicts(self) -> bool:
        """Returns whether the run must stay claimed for a `verify`, which is started if it has not been."""
        if not self._speculation.is_pending or self._crashed or not self.claim.held or self.history.life.abort:
            return False
        if self._verified or self._body.fatal:
            self._speculation.start(self.execution)
        return self._speculation.has_begun and not self._speculation.is_settled(self.history)

    def _slot_is_near(self) -> bool:
        """Returns whether a rate limit lets a call begin so soon that the run should not park."""
        if self._halted or not (self.wake_at and rates.is_near(self.execution, self.wake_at)):
            return False
        return any(call.slot_wait and call.slot_wait[1] == self.wake_at for call in self._blocked.values())

    def _asked_before(self, step: Step, other: Step) -> bool:
        """Returns whether the body made the call of one step before it got the other's outcome."""
        outcomes, had = self.history.outcomes, self._body.requested.get(step.call)
        return had is not None and (had == 0 or (outcomes[had - 1].end or ("", 0))[1] < (other.end or ("", 0))[1])

    def _deliver(self) -> bool:
        """Hands the next recorded result to the body, and returns whether there was one."""
        if self._body.delivered == len(self.history.outcomes):
            return False
        step, body = self.history.outcomes[self._body.delivered], self._body
        self._body.delivered += 1
        with self._failing_the_run():
            if step.call not in body.requested:
                self._mismatch(step)
            self._blocked.pop(step.call, None)
            if (call := body.calls.pop(step.call, None)) and call.future and not call.future.cancelled():
                if step.status == StepStatus.CANCELLED:
                    self.execution.mismatch(f"the record cancels {step.name!r}, but the code awaits it", step.number)
                try:
                    call.future.set_result(call.result())
                except (*bodies.FROM_THE_RECORD, UsageError) as error:
                    call.errors.append(error)
                    call.future.set_result(None)
                assert step.ended_at is not None
                body.loop.now = max(body.loop.now, step.ended_at.timestamp())
                body.run()
        return True

    def _verify(self) -> bool:
        """Once the replay has ended, checks that the unfinished calls on record are those that the code makes."""
        if self._verified or self._halted:
            return False
        self._verified = self._verifying = True
        with self._failing_the_run():
            if unrequested := [self.history.calls[key] for key in self._body.unrequested]:
                self._mismatch(min(unrequested, key=lambda step: step.number))
            for call in self._body.calls.values():
                if call.key in self.history.calls:
                    call.resume()
        self._verifying = False
        self._ready_in_order([self._ready.popleft() for _ in range(len(self._ready))])
        return True

    def _start_next(self) -> bool:
        """Records one cancellation, settles one write, or advances one call. Returns whether there was any."""
        self._speculation.start(self.execution)
        if self._body.cancelled:
            call = self._body.cancelled.popleft()
            self._blocked.pop(call.key, None), self._threadless.pop(call.key, None), self._deferred.pop(call.key, None)
            if call.job and call.withdrawn and not call.job.has_effect:
                del self._jobs[call.job]
                call.drop_job()
            self._advance(call)
            return True
        if not self._speculation.is_pending:
            if self._withdrawn:
                self._advance(self._withdrawn.pop(0))
                return True
            self._speculation.is_awaited, write = False, self.history.shared.next_write
            if write and not write.open_gate:
                with self._failing_the_run():
                    self.execution.transact(partial(shared_memory.settle, self.execution))
                return True
            if self._deferred and not write:
                deferred, self._deferred = self._deferred, {}
                self._ready_in_order([*deferred.values(), *(self._ready.popleft() for _ in range(len(self._ready)))])
        if self._caught_up != self.claim.caught_up or (self.wake_at and self.wake_at <= clock.now()):
            self._unblock()
        if startable := self.startable:
            self._advance(self._threadless.pop(startable.key))
            return True
        if self._ready:
            self._advance(self._ready.popleft())
            return True
        return False

    def _advance(self, call: Call, outcome: Outcome | None = None) -> None:
        if outcome is None and (call.job or call.finished or call.key not in self._body.calls):
            return
        with self._failing_the_run():
            if outcome or not call.withdrawn:
                call.resume(outcome)
            if job := call.job:
                self._jobs[job] = call
                job.start(partial(self._job_finished, job))
            elif call.withdrawn and not call.finished and self._speculation.is_pending:
                self._withdrawn.append(call)  # so its gate stays open, and its timer keeps its time, after a complaint
            elif call.withdrawn and not call.finished:
                call.record_cancellation()
                self._body.calls.pop(call.key, None)
            elif call.needs_thread:
                self._threadless[call.key] = call
            elif call.deferred:
                self._deferred[call.key] = call
            elif not call.finished:
                self._block(call)

    def _job_finished(self, job: Job, outcome: Outcome) -> None:
        self._finished_jobs.append((job, outcome))
        self.on_work()

    def _block(self, call: Call) -> None:
        if (wait := call.waiting()) is None:
            self._ready.append(call)
            return
        self._blocked[call.key] = call
        if wait.until:
            until = datetime.fromisoformat(wait.until)
            self.wake_at = min(self.wake_at or until, until)

    def _unblock(self) -> None:
        blocked, self._blocked, self.wake_at = self._blocked, {}, None
        self._caught_up, waiting = self.claim.caught_up, [self._ready.popleft() for _ in range(len(self._ready))]
        for call in blocked.values():
            self._block(call)
        self._ready_in_order([*(self._ready.popleft() for _ in range(len(self._ready))), *waiting])

    def _ready_in_order(self, calls: list[Call]) -> None:
        now = clock.now()
        self._ready.extend(sorted(calls, key=lambda call: min(call.ready_since(now), now)))

    # Stopping

    def _wind_down(self) -> None:
        """Starts no more jobs, and drops those whose result is no longer wanted. An action's always is."""
        waited_for = self._release in ("pause", "shutdown", "rejected", "")
        waited_for = waited_for and not self._body.fatal and not self.history.life.abort
        for job, call in [*self._jobs.items()]:
            unbegun = job.hold_back()
            if not (job.has_effect or self._crashed) and (unbegun or not waited_for or not self.claim.held):
                del self._jobs[job]
                call.drop_job()
                self._ready.append(call)

    def _conclude(self) -> None:
        """Ends, releases or parks the run, and raises `Stop`. Returns if there turns out to be more to do."""
        body, execution = self._body, self.execution
        if self._crashed or not self.claim.held:
            raise Stop
        if self._speculation.has_complaint and not self.history.life.abort:
            self._speculation.rewind(execution)
        if body.fatal:
            execution.end(self._body.outcome())
        if self._halted:
            if not (why := execution.reason_to_release(may_yield=False) or self._release):
                execution.settle_writes()  # a call that is answered at once may have stopped the body for these
            execution.release(why or "replay")
        self._unblock()
        if self._ready:
            return
        if self._blocked or self.history.shared.pending:
            self._park()
            return
        if body.loop.tasks:
            remedy = (
                "No step, gate or timer is pending, so nothing can wake it. Set what it awaits, or add a time-out. "
                "Runs cannot share a lock, a semaphore or a queue: make it in the workflow."
            )
            message = f"The workflow's body awaits something that can never finish, at {body.waiting_lines()}. {remedy}"
            body.fatal = FatalRunError("Deadlock", message).error
        execution.end(self._body.outcome())

    def _park(self) -> None:
        for call in self._blocked.values():
            call.renumber()
        waits = [(wait, call.number) for call in self._blocked.values() if (wait := call.waiting())]
        if len(waits) < len(self._blocked):
            return
        if write := self.history.shared.next_write:
            if not write.open_gate:
                return
            at_gate = payloads.Waiting(on=WaitsOn.GATE, name=scopes.WRITE, gate=write.open_gate.opened.gate)
            waits.append((at_gate, write.step.number))
        # The run is shown as waiting for a gate if it has one, and otherwise for whatever is due first.
        wait, number = min(waits, key=lambda pair: (pair[0].on != WaitsOn.GATE, pair[0].until or "~"))
        wait.until, wait.more = min(filter(None, (each.until for each, _ in waits)), default=None), len(waits) - 1
        if self.claim.offer(wait, number):  # it fails if anything has happened since the waits were read
            raise Stop

    def _close(self) -> None:
        """Unwinds the body's tasks, as `Stop` does for a plain function. Their durable calls raise `Stop`."""
        body = self._body
        body.stopped = True
        for job in self._jobs:
            job.hold_back()
        body.thread = threading.get_ident()
        with suppress(BaseException):
            self._context.run(body.loop.unwind)
        context.executing.discard(body)
        self._speculation.close()
        self._context.run(self._exits.close)
        # Cycles would leave the whole run to the garbage collector, which stops a busy worker for a third of a second.
        self._context.run(context.place.set, None)
        self.on_work, self.done = _nothing, True
        body.close()

    @contextmanager
    def _failing_the_run(self) -> Iterator[None]:
        """Halts the run if the block raises. The body must not catch an error that a replay would not raise."""
        try:
            yield
        except Crash:
            self._crashed = True
        except Stop:
            self._body.stopped = True
        except UsageError as error:
            self._fail(FatalRunError("UsageError", str(error)))
        except Exception as error:
            self._fail(error)

    def _fail(self, error: Exception) -> None:
        self._body.stopped, self._body.fatal = True, self._body.fatal or self._body.explain(error)

    def _mismatch(self, step: Step) -> NoReturn:
        self.execution.mismatch(
            f"the record has the {step.kind} {step.name!r}, but the code does not call it there", step.number
        )


def _nothing() -> None:
    pass
