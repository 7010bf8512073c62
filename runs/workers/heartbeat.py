"""Which workers are alive, and which workflows they can take."""

import fcntl
from collections import Counter
from collections.abc import Collection
from datetime import timedelta
from pathlib import Path
from typing import IO, NamedTuple

from django.db.models import Count, Q

from holdshort.runs.conf import tuning
from holdshort.runs.db import backend, statements
from holdshort.runs.labels import RUNS
from holdshort.runs.models import LiveOutput, Run, WorkerProcess


def alive() -> list[WorkerProcess]:
    """Returns the workers whose lease has not ended, oldest first."""
    since = backend.now() - timedelta(seconds=tuning().lease_seconds)
    return statements.select(WorkerProcess, "beat_at > %s ORDER BY started_at", [since])


def served() -> set[str]:
    """Returns the workflows that some live worker can take."""
    return {name for worker in alive() for name in worker.workflows}


def unserved(workflows: set[str], *among: Q, limit: int) -> list[str]:
    """Returns up to `limit` workflows that have queued runs and are not among these, which `served` returned."""
    queued = Run.objects.filter(*among, queued_at__isnull=False).exclude(route__in=workflows)
    return sorted(queued.values_list("route", flat=True).distinct()[:limit])


class Load(NamedTuple):
    worker: WorkerProcess
    threads: int  # the runs that it holds with a thread each
    async_runs: int


def loads(workers: list[WorkerProcess]) -> list[Load]:
    """Returns how many runs each of these workers holds now."""
    rows = Run.objects.filter(worker__gt="").values_list("worker", "route", "kind").annotate(count=Count("*"))
    async_workflows = {worker.id: worker.state.get("async_workflows", ()) for worker in workers}
    held = Counter[tuple[str, bool]]()
    for worker, route, kind, count in rows:
        held[worker, kind == "workflow" and route in async_workflows.get(worker, ())] += count
    return [Load(worker, held[worker.id, False], held[worker.id, True]) for worker in workers]


def heads_held_by(worker: str) -> dict[str, int]:
    """Returns the head of each run that the worker holds, by its id."""
    query = f"SELECT id, head FROM {RUNS}_run WHERE worker > '' AND worker = %s"
    return dict(backend.execute(query, [worker]).fetchall())


_locked_here: set[str] = set()


def in_this_process(worker: str) -> bool:
    """Returns whether this process holds the worker's file. It is then alive, even if a long write delays its beat."""
    return worker in _locked_here


def hold_lock(worker: str) -> IO[str] | None:
    """Locks the worker's file, on SQLite. Its workers share a machine, so a freed lock shows a death at once."""
    if path := _lock_file(worker):
        path.parent.mkdir(mode=0o700, exist_ok=True)
        lock = path.open("w")
        fcntl.flock(lock, fcntl.LOCK_EX)
        _locked_here.add(worker)
        return lock
    return None


def known_dead(worker: str) -> bool:
    if path := _lock_file(worker):
        try:
            with path.open() as lock:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
                return True
        except OSError:
            pass
    return False


def disconnected(workers: Collection[str]) -> set[str]:
    """Returns those of these workers that are known to have no connection to PostgreSQL, as after a kill."""
    states = WorkerProcess.objects.filter(id__in=workers).values_list("id", "state") if workers else ()
    locks = {worker: state["process_lock"] for worker, state in states if state.get("process_lock")}
    held = backend.process_locks() if locks else ()
    return {worker for worker, lock in locks.items() if lock not in held}


def forget(worker: str) -> None:
    WorkerProcess.objects.filter(id=worker).delete()
    LiveOutput.objects.filter(worker=worker).delete()
    if path := _lock_file(worker):
        path.unlink(missing_ok=True)


def _lock_file(worker: str) -> Path | None:
    file = backend.sqlite_file()
    return file and file.parent / "workers" / f"{worker}.lock"
