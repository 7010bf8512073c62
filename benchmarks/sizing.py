"""What a step costs with 1, 2, 4 and 8 workers, and what PostgreSQL's sessions wait for. It needs Linux."""

import os
import sys
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

import psycopg

from benchmarks.figures import Figure, show
from benchmarks.systems.holdshort_cluster import Cluster, running
from tests.support.servers import Postgres

RUNS, STEPS = 600, 10
_POSITIONS = "SELECT pg_current_wal_lsn() - '0/0', pg_snapshot_xmax(pg_current_snapshot())::text::bigint"
_WAITS = """
    SELECT coalesce(wait_event_type || ' ' || wait_event, 'CPU') FROM pg_stat_activity
    WHERE application_name = 'holdshort' AND state = 'active' AND wait_event IS DISTINCT FROM 'ClientRead'
"""


def measure(cluster: Cluster, postgres: Postgres) -> Iterator[Figure]:
    for count in (1, 2, 4, 8):
        while len(cluster.workers) < count:
            cluster.worker(16, lease=120)
        _round(cluster, postgres, f"warm-{count}", 20 * count, in_one_tree=False)
        for in_one_tree in (False, True):
            name = f"{count} workers, {'children of one run' if in_one_tree else 'separate runs'}"
            for what, value, unit in _round(cluster, postgres, f"{count}-{in_one_tree}", RUNS, in_one_tree):
                yield Figure(f"{name}: {what}", value, unit)


def _round(cluster: Cluster, postgres: Postgres, id: str, runs: int, in_one_tree: bool) -> list[tuple[str, float, str]]:
    for worker in cluster.workers:
        worker.freeze()
    if in_one_tree:
        cluster.start("chains", id, runs=runs, steps=STEPS)
    for number in range(0 if in_one_tree else runs):
        cluster.start("chain", f"{id}-{number}", steps=STEPS)
    with psycopg.connect(cluster.database_url, autocommit=True) as watcher:

        def totals() -> list[float]:
            server = [postgres.process.pid, *(pid for (pid,) in watcher.execute("SELECT pid FROM pg_stat_activity"))]
            database = _cpu_ms(pid for pid in server if pid != watcher.info.backend_pid)
            written, commits = watcher.execute(_POSITIONS).fetchall()[0]
            return [time.monotonic(), database, _cpu_ms(each.pid for each in cluster.workers), float(written), commits]

        before, waits = totals(), Counter[str]()
        for worker in cluster.workers:
            worker.thaw()
        while watcher.execute(
            "SELECT 1 FROM runs_run WHERE status IN ('queued', 'running', 'waiting') LIMIT 1"
        ).rowcount:
            waits.update(wait for (wait,) in watcher.execute(_WAITS))
            time.sleep(0.02)
        spent = [(now - then) / (runs * STEPS) for now, then in zip(totals(), before, strict=True)]
    return [
        ("steps", 1 / spent[0], "a second"),
        ("PostgreSQL's CPU", spent[1], "ms a step"),
        ("the workers' CPU", spent[2], "ms a step"),
        ("write-ahead log", spent[3], "bytes a step"),
        ("commits", spent[4], "a step"),
        *((wait, 100 * seen / waits.total(), "% of samples") for wait, seen in waits.most_common(3)),
    ]


def _cpu_ms(pids: Iterable[int]) -> float:
    """Returns the user and system time of these processes, and of their children that have ended."""
    ticks = (Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:15] for pid in pids)
    return sum(int(tick) for each in ticks for tick in each) * 1000 / os.sysconf("SC_CLK_TCK")


if __name__ == "__main__":
    with Postgres() as postgres, running(postgres) as cluster:
        status = show("sizing", measure(cluster, postgres))
    sys.exit(status)
