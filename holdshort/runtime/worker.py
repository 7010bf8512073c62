"""Runs `holdshort worker`, a Celery worker of a cluster."""

import logging
from collections.abc import Callable, Sequence

from holdshort.runs.db import backend
from holdshort.runs.workers.rescuer import start_sweeping
from holdshort.runtime import broker, loader, server_jobs
from holdshort.runtime.config import Config, SetupError
from holdshort.runtime.publisher import Publisher
from holdshort.runtime.shutdown import Signals
from holdshort.runtime.worker_service import WorkerService

logger = logging.getLogger(__name__)


def work(
    config: Config,
    apps: Sequence[str],
    *,
    concurrency: int,
    max_async_runs: int | None,
    queues: Sequence[str],
    ready: Callable[[], None],
) -> bool:
    """Executes runs until a signal, or until the process must restart, and returns whether it must.

    No `queues` means every queue. `ready` is called once the worker has started.
    """
    loaded = loader.load(apps)
    known = sorted({workflow.queue for workflow in loaded.values()})
    if unknown := [name for name in queues if name not in known]:
        raise SetupError(f"--queue {unknown[0]}: no workflow here has that queue. They have: {', '.join(known)}.")
    workflows = {name: workflow for name, workflow in loaded.items() if not queues or workflow.queue in queues}

    signals, sender, consumer = Signals(), None, None
    if config.redis_url:  # a project may do without it, and its workers then poll the database
        sender = broker.Sender(config.redis_url).start()
        Publisher().start()
    service = WorkerService(config, apps, workflows, concurrency=concurrency, max_async_runs=max_async_runs).start()
    start_sweeping()
    if config.in_project:
        server_jobs.start()
    if config.redis_url:
        consumer = broker.Consumer(service.worker.id, workflows, service.worker.run_threads).start()
    ready()
    backend.release()
    logger.info("Worker %s is ready, with %d threads for: %s.", service.worker.id, concurrency, ", ".join(workflows))
    signals.wait(service.worker.needs_restart)
    logger.info("Handing runs back as their steps end. Signal again not to wait.")
    if consumer:
        consumer.stop()
    service.stop(signals.force)
    if sender:
        sender.drain()
    return not signals.stop.is_set()
