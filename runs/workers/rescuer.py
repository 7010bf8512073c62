"""Takes runs back from workers whose lease has ended, or that are known to be gone."""

import json
import logging
import time
from datetime import datetime, timedelta

from holdshort.runs.apps import runs_app
from holdshort.runs.conf import tuning
from holdshort.runs.db import backend, statements
from holdshort.runs.db.clock import clock
from holdshort.runs.enums import SYSTEM
from holdshort.runs.journal.transitions import transition
from holdshort.runs.labels import RUNS
from holdshort.runs.models import WorkerProcess
from holdshort.runs.operations.abort import honour_abort
from holdshort.runs.state import payloads
from holdshort.runs.workers import heartbeat, sweeper

logger = logging.getLogger(__name__)

_LISTED_FOR = timedelta(minutes=10)  # a lost worker stays on the workers page this long


class Rescuer:
    def __init__(self) -> None:
        self._not_before = 0.0
        self._last_round: tuple[float, datetime] | None = None
        self._disconnected_since: dict[str, datetime] = {}  # by worker

    def after_outage(self) -> None:
        """Gives every worker a whole lease to report back, since none could renew its lease during the outage."""
        self._not_before = time.monotonic() + tuning().lease_seconds

    def __call__(self) -> bool:
        lease = timedelta(seconds=tuning().lease_seconds)
        # The runs are read first. A worker's row exists before its first claim, so no new worker is mistaken for lost.
        held = backend.execute(f"SELECT id, worker, lifecycle FROM {RUNS}_run WHERE worker > ''", []).fetchall()
        now, _ = clock.sync()
        up_since = backend.up_since()
        beats = {row.id: row.beat_at for row in statements.select(WorkerProcess, "true", [], only=("beat_at",))}
        if self._was_stalled(now):
            self.after_outage()
        patient = time.monotonic() < self._not_before or bool(up_since and now - up_since < lease)

        dead = {worker for worker in beats if heartbeat.known_dead(worker)}
        # A heartbeat far in the future is one from before the clock was set back.
        live = {worker for worker, beat in beats.items() if abs(now - beat) <= lease}
        live -= self._gone([worker for worker in live if now - beats[worker] > lease / 4], now, lease / 4)
        live |= set(filter(heartbeat.in_this_process, beats))
        lost = [(run, life) for run, worker, life in held if worker in dead or not (patient or worker in live)]
        for run, life in lost:
            rescue(run, json.loads(life)["claim"])
        for worker, beat in beats.items():
            if worker in dead or (not patient and abs(now - beat) > lease + _LISTED_FOR):
                heartbeat.forget(worker)
        self._last_round = (time.monotonic(), backend.now() if lost else now)
        return False

    def _gone(self, overdue: list[str], now: datetime, least: timedelta) -> set[str]:
        """Returns those of these workers that have had no connection in any round for that long.

        A worker that is frozen or cut off keeps its connections, and one whose connections were closed opens others.
        """
        since = {worker: self._disconnected_since.get(worker, now) for worker in heartbeat.disconnected(overdue)}
        self._disconnected_since = since
        return {worker for worker in since if now - since[worker] >= least}

    def _was_stalled(self, now: datetime) -> bool:
        """Returns whether the database or this machine stood still without an error, or the clock was set."""
        if self._last_round is None:
            return False
        ticked, then = self._last_round
        gap = max(time.monotonic() - ticked, abs(now - then).total_seconds())
        return gap > max(tuning().lease_seconds / 2, 4 * sweeper.INTERVAL)


def rescue(run_id: str, claim: str) -> None:
    """Queues the run again, unless its claim has changed since this one was read."""
    with transition(run_id) as tx:
        if tx.life.claim == claim:
            logger.warning("Rescuing run %s from worker %s.", run_id, tx.life.worker, extra={"run": run_id})
            tx.append(payloads.Rescued(worker=tx.life.worker), actor=SYSTEM)
            honour_abort(tx)


def start_sweeping() -> list[sweeper.Loop]:
    rescuer = Rescuer()
    return [
        sweeper.Loop("rescuer", [rescuer], on_outage=rescuer.after_outage).start(),
        sweeper.Loop("sweeper", runs_app().sweeper.jobs, throttled=True).start(),
    ]
