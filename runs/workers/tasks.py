"""The one Celery task. Its message says only that a run may be ready."""

import time
import uuid
from collections.abc import Callable
from typing import Any

import redis
from celery import Celery, Task
from celery.loaders.app import AppLoader
from redis.backoff import NoBackoff
from redis.retry import Retry

from holdshort.runs.workers.redis_address import RedisAddress


class _Loader(AppLoader):
    def read_configuration(self, env: str = "") -> dict[str, Any]:
        """Ignores CELERY_CONFIG_MODULE."""
        return {}


class _App(Celery):
    """Holdshort's Celery app. It ignores Celery's environment variables, which are meant for the users' own tasks.

    A process has one, because Celery finds a message's task by its name, in the app that the task was bound to.
    """

    backend_cls = "disabled"
    advance_run: Callable[[str], None]  # set by this process's worker as it starts
    delivered_at = float("-inf")  # when the broker last delivered a wake-up, by the monotonic clock

    def connection_for_read(self, url: str | None = None, **options: Any) -> Any:
        return super().connection_for_read(url or self.conf.get("broker_read_url"), **options)

    def connection_for_write(self, url: str | None = None, **options: Any) -> Any:
        return super().connection_for_write(url or self.conf.get("broker_write_url"), **options)


app = _App("holdshort", loader=_Loader, set_as_current=False, fixups=[])
app.conf.update(
    task_ignore_result=True,
    result_backend_thread_safe=True,  # or each new thread would search the installed packages for the backend
    # A late acknowledgement would run long tasks twice. The journal, not the broker, makes sure that a run finishes.
    task_acks_late=False,
    worker_prefetch_multiplier=1,
    worker_disable_prefetch=True,
    worker_enable_remote_control=False,
    worker_hijack_root_logger=False,
    broker_connection_retry_on_startup=True,
    broker_connection_max_retries=None,
    broker_channel_error_retry=True,
    broker_connection_timeout=2,
    broker_transport_options={
        "priority_steps": [0, 5],
        "ack_emulation": False,  # two more round trips a message, to keep what the database keeps anyway
    },
)


# Not lazy, because threads that first use a lazy task at the same time can find it half built.
@app.task(name="holdshort.advance", bind=True, lazy=False, shared=False)
def advance(task: "Task[[str], None]", run_id: str) -> None:
    if not task.request.is_eager:
        app.delivered_at = time.monotonic()
    app.advance_run(run_id)


def queue_of(workflow: str) -> str:
    """Returns a workflow's broker queue. Each has its own, so that a run goes only to workers that have its code."""
    return f"holdshort.{workflow}"


def send(run_id: str, workflow: str, urgent: bool) -> None:
    """Publishes the task's message with only the headers that Celery requires, which is quicker than `apply_async`."""
    with app.producer_or_acquire() as producer:
        producer.publish(
            ([run_id], {}, None),
            headers={"task": advance.name, "id": str(uuid.uuid4())},
            routing_key=queue_of(workflow),
            priority=0 if urgent else 5,
        )


def broker_trouble(url: str) -> str:
    """Returns why Redis cannot be used, or "" if it answers."""
    pool = RedisAddress.parse(url).pool(socket_timeout=1, socket_connect_timeout=1, retry=Retry(NoBackoff(), 0))
    try:
        with redis.Redis.from_pool(pool) as broker:
            broker.ping()
    except redis.RedisError as error:
        return str(error) or type(error).__name__
    return ""
