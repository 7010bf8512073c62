"""Claims a queued run."""

from datetime import timedelta
from functools import partial

from holdshort.runs.conf import tuning
from holdshort.runs.db import backend
from holdshort.runs.db.clock import clock
from holdshort.runs.engine.claim import Claim
from holdshort.runs.engine.host import Host
from holdshort.runs.journal.transitions import transition
from holdshort.runs.labels import RUNS
from holdshort.runs.models import Run
from holdshort.runs.operations import maintenance, pause
from holdshort.runs.state import payloads

_QUEUED = (
    f"SELECT route, kind, EXISTS (SELECT 1 FROM {RUNS}_maintenancewindow WHERE ends_at > %s), "
    f"EXISTS (SELECT 1 FROM {RUNS}_worker WHERE id = %s AND beat_at > %s) "
    f"FROM {RUNS}_run WHERE id = %s AND queued_at IS NOT NULL"
)


def take(run_id: str, host: Host, token: str) -> Claim | None:
    """Claims the run, or returns None: a wake-up may be late, doubled or meant for another worker."""
    limit = backend.retry_until_available(partial(_admit, run_id, host, token))
    if limit is None:
        return None
    claimed = payloads.Claimed(worker=host.id, claim=token)
    if limit and not backend.retry_until_available(partial(_claim_within, limit, run_id, claimed)):
        return None
    claim = Claim(backend.retry_until_available(partial(host.histories.take, run_id)), host, token)
    while not limit and claim.history.life.runnable:
        claim.offer(claimed)
    return claim if claim.held else None


def executing(workflow: str) -> int:
    return Run.objects.filter(worker__gt="", route=workflow, kind="workflow").count()


def _admit(run_id: str, host: Host, token: str) -> int | None:
    """Returns the workflow's concurrency limit, 0 if it has none, or None if this host may not take the run now."""
    now = clock.now()
    queued = backend.execute(
        _QUEUED, [now, host.id, now - timedelta(seconds=tuning().lease_seconds), run_id]
    ).fetchall()
    if not queued or queued[0][0] not in host.workflows:
        return None
    route, kind, any_window, registered = queued[0]
    if not (host.may_claim(run_id, registered=bool(registered)) and host.reserve(token, route, kind)):
        return None
    if any_window and (window := pause.open_window(route)) and maintenance.hold(run_id, window):
        return None
    return (kind == "workflow" and host.workflows[route].concurrency) or 0


def _claim_within(limit: int, run_id: str, claimed: payloads.Claimed) -> bool:
    with transition(run_id) as tx:
        backend.serialize(f"concurrency {tx.run.route}")
        if tx.life.runnable and executing(tx.run.route) < limit:
            tx.append(claimed, actor=f"worker:{claimed.worker}")
        return tx.life.claim == claimed.claim
