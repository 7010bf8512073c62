"""Finds queued runs in the database, and applies the Celery task to them on threads of this process.

Embedded, this is how all work starts. In a cluster it only takes runs that have waited a while although
this worker has a free thread: their wake-ups were lost, or the broker is down.
"""

import itertools
import logging
import time
from datetime import timedelta
from functools import partial

from holdshort.runs.db.clock import clock
from holdshort.runs.engine.threads import Work
from holdshort.runs.workers import sweeper, tasks
from holdshort.runs.workers.worker import Worker

logger = logging.getLogger(__name__)


class QueuePoller:
    def __init__(self, worker: Worker, *, after: timedelta = timedelta()) -> None:
        self._worker, self._after = worker, after
        self._taken: dict[int, tuple[str, Work]] = {}
        self._first_since: dict[str, float] = {}  # the runs at the head of the queue, and since when
        self._threads, self._keys = worker.run_threads, itertools.count()
        self.loop = sweeper.Loop("queue-poller", [self._poll])

    def _poll(self) -> bool:
        worker, left_behind = self._worker, self._threads.left_behind
        taken = [run_id for run_id, work in self._taken.copy().values() if work not in left_behind]
        free = worker.concurrency - max(worker.busy, len(taken))
        if free <= 0 or worker.stopping or not worker.has_lease():
            return False
        due = worker.queued().exclude(id__in=taken)
        if self._after:
            due = due.filter(queued_at__lte=clock.now() - self._after)
        first = list(due.values_list("id", flat=True)[:free])
        now, after = time.monotonic(), self._after.total_seconds()
        self._first_since = {run_id: self._first_since.get(run_id, now) for run_id in first}
        if now - tasks.app.delivered_at < after:
            # The broker is working through a backlog, so take only the runs that it has been skipping for a while.
            first = [run_id for run_id, since in self._first_since.items() if now - since >= after]
        for run_id in first:
            key = next(self._keys)
            self._taken[key] = (run_id, work := partial(self._apply, run_id, key))
            self._threads.submit(work)
        return False

    def _apply(self, run_id: str, key: int) -> None:
        try:
            tasks.advance.apply((run_id,))
        except Exception:
            logger.exception("The task for run %s could not be applied.", run_id)
        finally:
            del self._taken[key]
            self.loop.nudge()
