"""A worker with its queue poller, as `holdshort worker`, an embedded server and `holdshort run` start them."""

import sys
import threading
from collections.abc import Sequence
from datetime import timedelta

from holdshort.runs.apps import runs_app
from holdshort.runs.operations import catalogue, rates
from holdshort.runs.sdk.definitions import Attemptable, register
from holdshort.runs.workers.poller import QueuePoller
from holdshort.runs.workers.worker import Worker
from holdshort.runtime import isolated_run, shutdown, telemetry
from holdshort.runtime.config import Config
from holdshort.runtime.loader import Workflows

DEFAULT_CONCURRENCY = 16


class WorkerService:
    def __init__(
        self,
        config: Config,
        apps: Sequence[str],
        workflows: Workflows,
        *,
        concurrency: int = DEFAULT_CONCURRENCY,
        max_async_runs: int | None = None,
        only_tree: str | None = None,
    ) -> None:
        """With `only_tree`, the worker takes only that run and its children."""
        self._send_spans = telemetry.start()
        catalogue.publish(register.all())
        rates.adopt([each.rate for each in register.all() if isinstance(each, Attemptable) and each.rate])
        isolate = [sys.executable, "-m", "holdshort.runtime.isolated_run", *apps]
        if config.in_project:
            isolate = [*shutdown.command(), isolated_run.COMMAND, *apps]
        self.worker = Worker(
            workflows, concurrency=concurrency, isolate=isolate, only_tree=only_tree, max_async_runs=max_async_runs
        )
        self._brokered = not config.embedded and only_tree is None
        self._poller = QueuePoller(self.worker, after=timedelta(seconds=1 if self._brokered else 0))

    def start(self) -> "WorkerService":
        self.worker.start()
        self._poller.loop.start()
        if not self._brokered:
            send = runs_app().hooks.wake

            def wake(run: str, route: str, urgent: bool) -> None:
                self._poller.loop.nudge()
                send(run, route, urgent)

            runs_app().hooks.wake = wake
        return self

    def stop(self, force: threading.Event) -> None:
        """Releases every run. Once `force` is set, steps in flight are no longer waited for."""
        self.worker.stop(force)
        self._poller.loop.stop()
        self._send_spans()
