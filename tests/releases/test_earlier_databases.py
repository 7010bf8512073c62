import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from holdshort.approvals.audit import job, keys
from holdshort.approvals.schedules import operations as schedules
from holdshort.runs.enums import Status
from holdshort.runs.models import Run
from holdshort.runs.workers import rescuer
from holdshort.runtime import backups, setup
from holdshort.runtime.config import Config
from holdshort.runtime.django_settings import sqlite
from holdshort.testing.databases import using
from holdshort.testing.harness import Harness
from tests.releases import flows

FORMATS = [1, 2]


@pytest.mark.parametrize("format", FORMATS)
def test_it_opens_whole_and_all_its_runs_can_be_finished(format, tmp_path, own_seal_key):
    dump, config = Path(__file__).with_name(f"{format}.sql").read_text(), Config(home=tmp_path)
    with closing(sqlite3.connect(tmp_path / "backup")) as database:
        database.executescript(dump)
    backups.restore(config, tmp_path / "backup")
    with using(sqlite(config.sqlite_file)), Harness() as harness:
        setup.migrate(config)
        assert set(Run.objects.values_list("status", flat=True)) == set(Status)
        assert job.verify(keys.public_key(dump[:100])).problem == ""

        for workflow in (flows.kept, flows.newer, flows.branches):
            harness.deploy(workflow)
        rescuer.rescue("running", "a-claim")
        harness.advance("3650 days")
        roots = Run.objects.filter(parent=None, continued_from="").values_list("id", flat=True)
        newer = [harness.run(id) for id in roots if id.startswith("new-")]
        runs = {id: harness.run(id) for id in roots if not id.startswith("new-")}
        runs["event"].send("go")
        runs["in-doubt"].gate.edit(value="paid 1.10")
        runs["secret"].gate.edit(value="yes")
        runs["undoing"].gate.approve("it was not undone")
        for id in ("paused", "undoing"):
            runs[id].resume()
        for id in ("failed", "aborted"):
            runs[id].retry()
        for run in runs.values():
            while run.gate:
                run.gate.approve()

        expected = dict.fromkeys(runs, "paid 1.10") | {"half-approved": "paid 200"}
        assert {id: run.output for id, run in runs.items()} == expected
        assert runs["held"].memory == {"given": 1, "quoted": (1, {"a"})}
        if format > 1:
            finish_newer(harness, newer)
        assert job.verify(keys.public_key(dump[:100])).problem == ""


def finish_newer(harness, runs):
    harness.run("new-aborted").retry(by="admin")
    for run in runs:
        while gates := run.current.gates:
            gates[0].approve("it is as it should be", by="admin")
    assert [run.current.output for run in runs] == ["done"] * 12
    assert schedules.run_now(harness.user("admin"), "yearly").team == "finance"
