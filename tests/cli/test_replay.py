"""A run is exported from an installation, and replayed where there is none."""

import asyncio
import json
import subprocess
import sys
from decimal import Decimal

import pytest
from click.testing import CliRunner

import holdshort as hs
from holdshort.approvals.gates import outside
from holdshort.cli import connection, main
from holdshort.cli import replay as command
from holdshort.runs.db import backend
from holdshort.runs.engine.replay_check import replay_alone
from holdshort.runs.state import payloads
from holdshort.runs.values import decode
from tests.support.deployment import base_environment

pytestmark = pytest.mark.once

FLOWS = """
from decimal import Decimal
import holdshort as hs

@hs.step
def price(item): {price}

@hs.action
def buy(amount): return "bought"

@hs.workflow
def order(item):
    amount = {first}(item)
    {then}
"""
BUYS = "return f'{buy(amount)} for {amount}'"


@pytest.fixture
def export(holdshort, monkeypatch, tmp_path):
    def export(id):
        monkeypatch.setattr(connection, "reader", connection.in_process)
        result = CliRunner().invoke(main, ["runs", "export", id])
        (tmp_path / "run.json").write_text(result.stdout)
        return result

    return export


@pytest.fixture
def replay(tmp_path):
    def replay(then=BUYS, first="price", typed=""):
        (tmp_path / "flows.py").write_text(FLOWS.format(price="raise SystemExit(9)", first=first, then=then))
        command = [sys.executable, "-B", "-m", "holdshort", "replay", "run.json", "--app", "flows.py"]
        done = subprocess.run(
            command, cwd=tmp_path, env=base_environment(), input=typed, capture_output=True, text=True
        )
        assert (done.stderr, (tmp_path / ".holdshort").exists()) == ("", False)
        return done.returncode, done.stdout

    return replay


@hs.step
def price(item):
    hs.memory.put("item", item, sensitive=item == "medicine")
    return Decimal("4.20")


@hs.action
def buy(amount):
    return "bought"


@hs.workflow
def order(item):
    amount = price(item)
    return f"{buy(amount)} for {amount}"


def test_a_breakpoint_sees_recorded_values_and_a_difference_from_the_record_is_told(holdshort, export, replay):
    run = holdshort.start(order, "tape")
    export(run.id)
    status, said = replay(f"breakpoint()\n    {BUYS}", typed="p amount\nc\n")
    assert (status, "Decimal('4.20')" in said, "stops at step 2, buy, which" in said) == (0, True, True)
    run.gate.approve()
    export(run.id)
    status, said = replay("return buy(amount)")
    assert (status, said.splitlines()[1:]) == (1, ['It returns "bought"', 'On record it returned "bought for 4.20"'])
    status, said = replay("return amount / 0")
    assert (status, 'flows.py", line 14, in order' in said, "It fails with DivisionByZero" in said) == (1, True, True)


@hs.workflow
async def shop(items):
    return await asyncio.gather(*(price.aio(item) for item in items))


@hs.workflow
def helper():
    return hs.memory.get("item"), hs.now().year > 2000


@hs.workflow(budget="1")
def parent():
    price("tape")
    hs.sleep("1m")
    hs.memory.shared("shop").put("open", True)
    return hs.gather([hs.spawn(helper), hs.spawn(shop, ["a", "b"])]), hs.patched("new")


def test_async_parent_and_child_runs_replay_to_their_own_output_with_no_query(holdshort, export, tmp_path):
    run = holdshort.start(parent)
    holdshort.advance("1m")
    for each in (run, *run.children):
        export(each.id)
        with (tmp_path / "run.json").open("rb") as file, backend.get_connection().execute_wrapper(pytest.fail):
            outcome = replay_alone(command._read(file), {"parent": parent})
        assert isinstance(outcome, payloads.Completed)
        assert decode(outcome.output) == each.output
    assert len(run.children) == 2


def test_a_masked_run_is_not_exported(holdshort, export):
    refused = export(holdshort.start(order, "medicine").id)
    assert (refused.exit_code, refused.stdout, "holdshort runs reveal" in refused.stderr) == (1, "", True)


def test_the_run_of_an_outside_agent_is_said_to_have_no_code(holdshort, export, tmp_path):
    gate, _ = outside.ask(holdshort.user("ada"), outside.Request(action="deploy"))
    export(gate.run_id)
    refused = CliRunner().invoke(main, ["replay", str(tmp_path / "run.json"), "--app", "flows.py"])
    assert (refused.exit_code, "an agent that runs elsewhere" in refused.stderr) == (1, True)


def test_a_file_is_read_as_a_shell_saved_it_and_one_with_a_gap_is_refused(holdshort, export, tmp_path):
    text, file = export(holdshort.start(order, "tape").id).stdout, tmp_path / "run.json"
    file.write_text(text, "utf-16")
    with file.open("rb") as opened:
        assert len(command._read(opened).steps) == 2
    whole = json.loads(text)
    for bad in ("", text[:-50], "[1]", json.dumps(whole | {"entries": whole["entries"][1:]})):
        file.write_text(bad)
        assert "not a whole exported run" in CliRunner().invoke(main, ["replay", str(file), "--app", "x"]).stderr
