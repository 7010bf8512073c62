"""The console's pages over a large database: 100,000 runs, 2,000,000 entries and 10,000 open gates."""

import sys
import time
from collections.abc import Iterator
from statistics import quantiles

import psycopg

from benchmarks.figures import Figure, show
from benchmarks.systems.holdshort_cluster import Cluster, running
from tests.support.waiting import until

FINISHED, PARKED, LONG = 90_000, 10_000, 20_000
LOOKS = 40

_COPIES = {
    "runs_run": ("id", {"id": "{id}", "root": "{id}", "created_at": "{when}", "since": "{when}"}),
    "runs_entry": ("run", {"id": None, "run": "{id}", "at": "{when}"}),
    "approvals_gate": ("run_id", {"id": "{id}", "run_id": "{id}", "opened_at": "{when}", "urgency": "{when}"}),
}


def measure(cluster: Cluster) -> Iterator[Figure]:
    from holdshort.approvals.audit import watching
    from holdshort.approvals.gates.models import Gate
    from holdshort.runs.models import JournalEntry, Run

    browser = cluster.sign_in("ada")
    until(watching.latest)  # the server's first verification: the copies made below have no sound chains
    cluster.worker(4)
    for id, steps in (("finished", 12), ("parked", 12)):
        cluster.start("gated", id, steps=steps)
    cluster.start("remembering", "long", steps=LONG)
    until(lambda: cluster.parked() == 2, timeout=60)
    cluster.decide("finished")
    until(lambda: cluster.unfinished() == 1, timeout=600)
    multiply(cluster, "finished", FINISHED)
    multiply(cluster, "parked", PARKED)
    for table in (Run, JournalEntry):
        yield Figure(f"rows of {table.__name__}", table.objects.count(), "")

    gate = Gate.objects.get(run="parked").id
    pages = [
        "/",
        "/gates/",
        "/gates/?tab=all",
        "/gates/?tab=settled",
        f"/gates/{gate}/",
        "/runs/",
        "/runs/?status=waiting",
    ]
    pages += [
        "/runs/?q=parked-9999",
        "/runs/finished/",
        "/runs/long/",
        "/runs/long/?step=10000",
        "/runs/finished/memory/",
    ]
    pages += ["/audit/", "/audit/?all=1", "/audit/?run=finished&all=1", "/audit/?verdict=approve", "/audit/?q=nowhere"]
    pages += ["/alerts/", "/policies/", "/workers/", "/settings/users/", "/search/?q=nowhere"]
    for page in pages:
        times = []
        for _ in range(LOOKS):
            began = time.perf_counter()
            answer = browser.get(page).raise_for_status()
            times.append((time.perf_counter() - began) * 1000)
        yield Figure(f"{page.replace(gate, 'ID')}, 95th percentile", quantiles(times, n=20)[-1], "ms", at_most=100)
        if page == "/runs/long/":
            yield Figure(f"its first opening, {LONG:,} steps", times[0], "ms")
            yield Figure("its size", len(answer.content) / 1000, "KB", at_most=500)


def multiply(cluster: Cluster, run: str, count: int) -> None:
    """Copy one real run's rows, spread over the last 50 minutes if it is parked, and else over 90 days."""
    span = "50 minutes" if run == "parked" else "90 days"
    made = {"id": f"'{run}-' || n", "when": f"now() - interval '{span}' * (1 - n::float / {count})"}
    with psycopg.connect(cluster.database_url, autocommit=True) as connection:
        for table, (key, changed) in _COPIES.items():
            columns = [column.name for column in connection.execute(f"SELECT * FROM {table} LIMIT 0").description or ()]
            values = {name: changed.get(name, f'"{name}"') for name in columns}
            if table == "approvals_gate" and run != "parked":
                values["settled_at"] = "{when}"
            names = ", ".join(f'"{name}"' for name, value in values.items() if value)
            picked = ", ".join(value.format(**made) for value in values.values() if value)
            connection.execute(
                f"INSERT INTO {table} ({names}) SELECT {picked} FROM generate_series(1, {count - 1}) n, {table} "
                f"WHERE {key} = '{run}'"
            )
        connection.execute("VACUUM ANALYZE")


if __name__ == "__main__":
    with running() as cluster:
        status = show("pages", measure(cluster))
    sys.exit(status)
