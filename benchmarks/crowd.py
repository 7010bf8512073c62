"""A large database: a few real runs, each copied many times with its own ids, order number and times."""

import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import psycopg

from benchmarks.systems.holdshort_cluster import Cluster
from tests.support.deployment import Apps, Deployment
from tests.support.servers import Postgres, Redis
from tests.support.waits import until

ORDER = "7770777"
"""The placeholder for the order's number in a run that is to be copied."""

APPS = ("benchmarks.systems.holdshort_flows", "benchmarks.systems.holdshort_orders")
FIRST_ORDER = 100_000
FAILED, FINISHED, PARKED, LONG = 3000, 87_000, 10_000, 20_000

_VARYING = r"[0-9a-f]{12,}"  # claims, keys and fingerprints, which no two runs share


class Copies(NamedTuple):
    run: str
    count: int
    oldest: str  # as intervals before now
    newest: str


@contextmanager
def deployed(apps: Apps = APPS) -> Iterator[Deployment]:
    with (
        tempfile.TemporaryDirectory(prefix="holdshort-bench-") as folder,
        Postgres() as postgres,
        Redis() as redis,
        Deployment(folder, apps=apps, postgres=postgres, redis=redis) as deployment,
    ):
        yield deployment


def fill(cluster: Cluster, share: float = 1) -> None:
    """Fills the database, or that share of it. No server may be running.

    Failed runs are the oldest, and every open gate is old enough for an alert.
    """
    from holdshort.runs.models import Run

    worker = cluster.worker(4)
    complaints = {"failed": "Is it under warranty?", "finished": "It came late.", "parked": "The lid is cracked."}
    for id, complaint in complaints.items():
        cluster.start("claim", id, order=ORDER, complaint=complaint)
    cluster.start("remembering", "long", steps=int(LONG * share))
    until(lambda: cluster.parked() == 2, timeout=60)
    cluster.decide("finished")
    until(lambda: not Run.objects.filter(status__in=("queued", "running")).exists(), timeout=600)
    worker.terminate()
    plans = [
        Copies("failed", int(FAILED * share), "100 days", "90 days"),
        Copies("finished", int(FINISHED * share), "90 days", "0 days"),
        Copies("parked", int(PARKED * share), "5 hours", "2 hours"),
    ]
    with psycopg.connect(cluster.database_url, autocommit=True) as connection:
        multiply(connection, plans)
        connection.execute("VACUUM ANALYZE")


def multiply(connection: psycopg.Connection, plans: list[Copies]) -> None:
    """Makes the copies, whose hash chains are not valid. List the oldest first, so that ids follow times."""
    first = FIRST_ORDER
    for plan in plans:
        copy(connection, plan, first)
        first += plan.count


def copy(connection: psycopg.Connection, plan: Copies, first: int) -> None:
    gate = connection.execute("SELECT max(id) FROM approvals_gate WHERE run_id = %s", [plan.run]).fetchone()[0]
    run_id, gate_id = "left(md5('run' || n), 24)", "left(md5('gate' || n), 24)"
    span = f"(interval '{plan.oldest}' - interval '{plan.newest}')"
    when = f"now() - interval '{plan.oldest}' + {span} * ((n - {first})::float / {plan.count})"

    def own(column: str) -> str:
        return f"replace(replace({column}, '{gate or '@gate'}', {gate_id}), '{ORDER}', n::text)"

    connection.execute("DROP TABLE IF EXISTS pattern; CREATE TEMPORARY TABLE pattern (LIKE runs_entry)")
    connection.execute("INSERT INTO pattern SELECT * FROM runs_entry WHERE run = %s", [plan.run])
    for id, payload in connection.execute("SELECT id, payload FROM pattern").fetchall():
        marked = re.sub(_VARYING, lambda found: found[0] if gate and found[0] in gate else "@hex", payload)
        connection.execute("UPDATE pattern SET payload = %s WHERE id = %s", [re.sub(r'"ms":[\d.]+', "@ms", marked), id])
    payload = f"replace({own('payload')}, '@hex', md5(n || '.' || seq))"
    payload = f"replace({payload}, '@ms', '\"ms\":' || round((random() * 900)::numeric, 1))"

    tables = {
        "runs_run": (
            f"runs_run WHERE id = '{plan.run}'",
            {"id": run_id, "root": run_id, "created_at": when, "since": when}
            | {name: own(name) for name in ("summary", "lifecycle")},
        ),
        "runs_entry": ("pattern ORDER BY n, seq", {"id": "", "run": run_id, "at": when, "payload": payload}),
        "approvals_gate": (
            f"approvals_gate WHERE run_id = '{plan.run}'",
            {"id": gate_id, "run_id": run_id, "opened_at": when, "urgency": when}
            | {"settled_at": f"{when} + (settled_at - opened_at)"}
            | {name: own(name) for name in ("title", "proposed", "arguments", "memory")},
        ),
        "approvals_decision": (
            f"approvals_decision WHERE gate_id = '{gate}'",
            {"id": "", "gate_id": gate_id, "at": when},
        ),
    }
    for table, (source, changed) in tables.items():
        columns = [column.name for column in connection.execute(f"SELECT * FROM {table} LIMIT 0").description or ()]
        values = {name: value for name in columns if (value := changed.get(name, f'"{name}"'))}
        names = ", ".join(f'"{name}"' for name in values)
        connection.execute(
            f"INSERT INTO {table} ({names}) SELECT {', '.join(values.values())} "
            f"FROM generate_series({first}, {first + plan.count - 1}) n, {source}"
        )
