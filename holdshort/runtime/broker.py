"""Sends and receives wake-ups through Celery. A thread sends them, so that no request or step waits on Redis."""

import logging
import queue
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from typing import Any

from celery.concurrency.base import BasePool, apply_target
from kombu.transport import redis as redis_transport

from holdshort.runs.apps import runs_app
from holdshort.runs.engine.threads import ThreadPool
from holdshort.runs.workers import tasks
from holdshort.runs.workers.redis_address import RedisAddress

logger = logging.getLogger(__name__)


class _Channel(redis_transport.Channel):
    def _get_pool(self, asynchronous: bool = False) -> Any:
        client: Any = self.connection.client
        address: RedisAddress = client.transport_options["address"]
        self.connection_class = address.connection_class
        # Kombu subclasses the connection, so that its event loop is told of a disconnection.
        connection_class = self._connparams(asynchronous)["connection_class"]  # type: ignore[attr-defined]
        return address.pool(
            connection_class=connection_class, socket_timeout=2, socket_connect_timeout=2, health_check_interval=25
        )


class Transport(redis_transport.Transport):
    """Connects through the pool of a `RedisAddress`.

    Kombu would read the URL in its own way: it rejects redis-py's options, and checks no certificate by default.
    """

    Channel = _Channel


class Sender:
    """Sends wake-ups, and drops those that cannot be sent. Workers also find queued runs in the database."""

    def __init__(self, redis_url: str) -> None:
        address = RedisAddress.parse(redis_url)
        label = f"redis://{'socket' if address.scheme == 'unix' else address.location}"  # only Celery's logs use it
        tasks.app.conf.update(
            broker_transport=f"{__name__}:Transport",
            broker_transport_options=tasks.app.conf.broker_transport_options | {"address": address},
            broker_read_url=label,
            broker_write_url=label,
        )
        self._outgoing: queue.Queue[tuple[str, str, bool]] = queue.Queue(maxsize=20_000)

    def start(self) -> "Sender":
        runs_app().hooks.wake = self._enqueue
        threading.Thread(target=self._run, name="holdshort-sender", daemon=True).start()
        return self

    def drain(self, seconds: float = 1) -> None:
        """Waits briefly for unsent wake-ups, before the process ends."""
        deadline = time.monotonic() + seconds
        while self._outgoing.unfinished_tasks and time.monotonic() < deadline:
            time.sleep(0.01)

    def _enqueue(self, run: str, route: str, urgent: bool) -> None:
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


class Consumer:
    """Runs Celery's worker on a thread, so that this process keeps its own signal handling."""

    def __init__(self, worker: str, workflows: Iterable[str], threads: ThreadPool) -> None:
        self._worker, self._threads = worker, threads
        self._queues = [tasks.queue_of(name) for name in workflows]
        self._celery: Any = None
        self._listening = threading.Event()

    def start(self) -> "Consumer":
        """Starts listening. If Redis is down, this returns after 3 s, and the thread connects when it can."""
        threading.Thread(target=self._run, name="holdshort-celery", daemon=True).start()
        self._listening.wait(3)
        return self

    def stop(self) -> None:
        """Stops listening, so that other workers get the wake-ups of the runs that this one is about to release."""
        queues, self._queues, cancelled = self._queues, [], threading.Event()

        def cancel() -> None:
            for name in queues:
                self._celery.consumer.cancel_task_queue(name)
            cancelled.set()

        if self._celery:
            self._celery.hub.call_soon(cancel)
            cancelled.wait(0.5)

    def _run(self) -> None:
        threads = self._threads

        def look_again() -> None:
            self._celery.hub.call_soon(bool)

        class Threads(BasePool):
            """Like Celery's pool of threads, except that a thread that is left behind is replaced."""

            body_can_be_buffer, signal_safe = True, False
            task_join_will_block = False  # a step may wait for a user's task, since other workers execute those

            @property
            def num_processes(self) -> int:  # Celery takes messages while it has fewer tasks than this
                return threads.size + len(threads.left_behind)

            def on_apply(
                self, target: Any, args: Any, kwargs: Any, callback: Any = None, accept_callback: Any = None, **_: Any
            ) -> None:
                def apply() -> None:
                    try:
                        # Celery would look for the task in the thread's current app, which is left to users' tasks.
                        apply_target(partial(target, app=tasks.app), args, kwargs, callback, accept_callback)
                    finally:
                        look_again()  # Celery stops listening while all threads are busy, and rechecks once a second

                threads.submit(apply)

        while self._queues:
            try:
                self._celery = tasks.app.WorkController(
                    hostname=f"holdshort@{self._worker}",
                    pool_cls=Threads,
                    concurrency=threads.size,
                    queues=self._queues,
                    ready_callback=lambda _: self._listening.set(),
                    without_gossip=True,
                    without_mingle=True,
                    without_heartbeat=True,
                )
                self._celery.start()
            except Exception:
                logger.exception("Celery's worker ended, and is started again.")
            time.sleep(1)
