"""Runs the fault test: sets a cluster up, drives runs through faults, lets them finish, and gathers the evidence."""

import queue
import threading
import time
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psycopg
from psycopg.rows import dict_row

from tests.chaos import ledger
from tests.chaos.checker import Evidence, Verdict, check
from tests.chaos.faults import LEASE, Faults
from tests.chaos.gateway import Gateway
from tests.chaos.network import Network
from tests.chaos.operators import TICK_SECONDS, OperatorClient, Unanswered, script_for
from tests.support.deployment import Deployment
from tests.support.servers import Postgres, Redis
from tests.support.waits import until

OPERATORS = 6
IN_FLIGHT = 60
SAFEGUARDS = ("fencing", "doubt", "edits", "retraction", "rate", "standby")  # all but the last are in `broken.py`


@dataclass(frozen=True, kw_only=True)
class Options:
    seed: int = 1
    runs: int = 2000
    faults: int = 200
    broken: str | None = None  # one of `SAFEGUARDS`
    kinds: tuple[str, ...] = ()  # of fault; by default, all
    hasty: bool = False
    calm_seconds: float = 90  # a run that has not ended this long after the last fault is stranded
    limit_seconds: float = 3600


@dataclass
class Result:
    verdict: Verdict
    evidence: Evidence
    faults: Counter
    surprises: Counter  # answers that the API should never give
    seconds: float
    begun: int  # runs, and calls through the gateway


def run_chaos(options, directory, *, progress=lambda text: None, enough=lambda: False):
    book = Path(directory) / "ledger"
    apps = ["tests.chaos.flows", *(["tests.chaos.broken"] if options.broken in SAFEGUARDS[:-1] else [])]
    env = {ledger.VARIABLE: book, "HOLDSHORT_LEASE_SECONDS": LEASE, "CHAOS_BROKEN": options.broken}
    with (
        Postgres(max_connections=150) as postgres,
        Redis() as redis,
        Network() as network,
        Deployment(directory, apps=apps, postgres=postgres, redis=redis, env=env) as deployment,
        Gateway(deployment) as gateway,
    ):
        api, outsider = deployment.api("ada", "admin"), deployment.api("hal", "operator")
        faults = Faults(deployment, network, options.seed, kinds=options.kinds, synchronous=options.broken != "standby")
        policy = {"name": "announcements", "match": {"action": "announce"}, "effect": "allow"}
        api.post("/policies", json=policy).raise_for_status()
        schedule = {"name": "tick", "workflow": "tick", "every": TICK_SECONDS, "overlap": "allow", "catch_up": "1h"}
        pause = f"/schedules/{api.post('/schedules', json=schedule).raise_for_status().json()['id']}/pause"
        url, began = network.link(postgres).url(postgres.url(deployment.database)), time.monotonic()
        client = OperatorClient(api, outsider, gateway, url, ledger.Ledger(book), faults, hasty=options.hasty)
        with OperatorPool(client, options.seed) as pool:
            # Runs keep coming until the last fault, and faults until the last run has started.
            while pool.begun < options.runs or faults.count.total() < options.faults:
                if enough() or time.monotonic() - began > options.limit_seconds:
                    break
                faults.strike()
                # On a slow machine, faults that never let up would leave no work to strike at.
                due, latest = faults.count.total() * options.runs / options.faults, time.monotonic() + 15
                while pool.begun < min(due, options.runs) and time.monotonic() < latest:
                    faults.pass_time(0.05)
                progress(f"{faults.count.total()} faults, {pool.begun} runs started, {pool.ended} ended")
            pool.closing, client.notes.scheduled_seconds = True, time.monotonic() - began
            deadline = time.monotonic() + options.calm_seconds
            faults.pass_time(0.1)
            while (pool.ended < pool.begun or faults.any_lasting) and time.monotonic() < deadline:
                faults.pass_time(0.1)
            faults.pass_time(LEASE)  # for the schedule to catch up
            until(lambda: api.post(pause, json={}).is_success)
            faults.pass_time(2 * LEASE)  # for late results, and the schedule's last runs
        runs, journals = _stored(url)
        evidence = Evidence(runs, journals, client.ledger.things(), client.notes, faults.killed)
        (verdict := check(evidence)).tally.update(network.count)
        return Result(verdict, evidence, faults.count, client.surprises, time.monotonic() - began, pool.begun)


class OperatorPool:
    """The operators' threads. They take turns on the runs in flight, and start another for each that ends."""

    def __init__(self, client, seed):
        self._client, self._seed, self._lock = client, seed, threading.Lock()
        self._turns = queue.Queue()  # on Python 3.11, a SimpleQueue can wait past its time-out for ever
        self._threads = [threading.Thread(target=self._work, daemon=True) for _ in range(OPERATORS)]
        self.begun = self.ended = 0
        self.closing = self._over = False

    def __enter__(self):
        self._begin("throttled")  # one at a time keeps the limit busy, and more would crowd out the other runs
        for _ in range(IN_FLIGHT - 1):
            self._begin()
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_):
        self._over = True
        for thread in self._threads:
            thread.join()

    def _begin(self, workflow=None):
        self.begun += 1
        self._turns.put((0, script_for(self.begun, self._seed, self._client, workflow)))

    def _work(self):
        while not self._over:
            with suppress(queue.Empty):
                due, script = self._turns.get(timeout=0.1)
                time.sleep(max(due - time.monotonic(), 0))
                try:
                    script.look()
                except Unanswered:
                    pass
                except Exception as error:
                    self._client.surprises[f"{script.id}: {error!r}"] += 1
                if not script.over:
                    self._turns.put((time.monotonic() + 0.3, script))
                    continue
                with self._lock:
                    if not self.closing:
                        self._begin(script.workflow if script.workflow == "throttled" else None)
                    self.ended += 1


def _stored(url):
    journals = defaultdict(list)
    with psycopg.connect(url, row_factory=dict_row) as connection:
        connection.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
        runs = {row["id"]: row for row in connection.execute("SELECT id, status, head, hash FROM runs_run")}
        for entry in connection.execute("SELECT * FROM runs_entry ORDER BY run, seq"):
            journals[entry["run"]].append(entry)
    return runs, dict(journals)
