"""W1 to W6. Steps do nothing, so the engine is what is measured."""

import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from statistics import median, quantiles

import psycopg

from benchmarks.figures import Figure, show
from benchmarks.systems import System
from tests.support.processes import Process
from tests.support.waiting import until

Figures = Iterator[Figure]


def w1(system: System, steps: int = 2000) -> Figures:
    """The cost of a step. Each round has bare commits just before and after it, to cancel the machine's noise."""
    system.worker(16)
    bare, cost = [_bare_commit(system)], []
    for round in range(5):
        system.marks.clear()
        system.start("chain", f"w1-{round}", steps=steps)
        (last,), (first,) = system.marks.wait("last"), system.marks.times("first")
        cost.append((last - first) * 1000 / (steps - 1))
        bare.append(_bare_commit(system))
    ratios = [step / ((before + after) / 2) for step, before, after in zip(cost, bare, bare[1:], strict=False)]
    yield Figure("a bare commit", median(bare), "ms")
    yield Figure(f"a step, in one run of {steps:,}", median(cost), "ms")
    yield Figure("a step", median(ratios), "bare commits", at_most=2.5)


def w2(system: System, runs: int = 300, steps: int = 10) -> Figures:
    """Throughput of two workers of 16 threads. They stand still while the runs are queued."""
    workers, rates = [system.worker(16, lease=120), system.worker(16, lease=120)], []
    for round in range(3):
        system.marks.clear()
        for worker in workers:
            worker.freeze()
        for number in range(runs):
            system.start("chain", f"w2-{round}-{number}", steps=steps)
        began = time.monotonic()
        for worker in workers:
            worker.thaw()
        system.marks.wait("last", runs)
        until(lambda: not system.unfinished())
        rates.append(runs * steps / (time.monotonic() - began))
    yield Figure(f"{runs} queued runs of {steps} steps", median(rates), "steps/s")


def w3(system: System) -> Figures:
    """From a decision in another process to the start of the next step."""
    worker = system.worker(16)
    short = _decisions(system, "short", runs=100, steps=1)
    yield Figure("decision to next step, median", median(short), "ms")
    yield Figure("decision to next step, 95th percentile", quantiles(short, n=20)[-1], "ms")
    long = _decisions(system, "long", runs=9, steps=2000)
    yield Figure("the same with 2,000 steps to replay, median", median(long), "ms", at_most=100)
    worker.terminate()
    system.worker(1)
    busy = _decisions(system, "busy", runs=40, steps=1)
    yield Figure("the same just after every thread was busy, 95th percentile", quantiles(busy, n=20)[-1], "ms", 100)


def w4(system: System, runs: int = 10_000, warm_up: int = 1000) -> Figures:
    """What parked runs cost a worker, once its pool has all its threads and connections."""
    worker = system.worker(16)

    def park(first: int, count: int) -> tuple[float, int]:
        for number in range(first, first + count):
            system.start("gated", f"w4-{number}", steps=1)
        until(lambda: time.sleep(1) or system.parked() == first + count, timeout=900)
        return _size(worker)

    worker.freeze()  # so that it meets a backlog, and starts every thread that it ever will
    for number in range(warm_up):
        system.start("gated", f"w4-{number}", steps=1)
    time.sleep(1.5)
    worker.thaw()
    (before, threads_before), (after, threads_after) = park(warm_up, 0), park(warm_up, runs)
    yield Figure(f"a worker, after {warm_up:,} runs", before, "MB")
    yield Figure(f"added by {runs:,} more parked runs", after - before, "MB", at_most=5)
    yield Figure("threads added", threads_after - threads_before, "threads", at_most=0)


def w5(system: System) -> Figures:
    """From `kill -9` of a worker until another goes on with its run."""
    for lease, target in ((None, 12), (3, 5)):
        system.marks.clear()
        doomed = system.worker(4, lease=lease)
        system.start("stuck", f"w5-{lease}")
        system.marks.wait("stuck")
        heir = system.worker(4, lease=lease)
        killed = time.monotonic()
        doomed.kill()
        (moved,) = system.marks.wait("moved")
        heir.terminate()
        setting = f"a lease of {lease} s" if lease else "the default lease"
        yield Figure(f"kill -9 to the next call, with {setting}", moved - killed, "s", at_most=target)


def w6(system: System) -> Figures:
    """What the database's tables and indexes grow by."""
    system.worker(4)

    def growth(name: str, steps: int, transcript: bool) -> float:
        before = _stored(system)
        system.start("chain", name, steps=steps, size=1000, transcript=transcript)
        until(lambda: not system.unfinished(), timeout=300)
        return (_stored(system) - before) / 1e6

    growth("w6-first", 2, False)
    yield Figure("500 steps that each return 1 KB", growth("w6-plain", 500, False), "MB")
    short, long = growth("w6-short", 500, True), growth("w6-long", 2000, True)
    yield Figure("the same, each handed all earlier results", short, "MB")
    yield Figure("and 2,000 such steps", long, "MB")
    yield Figure("growth for four times the steps", long / short, "times", at_most=4.4)


def _bare_commit(system: System, count: int = 1000) -> float:
    with psycopg.connect(system.database_url, autocommit=True) as connection:
        connection.execute("CREATE TABLE IF NOT EXISTS bare (id bigserial PRIMARY KEY, value text)")
        began = time.perf_counter()
        for _ in range(count):
            connection.execute("INSERT INTO bare (value) VALUES (%s)", ["nothing"], prepare=True)
        return (time.perf_counter() - began) * 1000 / count


def _decisions(system: System, name: str, *, runs: int, steps: int) -> list[float]:
    system.marks.clear()
    for number in range(runs):
        system.start("gated", f"w3-{name}-{number}", steps=steps)
    until(lambda: system.parked() == runs, timeout=300)
    delays = []
    for number in range(runs):
        began = system.decide(f"w3-{name}-{number}")
        delays.append((system.marks.wait("decided", number + 1)[-1] - began) * 1000)
        until(lambda: system.unfinished() == runs - number - 1)  # noqa: B023 - called at once
    return delays


def _size(process: Process) -> tuple[float, int]:
    """Resident megabytes, and threads."""

    def ps(*options: str) -> list[str]:
        return subprocess.check_output(["ps", *options, "-p", str(process.pid)], text=True).splitlines()[1:]

    return int(ps("-o", "rss")[0]) * 1024 / 1e6, len(ps("-M" if sys.platform == "darwin" else "-L"))


def _stored(system: System) -> int:
    with psycopg.connect(system.database_url) as connection:
        query = "SELECT sum(pg_total_relation_size(relid))::bigint FROM pg_stat_user_tables"
        return connection.execute(query).fetchall()[0][0]


WORKLOADS: dict[str, Callable[[System], Figures]] = {each.__name__: each for each in (w1, w2, w3, w4, w5, w6)}

if __name__ == "__main__":
    from benchmarks.systems.holdshort_cluster import running

    with running() as cluster:
        status = show(sys.argv[1].upper(), WORKLOADS[sys.argv[1]](cluster))
    sys.exit(status)
