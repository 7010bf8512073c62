"""W1 to W9. Steps do nothing, so the engine is what is measured.

A workload measures one system. It yields its figures, and nothing at the end of a round, when the next has its turn.
"""

import asyncio
import os
import subprocess
import sys
import time
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from functools import partial
from statistics import median, quantiles

import psycopg

from benchmarks.figures import Figure
from benchmarks.systems import CALLS, MARKS, MODEL_SECONDS, Cannot, System
from tests.support.processes import Process
from tests.support.waits import until

Rounds = Iterator[Figure | None]

RESCUE_SECONDS = 30


@dataclass(frozen=True, kw_only=True)
class Rivalled(Figure):
    """A figure whose target is a multiple of a peer's figure in the same run."""

    times: float
    peer: str = "DBOS"
    more_is_better: bool = False


def w1(system: System, steps: int = 2000) -> Rounds:
    """The cost of a step. Each round has bare commits just before and after it, to cancel the machine's noise."""
    system.worker(16)
    bare, cost, async_cost = [], [], []
    for round in range(5):
        yield None
        system.marks.clear()
        before = _bare_commit(system)
        system.start("chain", f"w1-{round}", steps=steps)
        (last,), (first,) = system.marks.wait("last"), system.marks.times("first")
        until(lambda: not system.unfinished())
        cost.append((last - first) * 1000 / (steps - 1))
        bare.append((before + _bare_commit(system)) / 2)
        if _is_ours(system):
            system.marks.clear()
            system.start("async_chain", f"w1-async-{round}", steps=steps)
            async_cost.append((system.marks.wait("last")[0] - system.marks.times("first")[0]) * 1000 / (steps - 1))
            until(lambda: not system.unfinished())
    yield Figure("a bare commit", median(bare), "ms")
    yield Rivalled(f"a step, in one run of {steps:,}", median(cost), "ms", times=0.5)
    yield Figure("a step", median(a / b for a, b in zip(cost, bare, strict=True)), "bare commits", at_most=2)
    if async_cost:
        ratio = median(a / b for a, b in zip(async_cost, cost, strict=True))
        yield Figure("a step of an async workflow", ratio, "sync steps", at_most=1.25)


def w2(system: System, runs: int = 300, steps: int = 10) -> Rounds:
    """Throughput of two workers of 16 threads, until the last step. They stand still while the runs are queued."""
    workers, rates = [system.worker(16, lease=120), system.worker(16, lease=120)], []
    for round in range(7):
        yield None
        system.marks.clear()
        for worker in workers:
            worker.freeze()
        for number in range(runs):
            system.start("chain", f"w2-{round}-{number}", steps=steps)
        began = time.monotonic()
        for worker in workers:
            worker.thaw()
        rates.append(runs * steps / (max(system.marks.wait("last", runs)) - began))
        until(lambda: not system.unfinished())
    yield Rivalled(f"{runs} queued runs of {steps} steps", median(rates), "steps/s", times=3, more_is_better=True)


def w3(system: System) -> Rounds:
    """From a decision in another process to the start of the next step."""
    worker, short = system.worker(16), []
    for round in range(5):
        yield None
        short += _decisions(system, f"short-{round}", runs=20, steps=1)
    yield Rivalled("decision to next step, median", median(short), "ms", times=1)
    yield Rivalled("decision to next step, 95th percentile", quantiles(short, n=20)[-1], "ms", times=1)
    yield None

    def change_worker() -> None:
        """Replaces Holdshort's worker, which has the histories cached. Reading them is the harder case."""
        nonlocal worker
        if _is_ours(system):
            worker.terminate()
            worker = system.worker(16)

    long = _decisions(system, "long", runs=9 if _is_ours(system) else 3, steps=2000, once_parked=change_worker)
    yield Rivalled("the same after 2,000 steps, median", median(long), "ms", at_most=100, times=1)
    worker.terminate()
    system.worker(1)
    busy = _decisions(system, "busy", runs=40, steps=1)
    yield Figure("just after every thread was busy, 95th percentile", quantiles(busy, n=20)[-1], "ms", at_most=100)


def w4(system: System, runs: int = 1000, many: int = 10_000) -> Rounds:
    """What parked runs cost a worker, once its pool has all its threads and connections."""
    worker = system.worker(16, lean=True)

    def park(first: int, end: int) -> tuple[int, int]:
        for number in range(first, end):
            system.start("gated", f"w4-{number}", steps=1)
        if not first:
            time.sleep(1.5)
            worker.thaw()
        until(lambda: time.sleep(1) or system.parked() == end, timeout=900)
        return size_of(worker)

    worker.freeze()  # so that it meets a backlog, and starts every thread that it ever will
    (before, threads_before), (after, threads_after) = park(0, runs), park(runs, 2 * runs)
    yield Figure(f"a worker, with {runs:,} runs parked", before / 2**20, "MiB")
    yield Figure(f"added by {runs:,} more", (after - before) / 2**20, "MiB", at_most=1)
    yield Figure("threads added by those", threads_after - threads_before, "threads", at_most=0)
    if not _is_ours(system):
        raise Cannot("Not run with so many, to save minutes.")
    after, threads_after = park(2 * runs, runs + many)
    yield Figure(f"added by {many:,} more", (after - before) / 1e6, "MB", at_most=5)
    yield Figure("threads added by all those", threads_after - threads_before, "threads", at_most=0)


def w5(system: System) -> Rounds:
    """From `kill -9` of a worker until another goes on with its run. Temporal's lease is its heartbeat's timeout."""
    for lease, target in ((None, 12), (3, 5)):
        system.marks.clear()
        doomed = system.worker(4, lease=lease)
        system.start("stuck", f"w5-{lease}")
        system.marks.wait("stuck")
        heir = system.worker(4, lease=lease)
        assert not system.marks.times("moved"), "The run was taken from a living worker."
        killed = time.monotonic()
        doomed.kill()
        try:
            (moved,) = system.marks.wait("moved", timeout=RESCUE_SECONDS)
        except AssertionError:
            heir.wait_until(lambda: heir.alive, what="taking over")  # noqa: B023 - called at once
            raise Cannot(f"Unaided, the other worker had not gone on after {RESCUE_SECONDS} s.") from None
        heir.terminate()
        setting = f"a lease of {lease} s" if lease else "the usual lease"
        what = f"kill -9 to the next call, with {setting}"
        yield Rivalled(what, moved - killed, "s", at_most=target, times=1, peer="Temporal")


def w6(system: System) -> Rounds:
    """What the database's tables and indexes grow by."""
    system.worker(4)

    def growth(name: str, steps: int, transcript: bool) -> float:
        before = system.stored()
        system.start("chain", name, steps=steps, size=1000, transcript=transcript)
        until(lambda: not system.unfinished(), timeout=300)
        return (system.stored() - before) / 1e6

    growth("w6-first", 2, False)
    yield Rivalled("500 steps that each return 1 KB", growth("w6-plain", 500, False), "MB", times=1)
    short, long = growth("w6-short", 500, True), growth("w6-long", 2000, True)
    yield Figure("the same, each handed all earlier results", short, "MB")
    yield Figure("and 2,000 such steps", long, "MB")
    yield Figure("growth for four times the steps", long / short, "times", at_most=4.4)


def w7(system: System, runs: int = 1000) -> Rounds:
    """One worker holds that many async runs at once. Each awaits a model three times."""
    seconds, connections, threads, size = yield from _agents(system, "async_agent", runs, threads=16)
    yield Rivalled(f"{runs:,} async runs, each waiting 6 s", seconds, "s", times=1)
    yield Figure("its worker's most connections", connections, "connections", at_most=20)
    yield Figure("its most threads", threads, "threads", at_most=50)
    yield Figure("its most memory", size / 2**20, "MiB", at_most=300)


def w8(system: System, runs: int = 200) -> Rounds:
    """The same with sync runs, and a thread for each."""
    seconds, connections, _, _ = yield from _agents(system, "agent", runs, threads=runs)
    yield Rivalled(f"{runs:,} sync runs, each waiting 6 s", seconds, "s", times=1)
    yield Figure("the same", seconds / (CALLS * MODEL_SECONDS), "times the waiting", at_most=1.5)
    yield Figure("its worker's most connections", connections, "connections", at_most=20)


def w9(system: System, count: int = 50) -> Rounds:
    """What durability adds to a turn of a Pydantic AI agent on an instant model, and what it stores."""
    from benchmarks.systems import turns

    if system.name == "LangGraph":
        raise Cannot("Pydantic AI has no integration for it.")
    system.worker(16, agent=True)

    def ms_a_turn(run: Callable[[], object]) -> float:
        system.marks.clear()
        run()
        ms = (system.marks.wait("last")[0] - system.marks.times("first")[0]) * 1000 / count
        until(lambda: not system.unfinished())
        return ms

    bare, added, start = turns.agent(), [], partial(system.start, "turns")
    ms_a_turn(partial(start, "w9-first", count=count))
    before = system.stored()
    for round in range(rounds := 8):
        yield None
        os.environ[MARKS] = str(system.marks.file)  # for the agent that runs in this process, with no engine
        alone = ms_a_turn(lambda: asyncio.run(turns.run(bare, count)))
        added.append(ms_a_turn(partial(start, f"w9-{round}", count=count)) - alone)
    short = ((after := system.stored()) - before) / rounds
    for round in range(2):
        ms_a_turn(partial(start, f"w9-long-{round}", count=2 * count))
    yield Rivalled(f"added to a turn, of {count}", median(added), "ms", times=1)
    yield Rivalled(f"stored by {count} turns", short / 1000, "KB", times=1)
    yield Figure("growth for twice the turns", (system.stored() - after) / 2 / short, "times", at_most=2.2)


def _agents(system: System, workflow: str, runs: int, *, threads: int) -> Generator[None, None, list[float]]:
    """Returns the median seconds until all runs have ended, and the worker's most connections, threads and bytes."""
    if system.name not in ("Holdshort", "DBOS"):
        raise Cannot("Measured only beside DBOS.")
    with psycopg.connect(system.database_url, autocommit=True) as database:

        def connections() -> int:
            query = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()"
            return database.execute(query).fetchall()[0][0]

        own, worker, times, peaks = connections(), system.worker(threads, lease=120), [], [(0, 0, 0)]
        for round in range(3):
            yield None
            worker.freeze()
            for number in range(runs):
                system.start(workflow, f"{workflow}-{round}-{number}")
            began, sampled = time.monotonic(), 0.0
            worker.thaw()
            while system.unfinished():
                assert time.monotonic() - began < 180, "The runs did not end."
                if time.monotonic() - sampled > 1:
                    sampled = time.monotonic()
                    peaks.append((connections() - own, *reversed(size_of(worker))))
                time.sleep(0.1)
            times.append(time.monotonic() - began)
    return [median(times), *map(max, zip(*peaks, strict=True))]


def _is_ours(system: System) -> bool:
    """Returns whether this is Holdshort. Where only it has a target and the work is long, the peers do less."""
    return system.name == "Holdshort"


def _bare_commit(system: System, count: int = 1000) -> float:
    with psycopg.connect(system.database_url, autocommit=True) as connection:
        connection.execute("CREATE TABLE IF NOT EXISTS bare (id bigserial PRIMARY KEY, value text)")
        began = time.perf_counter()
        for _ in range(count):
            connection.execute("INSERT INTO bare (value) VALUES (%s)", ["nothing"], prepare=True)
        return (time.perf_counter() - began) * 1000 / count


def _decisions(
    system: System, name: str, *, runs: int, steps: int, once_parked: Callable[[], object] = bool
) -> list[float]:
    system.marks.clear()
    for number in range(runs):
        system.start("gated", f"w3-{name}-{number}", steps=steps)
    until(lambda: system.parked() == runs, timeout=300)
    once_parked()
    delays = []
    for number in range(runs):
        began = system.decide(f"w3-{name}-{number}")
        delays.append((system.marks.wait("decided", number + 1)[-1] - began) * 1000)
        until(lambda: system.unfinished() == runs - number - 1)  # noqa: B023 - called at once
    return delays


def size_of(process: Process) -> tuple[int, int]:
    """Returns the process's resident bytes and its number of threads."""

    def ps(*options: str) -> list[str]:
        return subprocess.check_output(["ps", *options, "-p", str(process.pid)], text=True).splitlines()[1:]

    return int(ps("-o", "rss")[0]) * 1024, len(ps("-M" if sys.platform == "darwin" else "-L"))


WORKLOADS: dict[str, Callable[[System], Rounds]] = {
    each.__name__: each for each in (w1, w2, w3, w4, w5, w6, w7, w8, w9)
}
