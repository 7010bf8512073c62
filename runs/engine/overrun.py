"""Opens a gate before the next step of a run that has worked for longer than expected."""

from __future__ import annotations

import time
from datetime import timedelta
from functools import partial
from typing import TYPE_CHECKING

from holdshort.runs.apps import runs_app
from holdshort.runs.db import backend
from holdshort.runs.db.clock import clock
from holdshort.runs.engine.host import Host
from holdshort.runs.enums import GateKind
from holdshort.runs.journal.transitions import Transition
from holdshort.runs.operations.gatekeeper import ASK_AGAIN_SECONDS, LEAST_ALLOWANCE, Proposal
from holdshort.runs.state.history import History
from holdshort.runs.values import titles
from holdshort.runs.values.durations import format_duration

if TYPE_CHECKING:
    from holdshort.runs.engine.execution import Execution


class OverrunCheck:
    """Opens a gate when a run overruns. It reads the policies only once the run has worked a while, and seldom."""

    def __init__(self, history: History, host: Host) -> None:
        started = history.started
        self._history, self._watched = history, not started.origin or started.origin["kind"] == "workflow"
        workflow = host.workflows.get(started.workflow)
        self._expected = workflow.expected if workflow else None
        self._allowances, self._began = host.allowances, time.monotonic()

    def before_new_step(self, execution: Execution) -> None:
        while self._watched and (limit := self._exceeded()):
            execution.transact(partial(self._open, execution, limit))
            execution.release_if_due()  # a pause or an abort came before the gate could open

    def _exceeded(self) -> timedelta | None:
        active = self._history.active_time.since_grant(clock.now())
        allowance = self._allowance() if active > LEAST_ALLOWANCE else None
        limit = min(filter(None, (self._expected, allowance)), default=None)
        return limit if limit and active > limit else None

    def _allowance(self) -> timedelta | None:
        """Returns the time that the policies give the run. A recent answer for another such run will do."""
        key, now = (self._history.started.workflow, *self._history.life.labels), time.monotonic()
        asked_at, allowance = self._allowances.get(key, (float("-inf"), None))
        if asked_at < max(self._began, now - ASK_AGAIN_SECONDS):
            allowance = backend.retry_until_available(lambda: runs_app().gatekeeper.allowance(self._proposal()))
            self._allowances[key] = (now, allowance)
        return allowance

    def _proposal(self) -> Proposal:
        history = self._history
        return Proposal(
            kind=GateKind.OVERRUN,
            workflow=history.started.workflow,
            labels=frozenset(history.labels),
            active=history.active_time.since_grant(clock.now()),
            expected=self._expected,
        )

    def _open(self, execution: Execution, limit: timedelta, tx: Transition) -> None:
        about = self._proposal()
        execution.open_gate(
            tx,
            GateKind.OVERRUN,
            about.workflow,
            title=titles.literal(f"{about.workflow} is running for longer than expected"),
            why=[
                f"It has worked for {format_duration(about.active)}, and was given {format_duration(limit)}.",
                *runs_app().gatekeeper.judge(about).why,
            ],
            context={
                "active": about.active.total_seconds(),
                "allowed": limit.total_seconds(),
                "expected": about.expected.total_seconds() if about.expected else None,
            },
        )
