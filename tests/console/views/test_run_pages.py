import asyncio
import re
from decimal import Decimal
from unittest.mock import Mock

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

import holdshort as hs
from holdshort.console.apps import console_app
from holdshort.runs.db import backend
from holdshort.runs.journal import sql as journal_sql
from holdshort.runs.models import Run
from tests.console import flows
from tests.console.client import response_text
from tests.support import shop

pytestmark = pytest.mark.once


def test_a_run_starts_once_from_a_form_made_of_its_schema(holdshort, console_user):
    holdshort.deploy(flows.greeting)
    ada = console_user()
    form = ada.form("/start/?workflow=greeting", "/start/run/")
    assert "input.name: is required" in response_text(ada.send(form))

    typed = {"input.name": "Sam", "input.loud": "true", "input.price!null": None, "input.price": "0,10"}
    assert ada.send(form, typed).url == ada.send(form, typed).url
    assert holdshort.run(Run.objects.get().id).output == ["Sam", 2, True, Decimal("0.10")]


def test_failed_runs_are_retried_together_and_others_are_paused_and_aborted(holdshort, console_user, world):
    holdshort.stub(shop.assess, returns=[OSError("no route"), OSError("no route"), Decimal(5)])
    runs, ada = [holdshort.start(shop.refund_order, order) for order in ("A1", "A2")], console_user()
    assert ada.read("/runs/", status="failed").count('<span class="toned bad">OSError: no route') == 2

    def to_both(operation, **fields):
        response = ada.post(f"/selected/runs/{operation}/", {"id": [run.id for run in runs], **fields})
        return response.status_code, {run.status for run in runs}

    assert to_both("retry") == (422, {"failed"})
    assert to_both("retry", reason="the route is back") == (302, {"waiting"})
    assert "a decision on refund" in ada.read("/runs/")
    assert to_both("pause", reason="lunch", until="in 1h30") == (302, {"paused"})
    holdshort.advance("91m")
    assert to_both("resume", reason="back") == (409, {"waiting"})
    assert to_both("abort", reason="not needed") == (302, {"aborted"})


def test_a_button_that_would_be_refused_says_why_in_the_refusals_words(holdshort, console_user, world):
    run, ada = holdshort.start_with(shop.refund_order, {"order_id": "A1"}, id="a"), console_user()
    assert 'data-why="Run a' not in ada.read("/runs/a/")
    run.abort()
    page = ada.read("/runs/a/")
    for why in ("is aborted, so it cannot be paused.", "is aborted already.", "is aborted, and takes no more events."):
        assert f'data-why="Run a {why}"' in page


def test_a_retry_shows_its_plan_and_refuses_a_stale_one(holdshort, console_user, world):
    run, ada = holdshort.start_with(shop.refund_and_tell, {"order_id": "A7"}, memory={"limit": "480"}), console_user()
    run.gate.approve()
    page = f"/runs/{run.id}/retry/?step=1"
    stale = ada.form(page, "confirm/")
    run.gate.approve()
    assert "has changed since that plan" in response_text(ada.send(stale, reason="again"))
    assert ada.send(ada.form(page, "confirm/"), reason="again", plan=None).status_code == 409

    action, fields = ada.form(page, "confirm/")
    refund = [name for name in fields if name.startswith("fate.")][-1]
    edits = {"memory.limit": "120", "instructions": "Be strict.", refund: "undo", "reason": "a stale limit"}
    plan = response_text(ada.send((action.replace("confirm", "plan"), fields), edits))
    assert all(said in plan for said in ("<ins>120</ins>", "<ins>Be strict.</ins>", "will be undone"))
    assert world.taken_back == []
    ada.send((action, fields), edits)

    assert (world.taken_back, run.gate.arguments["amount"]) == ([("A7", Decimal(480))], Decimal(120))
    assert ada.read(f"/runs/{run.id}/").count(">set aside<") == 3
    assert "This step was set aside" in ada.read(f"/runs/{run.id}/", step=3)


def test_a_retry_may_change_a_steps_arguments_or_give_its_output(holdshort, console_user, world):
    run, ada = holdshort.start(shop.refund_order, "A7"), console_user()
    page = f"/runs/{run.id}/retry/?step=1"
    ada.send(ada.form(page, "confirm/"), replace_output="on", output="99,90", reason="known")
    assert (run.gate.arguments["amount"], world.calls) == (Decimal("99.90"), ["assess"])

    ada.send(ada.form(f"/runs/{run.id}/retry/?step=2", "confirm/"), {"arguments.order_id": "A8"}, reason="a typo")
    assert run.gate.title == "Refund 99.90 on A8"


def test_memory_is_shown_at_a_checkpoint_searched_compared_and_traced(holdshort, console_user, world):
    run, ada = holdshort.start_with(shop.refund_order, {"order_id": "A7"}, memory={"limit": "480"}), console_user()
    page = f"/runs/{run.id}/memory/"

    def keys(**query):
        return [key for key in ("limit", "assessed") if f">{key}</a>" in ada.read(page, **query)]

    assert (keys(), keys(at=0), keys(since=0), keys(q="limit")) == (
        ["limit", "assessed"],
        ["limit"],
        ["assessed"],
        ["limit"],
    )
    assert "Step 1, assess" in ada.read(f"{page}1.0/")
    assert "has no checkpoint 9" in response_text(ada.get(page, {"at": 9}))
    assert f"{page}1.0/" in ada.read("/search/", q="LIMIT")


def test_a_long_run_shows_a_window_and_reads_only_that(holdshort, console_user, monkeypatch):
    run, ada = holdshort.start(flows.counting, 400), console_user()
    assert "Steps 342 to 401 of 401" in ada.read(f"/runs/{run.id}/")
    ada.send(ada.form(f"/runs/{run.id}/", "event/"), value="now")
    read, whole = [], journal_sql.read_entries
    monkeypatch.setattr(journal_sql, "read_entries", lambda *a, **k: read.extend(found := whole(*a, **k)) or found)

    assert "Completed after 402 steps" in ada.read(f"/runs/{run.id}/")
    assert 60 <= len(read) < 70
    assert ada.read(f"/runs/{run.id}/", step=200).count('class="step"') == 60
    assert len(read) < 140


def test_a_maintenance_window_is_scheduled_announced_and_deleted(holdshort, console_user):
    run, ada = holdshort.start(shop.await_go), console_user()
    ada.send(ada.form("/maintenance/", "add/"), until="in 2 hours", reason="an upgrade")
    assert (run.status, "<b>Maintenance.</b>" in ada.read("/gates/")) == ("paused", True)
    ada.send(ada.form("/maintenance/", "delete/"))
    assert run.status == "waiting"
    assert "cancelled maintenance of all workflows" in ada.read("/audit/")


@pytest.mark.both
def test_no_page_asks_more_queries_as_data_grows(holdshort, console_user, world, monkeypatch):
    ada = console_user()
    prepared = Mock(wraps=backend.execute)  # these pass Django's cursor by
    monkeypatch.setattr(backend, "execute", prepared)

    def queries(size):
        for _ in range(size):
            holdshort.start(shop.refund_and_tell, "A7").gate.approve()
        fan, gate = holdshort.start(flows.fanning, size), holdshort.start(shop.refund_order, "A7").gate
        pages = ["/", "/gates/", "/gates/?tab=settled", f"/gates/{gate.id}/", "/runs/", f"/runs/{fan.id}/"]
        counted = {}
        for place, page in enumerate(
            [*pages, f"/runs/{fan.id}/memory/", "/audit/?all=1", "/workers/", "/search/?q=A7"]
        ):
            console_app().cache.clear()
            prepared.reset_mock()
            with CaptureQueriesContext(connection) as asked:
                ada.read(page)
            counted[place] = (len(asked), prepared.call_count)
        return counted

    few = queries(1)
    assert all(all(counts) for counts in few.values())
    assert queries(6) == few


@hs.step
async def look_up(name: str) -> str:
    await asyncio.sleep(0.2)
    return name


@hs.action(title="Invite {name}")
def invite(name: str) -> None: ...


@hs.workflow
async def invite_all():
    names = await asyncio.gather(look_up.aio("Ann"), look_up.aio("Bo"))
    await asyncio.gather(*map(invite.aio, names))


def test_an_async_run_shows_overlapping_bars_every_open_gate_and_the_siblings_of_a_retry(holdshort, console_user):
    run, ada = holdshort.start(invite_all), console_user()
    page = ada.read(f"/runs/{run.id}/")
    bars = [
        (float(x), float(x) + float(w))
        for x, w in re.findall(r'<rect class="\w+" x="([\d.]+)%" width="([\d.]+)%', page)
    ]
    assert len(bars) == 2
    assert max(start for start, _ in bars) < min(end for _, end in bars)
    assert re.findall(r'<li id="open-gate-(\w+)"', page) == [gate.id for gate in run.gates]
    assert "beside 1 other wait" in page
    assert "will be made again: 3 invite (its gate is withdrawn)." in ada.read(f"/runs/{run.id}/retry/", step=4)
    assert [(step["number"], step["sibling"]) for step in run.retry(1, dry_run=True).shown()["steps"]] == [
        (1, False),
        (2, True),
        (3, False),
        (4, False),
    ]


@hs.workflow(name="pay  out", team="north  east")
def spaced_out() -> None:
    pass


@pytest.mark.parametrize("path", ["/start/", "/schedules/new/", "/runs/"])
def test_a_list_of_workflows_sends_the_chosen_name_with_all_its_spaces(holdshort, console_user, path):
    """A browser joins the spaces in the text of an option that has no value."""
    holdshort.deploy(spaced_out)
    page = console_user("root", "admin").read(path, workflow="pay  out", team="north  east")
    assert '<option value="pay  out" selected>' in page
    assert path != "/runs/" or '<option value="north  east" selected>' in page


def test_the_filters_of_runs_show_a_workflow_and_a_team_that_are_no_longer_published(holdshort, console_user):
    page = console_user("root", "admin").read("/runs/", workflow="retired", team="disbanded")
    assert re.findall(r'<option value="(\w*)" selected>', page) == ["retired", "disbanded"]


def test_an_undo_that_was_cut_off_is_shown_on_the_run_and_in_a_plan(holdshort, console_user, world):
    run = holdshort.start(shop.refund_order, "A1")
    while run.gate:
        run.gate.approve()
    ada = console_user()
    assert "possibly undone" not in ada.read(f"/runs/{run.id}/")
    holdshort.crash_at("after_undo")
    run.rollback(1, "hard")
    run.abort("enough")

    assert "possibly undone" in ada.read(f"/runs/{run.id}/")
    assert any("may or may not have been undone" in note for note in run.retry(1, dry_run=True).notes)
