"""Starts and executes a run in this process, for `holdshort run` with no server. Set Django up before importing it."""

import logging
import threading
from collections.abc import Sequence
from contextlib import ExitStack

from django.db.models import Exists, OuterRef, Q

from holdshort.approvals.gates import queries as gate_queries
from holdshort.approvals.gates.models import Gate
from holdshort.runs.db.clock import clock
from holdshort.runs.enums import ENDED, SYSTEM, GateStatus, WaitsOn
from holdshort.runs.journal.transitions import transition
from holdshort.runs.models import Run
from holdshort.runs.operations import catalogue, continuation, start
from holdshort.runs.operations.rewind import Rewind, rewind_locked
from holdshort.runs.sdk.definitions import register
from holdshort.runs.values import Json
from holdshort.runs.values.moments import parse_moment
from holdshort.runs.workers.rescuer import start_sweeping
from holdshort.runtime import loader, logs
from holdshort.runtime.config import Config, SetupError
from holdshort.runtime.worker_service import WorkerService

_SHOWN_GATES = 20


class Local(ExitStack):
    """A context manager that releases the runs still executing when it exits."""

    def __init__(self, config: Config, workflow: str, apps: Sequence[str]) -> None:
        super().__init__()
        self._config, self._apps = config, apps
        logs.to_terminal(logging.WARNING)
        self._workflows = loader.load(apps)
        if apps and workflow not in self._workflows:
            has = ", ".join(sorted(self._workflows))
            raise SetupError(f"--app {', '.join(apps)} has no workflow {workflow!r}. It has: {has}.")

        catalogue.publish(register.all())
        if not self._config.embedded:
            from holdshort.runtime import broker
            from holdshort.runtime.publisher import Publisher

            Publisher().start()
            if not apps:  # with apps, this process executes the run, so no worker is woken
                self.callback(broker.Sender(self._config.redis_url).start().drain)

    def start(self, workflow: str, input: Json, id: str | None, memory: Json, start_at: str | None) -> str:
        at = None if start_at is None else parse_moment(start_at, now=clock.now(), field="start_at")
        return start.start(workflow, input, actor=SYSTEM, id=id, memory=memory, start_at=at)[0].id

    def retry(self, id: str, reason: str) -> None:
        with transition(id) as tx:
            rewind_locked(tx, Rewind(reason=reason), actor=SYSTEM)

    def work_on(self, id: str, force: threading.Event) -> None:
        root = Run.objects.get(id=Run.objects.get(id=id).root)
        self._root = root.chain or root.id
        service = WorkerService(self._config, self._apps, self._workflows, only_tree=self._root).start()
        self.callback(service.stop, force)
        start_sweeping()

    def is_idle(self) -> bool:
        """Returns whether this process has nothing to do for any run of the tree. One query reads one snapshot."""
        now = clock.now()
        moving = Q(worker__gt="") | Q(queued_at__isnull=False, route__in=self._workflows)
        soon = Q(waits_on__in=(WaitsOn.BACKOFF, WaitsOn.RATE_LIMIT), paused_by="")
        due = Q(wake_at__lte=now) | Q(Exists(Gate.objects.filter(run=OuterRef("id"), acts_at__lte=now)))
        tree = Run.objects.filter(continuation.with_later_runs(self._root))
        return not tree.exclude(status__in=ENDED).filter(moving | soon | due).exists()

    def open_gates(self) -> list[tuple[str, str]]:
        runs = Run.objects.filter(continuation.with_later_runs(self._root))
        gates = Gate.objects.filter(run__in=runs, status=GateStatus.OPEN).order_by("opened_at")
        return [(gate.id, gate_queries.masked(None, gate).title) for gate in gates[:_SHOWN_GATES]]
