"""Wake-ups through Celery. They go out from a thread, so that no request or step ever waits on Redis."""

import logging
import queue
import threading
import time
from collections.abc import Iterable
from contextlib import suppress

from holdshort.runs.hints import hints
from holdshort.runs.workers import tasks

logger = logging.getLogger(__name__)


class Sender:
    """What cannot be sent is dropped: workers also find queued runs in the database."""

    def __init__(self, redis_url: str) -> None:
        tasks.app.conf.update(broker_url=redis_url)
        self._outgoing: queue.Queue[tuple[str, str, bool]] = queue.Queue(maxsize=20_000)

    def start(self) -> "Sender":
        hints.wake = self._note
        threading.Thread(target=self._run, name="holdshort-sender", daemon=True).start()
        return self

    def drain(self, seconds: float = 1) -> None:
        """Give what is still to be sent a moment, before the process ends."""
        deadline = time.monotonic() + seconds
        while self._outgoing.unfinished_tasks and time.monotonic() < deadline:
            time.sleep(0.01)

    def _note(self, run: str, route: str, urgent: bool) -> None:
        with suppress(queue.Full):
            self._outgoing.put_nowait((run, route, urgent))

    def _run(self) -> None:
        failed_at: float | None = None
        while True:
            wake_up = self._outgoing.get()
            try:
                if failed_at is None or time.monotonic() - failed_at > 1:
                    tasks.send(*wake_up)
                    failed_at = None
            except Exception as error:
                if failed_at is None:
                    logger.warning("Redis cannot be used (%s). Workers find runs in the database meanwhile.", error)
                failed_at = time.monotonic()
            finally:
                self._outgoing.task_done()


def consume(worker: str, workflows: Iterable[str], concurrency: int) -> None:
    """Run Celery's worker on a thread. The process's own signal handling decides when it ends."""

    def run() -> None:
        while True:
            try:
                tasks.app.WorkController(
                    hostname=f"holdshort@{worker}",
                    pool_cls="threads",
                    concurrency=concurrency,
                    queues=queues,
                    without_gossip=True,
                    without_mingle=True,
                    without_heartbeat=True,
                ).start()
            except Exception:
                logger.exception("Celery's worker ended, and is started again.")
            time.sleep(1)

    queues = [tasks.queue_of(name) for name in workflows]
    threading.Thread(target=run, name="holdshort-celery", daemon=True).start()
