"""Writes a backup with every state of a run and every kind of entry, as SQL.

python -m tests.releases.make tests/releases/NUMBER.sql
"""

import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import holdshort as hs
from holdshort.runs.state.payloads import Kind
from holdshort.runtime import backups, setup
from holdshort.runtime.config import Config
from tests.releases import flows
from tests.support.waits import until


def add_newer_runs(harness):
    """Adds what format 1 lacks. The id of each run starts with `new-`."""
    from holdshort.approvals.gates import assignment
    from holdshort.approvals.schedules import operations as schedules
    from holdshort.runs.engine import dequeue
    from holdshort.runs.operations import start as run_start
    from holdshort.runs.workers import watchdog

    admin = harness.add_user("admin", role="admin")
    harness.add_policy("writes", effect="hold", match={"memory": "prices"}, deadline="1m")
    harness.add_policy("quick", effect="allow", match={"action": "slow"})

    def start(id, then):
        return harness.start_with(flows.newer, {"then": then, "day": "2030-01-31"}, id=f"new-{id}")

    filed, written = start("filed", "attachment"), start("written", "shared")
    assignment.assign(admin, filed.gate.id, "admin")
    chain = start("chain", "chain")
    harness.advance("2m")
    filed.gate.edit({"drawer": 2}, by="admin")
    written.gate.approve("fine", by="admin")
    reader = start("reader", "reader")
    harness.scope("prices").retract("paper", by="admin")
    reader.gate.approve("fine", by="admin")
    (child,) = chain.current.children
    child.gate.approve("fine", by="admin")
    child.rollback(1, "hard", by="admin")
    child.resume(by="admin")
    for then in ("attachment", "shared", "budget", "rate"):
        start(then, then)
    run_start.start("newer", {"then": "late", "day": "2030-01-31"}, actor="starter", id="new-late")
    harness.work()
    late = harness.run("new-late")
    until(lambda: "late_result" in {entry.kind for entry in late.entries})
    harness.start_with(flows.branches, {}, id="new-branches").send("cancel")

    harness.crash_at("after_effect")
    (doubted := start("doubted", "reader")).gate.approve("fine", by="admin")
    doubted.retry(1, by="admin")
    doubted.gate.approve("fine", by="admin")
    run_start.start("newer", {"then": ""}, actor="starter", id="new-aborted")
    dequeue.take("new-aborted", harness, "another-claim")
    harness.run("new-aborted").abort(by="admin")
    watchdog.release("new-aborted", "another-claim", why="abort")
    schedule = schedules.add(admin, {"name": "yearly", "workflow": "newer", "input": {"then": ""}, "cron": "@yearly"})
    schedules.pause(admin, str(schedule.pk))


def fill() -> str:
    """Gives the public key that it was sealed with."""
    from holdshort.approvals.audit import seals
    from holdshort.runs.engine import dequeue
    from holdshort.runs.models import JournalEntry
    from holdshort.runs.operations import start as run_start
    from holdshort.testing.harness import Harness

    harness = Harness()
    add_newer_runs(harness)
    harness.add_policy("two", effect="hold", quorum=2, match={"arguments": {"amount": {"gt": 100}}})

    def start(id, then=""):
        return harness.start_with(flows.kept, {"then": then}, id=id, memory={"given": 1})

    def paid(id, then=""):
        (run := start(id, then)).gate.approve()
        return run

    for then in ("sleep", "event", "children", "secret"):
        paid(then, then)
    paid("completed").retry(1)
    start("held")
    start("half-approved").gate.edit({"amount": 200}, by="first")
    start("paused").pause()
    start("aborted").abort()
    harness.crash_at("after_effect")
    paid("in-doubt")
    harness.crash_at("before_undo")
    paid("undoing").rollback(1, "hard")
    harness.stub(flows.pay, returns=[hs.NotDone("declined")])
    paid("failed")
    for id in ("running", "queued"):
        run_start.start("kept", {}, actor="starter", id=id)
    dequeue.take("running", harness, "a-claim")
    kinds = set(JournalEntry.objects.values_list("kind", flat=True))
    assert not (lacking := {*Kind, "memory_written", "memory_retracted"} - kinds), lacking
    return seals.seal().key


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home, open(sys.argv[1], "x") as file:
        setup.prepare(config := Config(home=Path(home)))
        print(f"-- Sealed with {fill()}", file=file)
        backups.back_up(config, backup := config.home / "backup.sqlite3")
        with closing(sqlite3.connect(backup)) as database:
            # Tracebacks name files by where they were.
            assert not any(str(Path.cwd()) in line for line in database.iterdump())
            print(*database.iterdump(), sep="\n", file=file)
