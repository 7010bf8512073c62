"""The async runs that a worker holds. Each takes a thread only for a turn, and none while its steps are at work."""

import logging
import threading
from collections.abc import Callable

from holdshort.runs.db import backend
from holdshort.runs.db.clock import clock
from holdshort.runs.engine.scheduler import POLL_SECONDS, Scheduler
from holdshort.runs.engine.threads import ThreadPool, abandoner
from holdshort.runs.workers import heartbeat, sweeper

logger = logging.getLogger(__name__)

_THREADS = 8  # turns are short and mostly Python, so more threads would only take more database connections


def _no_turn(run: str, step: str) -> None:
    pass


class AsyncRun:
    """Gives one scheduler its turns, one at a time."""

    def __init__(self, scheduler: Scheduler, pool: ThreadPool, ended: Callable[[], None]) -> None:
        self.scheduler, self._pool, self._ended = scheduler, pool, ended
        self._in_turn, self._again, self._lock = True, False, threading.Lock()
        self.abandon_turn: Callable[[str, str], None] = _no_turn  # leaves the thread of the current turn behind
        scheduler.on_work = self._wake

    def turn(self) -> None:
        self.abandon_turn = abandoner()
        try:
            self.scheduler.turn()
        except BaseException:
            logger.exception("Run %s was dropped, and will be claimed again.", self.scheduler.history.run)
            backend.recover()
        self.abandon_turn = _no_turn
        if self.scheduler.done:
            self._ended()
            del self._ended  # breaks a reference cycle
            return
        with self._lock:
            again, self._in_turn, self._again = self._again, self._again, False
        if again:
            self._pool.submit(self.turn)

    def _wake(self) -> None:
        with self._lock:
            waiting, self._again, self._in_turn = not self._in_turn, self._in_turn, True
        if waiting:
            self._pool.submit(self.turn)


class AsyncRuns:
    def __init__(self, worker: str, held: Callable[[], list[AsyncRun]]) -> None:
        self.turns = ThreadPool("turn", _THREADS)
        self.loop = sweeper.Loop("async-poller", [self._poll], interval=POLL_SECONDS)
        self._worker, self._held = worker, held

    def _poll(self) -> bool:
        """Wakes each waiting run that has a new entry from another writer, such as a decision, or a timer that is due.

        A run whose calls are all at work needs only to hear of an abort, which the watchdog tells it.
        """
        if schedulers := [each for run in self._held() if (each := run.scheduler).is_waiting or each.must_stop]:
            heads, now = heartbeat.heads_held_by(self._worker), clock.now()
            for scheduler in schedulers:
                head, due = heads.get(scheduler.history.run), scheduler.wake_at
                moved = head > scheduler.history.head if head else scheduler.claim.held
                if moved or (due and due <= now) or scheduler.must_stop or scheduler.startable:
                    scheduler.poll()
        return False
