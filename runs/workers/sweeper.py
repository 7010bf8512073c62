"""The loop that every server and worker runs. Each job is safe to run in many processes at once."""

import logging
import threading
import time
from collections.abc import Callable, Iterable
from datetime import datetime

from holdshort.runs.db import backend

logger = logging.getLogger(__name__)

Job = Callable[[], bool]
"""A job does a bounded piece of work, and returns whether there may be more."""

INTERVAL = 0.25
_SHARE = 0.05  # the share of a busy process's time that a job may spend looking for work


class Schedule:
    """The sweeper's jobs. Apps add theirs to `runs_app().sweeper` when they are ready."""

    def __init__(self) -> None:
        self.jobs: list[Job] = []
        self._due: list[Callable[[], datetime | None]] = []

    def add(self, job: Job, *, due: Callable[[], datetime | None] | None = None) -> None:
        """Adds a job. `due` returns when the job will next have work, so that a test's clock can stop there."""
        self.jobs.append(job)
        if due:
            self._due.append(due)

    def next_due(self) -> datetime | None:
        return min(filter(None, (due() for due in self._due)), default=None)


class Loop:
    """Runs jobs on a thread of their own, so that slow jobs in other loops never delay them."""

    def __init__(
        self,
        name: str,
        jobs: Iterable[Job],
        *,
        interval: float = INTERVAL,
        on_outage: Callable[[], None] = lambda: None,
        throttled: bool = False,
    ) -> None:
        """With `throttled`, a job that was slow to find no work skips rounds, for up to a second."""
        self._jobs, self._interval, self._on_outage = list(jobs), interval, on_outage
        self._throttled, self._skip_until = throttled, dict[Job, float]()
        self._nudged, self._stopped, self._down = threading.Event(), False, False
        self._thread = threading.Thread(target=self._run, name=f"holdshort-{name}", daemon=True)

    def start(self) -> "Loop":
        self._thread.start()
        return self

    def nudge(self) -> None:
        self._nudged.set()

    def stop(self) -> None:
        self._stopped = True
        self.nudge()
        self._thread.join(timeout=2)

    def _run(self) -> None:
        while not self._stopped:
            self._nudged.clear()
            if not any([self._do(job) for job in self._jobs]):  # noqa: C419 - every job gets its turn
                backend.release()
                self._nudged.wait(min(self._interval, INTERVAL) if self._down else self._interval)
        backend.disconnect()

    def _do(self, job: Job) -> bool:
        began = time.monotonic()
        if began < self._skip_until.get(job, began):
            return False
        try:
            more, self._down = job(), False
            if self._throttled and not more:
                self._skip_until[job] = began + min((time.monotonic() - began) / _SHARE, 1)
            return more
        except backend.UNAVAILABLE as error:
            if not self._down:
                logger.warning("The database cannot be used (%s). Trying again.", backend.explain(error))
            self._down = True
            self._on_outage()
            backend.recover()
        except Exception:
            logger.exception("The job %s failed.", getattr(job, "__qualname__", job))
        return False
