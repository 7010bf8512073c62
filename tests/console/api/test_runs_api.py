from decimal import Decimal

import pytest
from django.test import Client

from tests.support.shop import await_go, pay, refund_and_tell, refund_order


@pytest.fixture(autouse=True)
def deployed(holdshort):
    for workflow in (await_go, pay, refund_and_tell, refund_order):
        holdshort.deploy(workflow)


def start(caller, id="r", **more):
    return caller.post("/runs", workflow="refund_order", input={"order_id": "A7"}, id=id, **more)


def test_a_run_is_started_once_for_one_id(ada):
    assert [start(ada).status_code, start(ada).status_code] == [201, 200]
    other = ada.post("/runs", workflow="refund_order", input={"order_id": "B1"}, id="r")
    assert (other.status_code, other["Content-Type"]) == (409, "application/problem+json")
    assert (other.json()["state"], other.json()["by"]) == ("waiting", "ada")
    run = ada.get("/runs/r").json()
    assert (run["input"], run["waiting_on"]["kind"], run["waiting_on"]["name"]) == (
        {"order_id": "A7"},
        "gate",
        "refund",
    )


@pytest.mark.once
@pytest.mark.parametrize(
    ("body", "field", "cause"),
    [
        ({"workflow": "refund_ordr"}, "workflow", "Did you mean 'refund_order'"),
        ({"workflow": "refund_order"}, "input.order_id", "required"),
        ({"workflow": "refund_order", "input": {"order_id": 7}}, "input.order_id", "text"),
        ({"workflow": "pay", "input": {"amount": 1}, "inputs": {}}, "inputs", "not a field"),
        ({"workflow": "pay", "input": {"amount": 1}, "id": "a/b"}, "id", "letter or digit"),
        ({"workflow": "pay", "input": {"amount": 1}, "memory": {"decision:1": 1}}, "memory", "only facts"),
        ({}, "workflow", "required"),
        ('{"workflow": ', "body", "not valid JSON"),
        ("[]", "body", "JSON object"),
        (None, "body", "required"),
    ],
)
def test_a_start_that_does_not_fit_names_the_field_and_starts_nothing(ada, body, field, cause):
    refused = ada.send("POST", "/runs", body)
    assert (refused.status_code, refused.json()["field"]) == (422, field)
    assert cause in refused.json()["detail"]
    assert ada.items("/runs") == []


def test_an_amount_keeps_every_digit(ada, holdshort, world):
    ada.send("POST", "/runs", '{"workflow": "pay", "id": "r", "input": {"amount": 12345678901234567.890}}')
    holdshort.run("r").gate.approve()
    assert [str(amount) for _, amount in world.paid] == ["12345678901234567.890"]


def test_lists_are_filtered_and_paged(ada):
    for number in range(5):
        start(ada, f"r{number}")
    ada.post("/runs/r2/abort", reason="a duplicate")
    seen, query = [], {}
    while page := ada.get("/runs", status="waiting", limit=3, **query).json():
        seen += [run["id"] for run in page["items"]]
        if not page["next"]:
            break
        query = {"cursor": page["next"]}
    assert seen == ["r4", "r3", "r1", "r0"]
    assert [run["id"] for run in ada.items("/runs", q="a7 R3")] == ["r3"]
    assert ada.items("/runs", q="100%\x00", workflow="\x00") == []
    for query in ({"cursor": "nonsense"}, {"limit": 501}, {"status": "asleep"}, {"state": "waiting"}):
        refused = ada.get("/runs", **query)
        assert (refused.status_code, refused.json()["field"]) == (422, next(iter(query)))


def test_steps_memory_and_journal_tell_what_happened(ada):
    start(ada, memory={"limit": "90"})
    assess, refund = ada.items("/runs/r/steps")
    assert (assess["name"], assess["output"], assess["attempts"], assess["writes"]) == ("assess", "90", 1, ["assessed"])
    assert (refund["kind"], refund["status"], refund["arguments"]["amount"]) == ("action", "waiting", "90")
    (limit,) = [read for read in assess["reads"] if read["kind"] == "fact"]
    assert (limit["key"], limit["author"]) == ("limit", "ada")

    assert [entry["key"] for entry in ada.items("/runs/r/memory", at=0)] == ["limit"]
    assert ada.items("/runs/r/memory", q="assessed", kind="fact")[0]["value"] == "90"
    assert [change["key"] for change in ada.items("/runs/r/memory/difference", since=0, kind="fact")] == ["assessed"]
    assert ada.get("/runs/r/memory/lineage", entry=limit["id"]).json()["read_by"] == [1]
    assert ada.get("/runs/r/memory", at=9).json()["field"] == "at"

    kinds = [entry["kind"] for entry in ada.items("/runs/r/journal", after=2)]
    assert kinds == ["step_completed", "action_proposed", "gate_opened", "waiting"]


def test_an_event_is_delivered_once(ada):
    ada.post("/runs", workflow="await_go", id="r")
    assert [ada.post("/runs/r/events/go", value={"n": 1}, id="e").status_code for _ in range(2)] == [202, 202]
    assert ada.get("/runs/r").json()["output"] == {"n": 1}
    assert len(ada.items("/audit", kind="event_sent")) == 1


def test_a_retry_shows_its_plan_and_refuses_a_stale_one(ada, holdshort, world):
    ada.post("/runs", workflow="refund_and_tell", input={"order_id": "A7"}, id="r")
    holdshort.run("r").gate.approve()
    asked = {"from_step": 1, "memory": {"limit": "120"}, "effects": {"2": "undo"}, "reason": "a stale limit"}
    plan = ada.post("/runs/r/retry", **asked, dry_run=True).json()
    assert [(effect["title"], effect["fate"]) for effect in plan["effects"]] == [("Refund 480 on A7", "undo")]
    assert world.taken_back == []

    assert ada.post("/runs/r/pause", reason="looking", until="in 2h").json()["status"] == "paused"
    assert ada.post("/runs/r/retry", **asked, plan=plan["plan"]).status_code == 409
    assert ada.post("/runs/r/retry", **asked).status_code == 200
    assert world.taken_back == [("A7", Decimal(480))]
    steps = [(step["number"], step["output"], step["set_aside"]) for step in ada.items("/runs/r/steps", all="true")]
    assert steps[:2] == [(1, "480", True), (1, "120", False)]

    assert (
        ada.post("/runs/r/rollback", from_step=1, mode="memory", then="abort", reason="x").json()["status"] == "aborted"
    )
    assert ada.post("/runs/r/rollback", from_step=7, mode="hard", reason="x").json()["field"] == "from_step"
    assert ada.post("/runs/r/resume", reason="x").status_code == 409


def test_a_maintenance_window_pauses_runs_until_it_is_deleted(ada):
    start(ada)
    window = ada.post("/maintenance", **{"from": "now", "until": "in 1h", "reason": "an upgrade"}).json()
    assert ada.items("/maintenance") == [window]
    assert "from" in window
    assert ada.get("/runs/r").json()["status"] == "paused"
    assert ada.send("DELETE", f"/maintenance/{window['id']}").status_code == 204
    assert ada.get("/runs/r").json()["status"] == "waiting"


def test_an_agent_sees_only_its_own_runs_and_a_viewer_changes_nothing(ada, caller):
    bot, vic = caller("bot", "agent"), caller("vic", "viewer")
    start(ada, "hers")
    start(bot, "its")
    assert [run["id"] for run in bot.items("/runs")] == [gate["run"] for gate in bot.items("/gates")] == ["its"]
    for path in ("", "/steps", "/memory", "/journal"):
        assert [caller.get(f"/runs/hers{path}").status_code for caller in (bot, vic)] == [404, 200]
    assert start(bot, "hers").status_code == 409
    assert bot.post("/runs/hers/events/go").status_code == 404
    assert bot.get("/audit").status_code == 403
    assert start(vic, "his").status_code == 403
    for operation in ("pause", "resume", "abort", "retry"):
        assert [caller.post(f"/runs/its/{operation}", reason="x").status_code for caller in (bot, vic)] == [403, 403]


@pytest.mark.once
def test_only_the_document_is_open_to_all(ada):
    nobody = Client(headers={"Host": "localhost"})
    refused = nobody.get("/api/v1/runs", headers={"Authorization": "Bearer hs_wrong"})
    assert (refused.status_code, refused["WWW-Authenticate"], refused.json()["status"]) == (401, "Bearer", 401)
    assert "/api/v1/gates/{id}/decision" in nobody.get("/api/v1/openapi.json").json()["paths"]
    assert ada.get("/run").json()["status"] == ada.get("/").json()["status"] == 404


def test_a_run_waits_for_its_start_also_across_a_pause_and_an_event(ada, holdshort):
    waiting = start(ada, start_at="in 2h").json()
    assert (waiting["status"], waiting["waiting_on"]["kind"]) == ("waiting", "start")
    assert start(ada, start_at="in 3h").json()["waiting_on"] == waiting["waiting_on"]
    for change in ("pause", "resume"):
        assert ada.post(f"/runs/r/{change}", reason="a look").status_code == 200
    assert ada.post("/runs/r/events/go").status_code == 202
    holdshort.advance("119m")
    assert (holdshort.run("r").waiting_on, holdshort.run("r").steps) == ("start", [])
    holdshort.advance("2m")
    assert holdshort.run("r").waiting_on == "gate"


@pytest.mark.once
def test_a_start_in_the_past_is_now_and_an_unreadable_one_is_refused(ada, holdshort):
    assert start(ada, start_at="yesterday").status_code == 201
    assert holdshort.run("r").waiting_on == "gate"
    for text, cause in (("03/04/2036", "could mean"), ("soon", "not a date"), ("9999-01-01", "too far")):
        refused = start(ada, id="other", start_at=text)
        assert (refused.status_code, cause in refused.json()["detail"]) == (422, True)
