"""Frees a worker of the runs that it should no longer work on, and names the step that blocks its event loop."""

import asyncio
import logging
import threading
import time
from collections.abc import Callable
from datetime import timedelta

from holdshort.runs.conf import tuning
from holdshort.runs.db import statements
from holdshort.runs.db.clock import clock
from holdshort.runs.engine import user_code
from holdshort.runs.enums import Status
from holdshort.runs.journal.transitions import transition
from holdshort.runs.models import Run
from holdshort.runs.operations import abort
from holdshort.runs.state import payloads
from holdshort.runs.state.entries import stamp
from holdshort.runs.state.lifecycle import Lifecycle
from holdshort.runs.values import Json
from holdshort.runs.workers import heartbeat, rescuer
from holdshort.runs.workers.held_runs import HeldRun

logger = logging.getLogger(__name__)

_STEP_GRACE_SECONDS = 1  # for a plain step that is about to end by itself
_BLOCKED_SECONDS = 1
_SHOWN_SECONDS = 600  # how long the workers page names a step that blocked the loop


class Watchdog:
    """A job that acts on runs that are aborted, lost to another worker, or stalled, while their threads cannot."""

    def __init__(self, worker: str, held: dict[str, HeldRun], has_lease: Callable[[], bool]) -> None:
        self._worker, self._held, self._has_lease = worker, held, has_lease

    def after_outage(self) -> None:
        """Restarts the stall clocks, since no run can make progress while the database cannot be written."""
        for held in self._held.copy().values():
            held.note_progress()

    def __call__(self) -> bool:
        # The claims are listed before the heads are read, so that a new claim is never mistaken for a lost one.
        if claimed := [(held, held.claim) for held in self._held.copy().values() if held.claim]:
            heads = heartbeat.heads_held_by(self._worker)
            if not self._has_lease():
                self.after_outage()
            for held, claim in claimed:
                if held.token not in self._held:
                    continue
                if heads.get(held.run) == claim.history.head:
                    self._watch(held, claim.history.life)
                    continue
                held.head = heads.get(held.run)
                row = statements.get(Run, held.run, only=("lifecycle",))
                self._watch(held, row.life if row else Lifecycle(ended=Status.ABORTED))
        return False

    def _watch(self, held: HeldRun, life: Lifecycle) -> None:
        aborted = bool(life.abort) or life.ended == Status.ABORTED
        if aborted or life.claim != held.token:
            if held.async_run and not held.unwanted_since:
                held.async_run.scheduler.poll()  # it then drops its plain steps by itself
            held.unwanted_since = held.unwanted_since or time.monotonic()
            # The action of a run that goes on elsewhere is not cancelled, because its late result settles the doubt.
            for_action = tuning().abort_grace_seconds if aborted else tuning().stall_seconds
            acting = held.is_acting
            if time.monotonic() - held.unwanted_since > (for_action if acting else _STEP_GRACE_SECONDS):
                if life.claim == held.token:
                    release(held.run, held.token, why="abort")
                self._drop(held, cancel=aborted or not acting)
        elif held.execution and (seconds := held.stalled_for()) > tuning().stall_seconds:
            message = "Run %s has had no progress and no step in flight for %.0f s (HOLDSHORT_STALL_SECONDS)."
            logger.warning(message, held.run, seconds, extra={"run": held.run})
            if life.rescues and (line := held.blocked_at()):
                _fail_blocked(held, line)
            else:
                rescuer.rescue(held.run, held.token)
            self._drop(held, cancel=False)

    def _drop(self, held: HeldRun, *, cancel: bool) -> None:
        if self._held.pop(held.token, None):
            held.leave_behind(cancel=cancel)


def _fail_blocked(held: HeldRun, line: str) -> None:
    """Fails a run whose body has blocked its thread again, since a third try would too."""
    message = f"The workflow's body is blocked, at {line}. Move what may block into a step, and give that a timeout."
    with transition(held.run) as tx:
        if tx.life.claim == held.token:
            failed = payloads.Failed(error=payloads.Error(type="Deadlock", message=message))
            abort.end(tx, failed, actor=f"worker:{tx.life.worker}")


def release(run_id: str, claim: str, *, why: str) -> None:
    """Releases a run without waiting for its thread, unless its claim has changed."""
    with transition(run_id) as tx:
        if tx.life.claim == claim:
            tx.append(payloads.Released(why=why), actor=f"worker:{tx.life.worker}")
            abort.honour_abort(tx)


class LoopMonitor:
    """A job that finds the task that keeps the shared event loop from running any other."""

    def __init__(self, found: Callable[[], None]) -> None:
        self._found = found
        self._answered = threading.Event()
        self._task: asyncio.Task[object] | None = None
        self._since = self._seen = 0.0
        self._latest: tuple[str, float, float] | None = None  # a task's name, and the start and end of its block

    def __call__(self) -> bool:
        if (loop := user_code.started_loop()) is None:
            return False
        task, now = asyncio.current_task(loop), time.monotonic()
        # A long gap between two looks means that the whole process stood still, which is not the task's doing.
        if task is not self._task or self._answered.is_set() or now - self._seen > _BLOCKED_SECONDS:
            self._task, self._since, self._answered = task, now, threading.Event()
            if task:
                loop.call_soon_threadsafe(self._answered.set)
        elif task and now - self._since >= _BLOCKED_SECONDS:
            is_new = not self._latest or self._latest[1] != self._since
            self._latest = (task.get_name(), self._since, now)
            if is_new:
                remedy = "Await its slow call, pass that to asyncio.to_thread, or make the step a plain def."
                logger.warning("%s blocks the event loop that all async steps share. %s", task.get_name(), remedy)
                self._found()
        self._seen = now
        return False

    def report(self) -> Json:
        if self._latest is None or (ago := time.monotonic() - self._latest[2]) > _SHOWN_SECONDS:
            return None
        name, began, ended = self._latest
        return {"task": name, "seconds": round(ended - began), "at": stamp(clock.now() - timedelta(seconds=ago))}
