"""A worker process: its threads' claims, its heartbeat, and its shutdown."""

import logging
import os
import secrets
import socket
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from functools import partial
from typing import Any

from django.db.models import QuerySet

from holdshort.runs.apps import runs_app
from holdshort.runs.conf import tuning
from holdshort.runs.db import backend, pool
from holdshort.runs.engine import dequeue, threads
from holdshort.runs.engine.execution import Execution, LiveCall
from holdshort.runs.engine.host import Host
from holdshort.runs.engine.runner import execute, is_async
from holdshort.runs.engine.scheduler import Scheduler
from holdshort.runs.errors import NotFound
from holdshort.runs.models import Run, WorkerProcess
from holdshort.runs.operations import continuation
from holdshort.runs.sdk.definitions import Workflow
from holdshort.runs.state import payloads
from holdshort.runs.state.entries import stamp
from holdshort.runs.values import Json
from holdshort.runs.workers import heartbeat, isolation, live_output, rescuer, sweeper, tasks, watchdog
from holdshort.runs.workers.async_runs import AsyncRun, AsyncRuns
from holdshort.runs.workers.held_runs import HeldRun
from holdshort.runs.workers.replays import HandedBack

logger = logging.getLogger(__name__)

_REPORTED = 20  # the most items in any list of a heartbeat
_YIELD_SECONDS = 1


class Worker(Host):
    def __init__(
        self,
        workflows: Mapping[str, Workflow[..., Any]],
        *,
        concurrency: int,
        isolate: Sequence[str],
        only_tree: str | None = None,
        max_async_runs: int | None = None,
    ) -> None:
        """`isolate` is the command that runs one run alone. With `only_tree`, only that tree's runs are taken."""
        super().__init__(
            f"{socket.gethostname().partition('.')[0][:40]}-{os.getpid()}-{secrets.token_hex(2)}", workflows
        )
        self.concurrency, self.max_async_runs = concurrency, max_async_runs or tuning().max_async_runs
        self.needs_restart = threading.Event()  # set when too many of its threads are stuck
        self._isolate, self._only_tree = isolate, only_tree
        self._slots = threading.BoundedSemaphore(concurrency)
        self.run_threads = threads.ThreadPool("run", concurrency)  # for Celery's tasks and the poller's alike
        self._held: dict[str, HeldRun] = {}  # by token
        self._reserving = threading.Lock()
        self._async = AsyncRuns(self.id, self._async_runs)
        self.step_threads.size = self.action_threads.size = concurrency
        self._retry_after: dict[str, float] = {}  # runs that it leaves alone for a while, and until when
        self._handed_back = HandedBack(self.id)
        self._lease_ends = 0.0  # by the monotonic clock
        self._heartbeat = sweeper.Loop("heartbeat", [self._beat], interval=tuning().lease_seconds / 5)
        self._heartbeat_connection = pool.ReservedConnection(timeout=max(tuning().lease_seconds / 3, 1))
        # These have their own threads, because they may wait for a lock, and the heartbeat never must.
        self._rescuer = sweeper.Loop("own-rescuer", [self._rescue_dropped], interval=tuning().lease_seconds / 2)
        self._watchdog = watchdog.Watchdog(self.id, self._held, self.has_lease)
        self._loop_monitor = watchdog.LoopMonitor(found=self._heartbeat.nudge)
        publisher = live_output.Publisher(self.id, lambda: {held.run for held in self._held.copy().values()})
        self._loops = [
            sweeper.Loop("output", [publisher], interval=live_output.INTERVAL_SECONDS),
            self._async.loop,
            sweeper.Loop("watchdog", [self._watchdog], interval=0.5, on_outage=self._watchdog.after_outage),
            sweeper.Loop("monitor", [self._loop_monitor, self._count_stuck_threads]),
            self._rescuer,
            self._heartbeat,
        ]

    def start(self) -> None:
        self._lock = heartbeat.hold_lock(self.id)
        self._started_at = backend.now()
        self._beat()
        for loop in self._loops:
            loop.start()
        tasks.app.advance_run = self.advance

    @property
    def busy(self) -> int:
        """How many of its threads have a run. An async run leaves its thread after its first turn."""
        return len(self._held) - len(self._async_runs())

    def has_lease(self) -> bool:
        return time.monotonic() < self._lease_ends

    def reserve(self, token: str, route: str, kind: str) -> bool:
        held = self._held[token]
        if kind != "workflow" or not self.workflows[route].is_async or held.has_async_slot:
            return True
        with self._reserving:
            held.has_async_slot = self._has_room(route)
        return held.has_async_slot

    def _has_room(self, workflow: str) -> bool:
        if not self.workflows[workflow].is_async or len(self._held) < self.max_async_runs:
            return True
        return sum(held.has_async_slot for held in self._held.copy().values()) < self.max_async_runs

    def may_claim(self, run_id: str, *, registered: bool) -> bool:
        # After a failover, the database may lack heartbeats that this worker saw succeed.
        if not (registered and self.has_lease()):
            self._lease_ends = 0
            self._heartbeat.nudge()
            return False
        if self._retry_after.get(run_id, 0) > time.monotonic():
            return False
        if self._handed_back.waits_for_others(run_id):
            self._retry_after[run_id] = time.monotonic() + tuning().lease_seconds / 2
            return False
        return True

    def hands_back(self, run_id: str, error: payloads.Error) -> bool:
        return backend.retry_until_available(partial(self._handed_back.add, run_id, error))

    def advance(self, run_id: str) -> None:
        """Claims the run, replays it, and runs new steps until it ends or must wait."""
        self._slots.acquire()
        held = HeldRun(run_id, self._slots)
        self._held[held.token] = held
        try:
            held.claim = None if self.stopping else dequeue.take(run_id, self, held.token)
            self._execute(held)
        except BaseException:
            logger.exception("Run %s was dropped by its thread, and will be claimed again.", run_id)
            backend.recover()
            if held.claim is None:  # it is still first in the queue, and would be tried without end
                self._retry_after[run_id] = time.monotonic() + tuning().lease_seconds
        finally:
            if held.async_run is None:
                self._held.pop(held.token, None)
            held.free_slot()
        if held.async_run is None:
            self._ended(held)
        backend.release()

    def _execute(self, held: HeldRun) -> None:
        if (claim := held.claim) is None:
            return
        while not (self.has_lease() or self.stopping):  # the claim waited out an outage, and may be rescued at once
            backend.release()
            time.sleep(0.05)
        if claim.history.life.rescues >= isolation.RESCUES:
            isolation.supervise(claim, self._isolate, self, held.cancelled)
            runs_app().hooks.changed(held.run)
            return
        held.execution = execution = Execution(claim, self)
        if is_async(execution):
            held.async_run = AsyncRun(Scheduler(execution), self._async.turns, partial(self._ended, held))
            held.async_run.turn()
        else:
            execute(execution)

    def _ended(self, held: HeldRun) -> None:
        was_full = held.has_async_slot and len(self._held) >= self.max_async_runs
        self._held.pop(held.token, None)
        if held.claim:
            if held.claim.held:
                self._rescuer.nudge()
            self._wake_next(held.claim.history.started.workflow, was_full=was_full)

    def _async_runs(self) -> list[AsyncRun]:
        return [held.async_run for held in self._held.copy().values() if held.async_run]

    def queued(self) -> QuerySet[Run]:
        """Returns the runs that this worker could take now, in the order in which it should."""
        runs = Run.objects.filter(queued_at__isnull=False, route__in=self.workflows).order_by("-urgent", "queued_at")
        for name in self.workflows:
            if self._is_at_limit(name) or not self._has_room(name):
                runs = runs.exclude(route=name, kind="workflow")
        if self._retry_after:
            now = time.monotonic()
            self._retry_after = {run: until for run, until in self._retry_after.copy().items() if until > now}
            runs = runs.exclude(id__in=list(self._retry_after))
        return runs.filter(continuation.with_later_runs(self._only_tree)) if self._only_tree else runs

    def has_backlog(self, token: str) -> bool:
        held = self._held.get(token)
        return held is not None and backend.retry_until_available(partial(self._others_wait, held))

    def _others_wait(self, held: HeldRun) -> bool:
        """Returns whether a queued run needs this run's thread, its async slot or its place in its workflow's limit."""
        assert held.claim is not None
        if not held.has_async_slot and self.busy >= self.concurrency and self.queued().exists():
            return True
        full = [name for name in self.workflows if held.has_async_slot and not self._has_room(name)]
        if self._is_at_limit(name := held.claim.history.started.workflow):
            full.append(name)
        if not (full and Run.objects.filter(queued_at__isnull=False, route__in=full, kind="workflow").exists()):
            return False
        # The others' wake-ups were dropped at the limit, so this run's own would win every time.
        self._retry_after[held.run] = time.monotonic() + _YIELD_SECONDS
        return True

    def _is_at_limit(self, name: str) -> bool:
        limit = name in self.workflows and self.workflows[name].concurrency
        return bool(limit and dequeue.executing(name) >= limit)

    def stop(self, impatient: threading.Event) -> None:
        """Releases each run when its current step is recorded, or when the wait for that times out."""
        self.stopping, began = True, time.monotonic()
        # Cutting off a plain step only wastes its work, but cutting off an action leaves it in doubt.
        patience = {
            False: min(tuning().lease_seconds / 2, tuning().shutdown_seconds),
            True: tuning().shutdown_seconds,
        }
        handed_back: set[str] = set()
        while left := [held for held in self._held.copy().values() if held.token not in handed_back]:
            waited = time.monotonic() - began
            for held in left:
                if impatient.is_set() or waited > patience[held.is_acting]:
                    handed_back.add(held.token)
                    with suppress(*backend.UNAVAILABLE, NotFound):  # its lease will run out instead
                        watchdog.release(held.run, held.token, why="shutdown")
            backend.release()
            time.sleep(0.02)
        for loop in self._loops:
            loop.stop()
        with suppress(*backend.UNAVAILABLE):
            heartbeat.forget(self.id)

    def _wake_next(self, name: str, *, was_full: bool) -> None:
        """Wakes the next run that a workflow's limit or the limit of async runs held back. Its wake-up was dropped."""
        names = [each for each, workflow in self.workflows.items() if workflow.is_async] if was_full else []
        if name in self.workflows and self.workflows[name].concurrency:
            names.append(name)
        if names:
            with suppress(*backend.UNAVAILABLE):
                waiting = self.queued().filter(route__in=names, kind="workflow")
                for run_id, route in waiting.values_list("id", "route")[:1]:
                    runs_app().hooks.wake(run_id, route, True)

    def _beat(self) -> bool:
        began = time.monotonic()
        if not self.has_lease():
            self._watchdog.after_outage()
        with self._heartbeat_connection:
            now = backend.now()
            doing = {held.run: _doing(calls, now) for held in self._held.copy().values() if (calls := held.calls)}
            news = {"beat_at": now, "doing": doing, "state": self._state(now)}
            with backend.atomic():
                if not WorkerProcess.objects.filter(id=self.id).update(**news):
                    WorkerProcess.objects.create(
                        id=self.id,
                        host=socket.gethostname(),
                        pid=os.getpid(),
                        workflows=[] if self._only_tree else sorted(self.workflows),
                        concurrency=self.concurrency,
                        started_at=self._started_at,
                        **news,
                    )
        self._lease_ends = began + tuning().lease_seconds
        for run_id in doing:
            runs_app().hooks.changed(run_id)
        return False

    def _state(self, now: datetime) -> dict[str, Json]:
        """Returns what the workers page, the metrics, `doctor` and rescuers are told about this worker."""
        left = threads.left_behind()
        stalled = [held.run for held in self._held.copy().values() if held.stalled_for() > tuning().stall_seconds / 4]
        return {
            "async_workflows": [name for name, workflow in self.workflows.items() if workflow.is_async],
            "max_async_runs": self.max_async_runs,
            "queued_steps": max(self.step_threads.load - self.concurrency, 0),
            "threads_left_behind": len(left),
            "left_behind": [{"run": t.run, "name": t.step, "since": _stamp(t.since, now)} for t in left[:_REPORTED]],
            "stalled": stalled[:_REPORTED],
            "blocked_loop": self._loop_monitor.report(),
            "stopping": self.stopping,
            "process_lock": pool.process_lock(backend.get_connection()),
        }

    def _count_stuck_threads(self) -> bool:
        """Asks for a restart if too many threads stay behind. Most end soon, as their model call or request does."""
        stuck = sum(time.monotonic() - thread.since > tuning().stall_seconds for thread in threads.left_behind())
        if stuck >= tuning().max_stuck_threads and not self.needs_restart.is_set():
            logger.warning("%d threads are stuck (HOLDSHORT_MAX_STUCK_THREADS). Only a restart ends them.", stuck)
            self.needs_restart.set()
        return False

    def _rescue_dropped(self) -> bool:
        """Rescues the runs whose task in this process ended without releasing them."""
        for run_id, life in Run.objects.filter(worker__gt="", worker=self.id).values_list("id", "lifecycle"):
            if life["claim"] not in self._held:
                rescuer.rescue(run_id, life["claim"])
        return False


def _doing(calls: list[LiveCall], now: datetime) -> Json:
    steps = [{"step": call.step, "name": call.name, "since": _stamp(call.began, now)} for call in calls[:_REPORTED]]
    return {**steps[0], "all": steps}


def _stamp(monotonic: float, now: datetime) -> str:
    return stamp(now - timedelta(seconds=time.monotonic() - monotonic))
