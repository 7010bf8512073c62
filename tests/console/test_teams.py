"""Finance and HR share one installation. An HR operator finds nothing of finance's runs, and can change none."""

import re
from datetime import timedelta
from html import unescape

import pytest
from django.test import Client

import holdshort as hs
from holdshort.approvals import memory_operations, run_operations
from holdshort.approvals.access import accounts, tokens
from holdshort.approvals.alerts import acknowledgements, alarms, rules
from holdshort.approvals.alerts.models import Alert
from holdshort.approvals.audit import job, retention
from holdshort.approvals.gates import assignment, outside
from holdshort.approvals.gates import queries as gate_queries
from holdshort.approvals.gates.models import Gate
from holdshort.approvals.notifications import channels
from holdshort.approvals.notifications.models import Delivery
from holdshort.approvals.policies import store
from holdshort.approvals.reports import insights, policy_warnings, trends
from holdshort.approvals.schedules import operations as schedules
from holdshort.console.apps import console_app
from holdshort.console.live import renderer
from holdshort.runs.db.clock import clock
from holdshort.runs.errors import Conflict, Forbidden, Invalid, NotFound
from holdshort.runs.models import JournalEntry, Run, StoredFile
from tests.console.client import ConsoleClient
from tests.console.test_every_route import API, PAGES
from tests.console.test_secrets import Reader
from tests.support.receivers import Receiver

pytestmark = [pytest.mark.once, pytest.mark.alerts]

MARK = "zq"  # in every id, key, value and reason of finance's runs
rules_scope = hs.memory.shared("rules")


@hs.step
def assess(payee: str) -> int:
    hs.report(cost=7, confidence=0.9)
    hs.attach(f"{MARK} slip.txt", payee)
    hs.memory.put(f"{MARK} fact", payee)
    rules_scope.put(f"{MARK} key", payee)
    hs.memory.shared(f"{MARK} scope").put("limit", payee)
    return rules_scope.get("limit")


@hs.action(title="Pay {payee}")
def pay(payee: str) -> str:
    return payee


@hs.workflow(team=" Finance")
def payroll(payee: str, again: bool = False):
    if again:
        hs.continue_as_new(payee=payee)
    assess(payee)
    hs.gather([hs.spawn(pay, payee)])
    return pay(f"{payee} again")


@hs.workflow(team="finance")
def audit_books():
    hs.memory.put("note", MARK, sensitive=True)
    raise RuntimeError(MARK)


@hs.workflow
def picnic():
    return rules_scope.get("limit"), pay("the baker")


def add_finance_runs(holdshort, fay, root):
    """Returns finance's run that waits at a gate."""
    waiting = holdshort.start_with(payroll, {"payee": f"{MARK} ltd"}, id=f"{MARK}-1", by="bot")
    waiting.gate.edit({"payee": f"{MARK} plc"}, reason=MARK, by="fay")
    holdshort.start_with(payroll, {"payee": MARK, "again": True}, id=f"{MARK}-chain", by="bot")
    failed = holdshort.start_with(audit_books, {}, id=f"{MARK}-failed", by="bot")
    run_operations.reveal(fay, failed.id, reason=MARK)
    holdshort.start_with(audit_books, {}, id=f"{MARK}-pruned", by="bot")
    outside.ask(fay, outside.Request(id=f"{MARK}-outside", action="pay", arguments={"payee": MARK}, team="finance"))
    alarms.raise_alarm(f"{MARK} went through late.", run=Run.objects.get(id=failed.id))
    nightly = {"name": f"{MARK} nightly", "workflow": "audit_books", "every": "1 day"}
    schedules.run_now(fay, str(schedules.add(fay, nightly).pk), reason=MARK)
    schedules.add(holdshort.add_user("flint", groups=["finance"]), nightly | {"name": f"{MARK} orphan"})
    accounts.change_user("flint", active=False, actor="system")  # which pauses that one, with an alarm
    holdshort.advance("10s")
    acknowledgements.acknowledge(fay, str(Alert.objects.filter(run=waiting.id).first().pk), note=MARK)
    acknowledgements.acknowledge_all(root, "open", note="seen")
    retention.require_intact()
    retention.prune([retention.one(f"{MARK}-pruned")], actor="system")
    return waiting


@pytest.fixture
def company(holdshort, own_seal_key):
    """Has runs of finance and one that is everyone's. Gives what may stand for each part of a path, for the latter."""
    root, fay = holdshort.add_user("root", role="admin"), holdshort.add_user("fay", groups=["finance"])
    holdshort.add_user("bot", role="agent")
    holdshort.scope("rules").put("limit", 50)
    with Receiver() as everyone, Receiver() as finance:
        channel = channels.add(root, name="all", kind="webhook", target=everyone.url)
        channels.add(root, name="money", kind="webhook", target=finance.url, team="finance")
        notify = {"notify": ["all", "money"]}
        policy = store.add(root, {"name": "tell", "effect": "hold", "match": {"action": "pay"}} | notify)
        rule = rules.add(root, {"name": "open", "condition": "gate_open", "after": "1s"} | notify)
        public = holdshort.start_with(picnic, {}, id="picnic")
        add_finance_runs(holdshort, fay, root)
        schedule = schedules.add(root, {"name": "outing", "workflow": "picnic", "every": "1 day"})
        alert = Alert.objects.filter(run="picnic").first()
        yield {
            "run": [public.id],
            "gate": [public.gate.id],
            "alert": [alert.pk],
            "scope": ["rules"],
            "attachment": [],
            "static_file": [],
        } | {
            name: [each.pk]
            for name, each in (("channel", channel), ("policy", policy), ("rule", rule), ("schedule", schedule))
        }


def reader(holdshort, name, groups, ids):
    found = Reader(holdshort, name, "operator", ids)
    accounts.change_user(name, groups=groups, actor="system")
    return found


def with_traces(texts):
    """Returns the places that hold the mark, or an id that the engine gave to a run or gate of finance."""
    ids = [
        *Run.objects.filter(team="finance").values_list("id"),
        *Gate.objects.filter(team="finance").values_list("id"),
    ]
    trace = re.compile("|".join([rf"(?<![\w+-]){MARK}[ \-\"<]", *(re.escape(id) for (id,) in ids)]))
    return {where for where, text in texts.items() if trace.search(unescape(text))}


def everything(who):
    """Returns the text of every route that changes nothing, of searches, of the exports and of the socket."""
    viewing = [
        (path, route) for path, route in (*PAGES.items(), *API) if route.method == "GET" and "{entry}" not in path
    ]
    urls = [url for url in who.urls(viewing, {}) if "{" not in url and "entry=" not in url]
    searched = ["/search/?q=pay", "/search/?q=fact", "/memory/?q=key", "/memory/?scope=rules", "/audit/?all=1"]
    searched += ["/gates/?tab=all", "/gates/?tab=settled", "/runs/?team=finance", "/alerts/?status=acknowledged"]
    pages = [url for url in urls if url.partition("?")[0].endswith("/")] + searched
    texts = {url: who.client.get(url).text for url in pages}
    routes = [url for url in urls if url not in pages] + ["/audit?limit=500", "/memory?scope=rules&q=key"]
    texts |= {url: who.api.get(f"/api/v1{url}").text for url in routes}
    previews = {
        "/policies/preview": [
            {"match": match, "name": "p", "effect": "hold"} for match in ({}, {"memory": "*"}, {"confidence_below": 1})
        ],
        "/alert-rules/preview": [{"condition": condition, "after": "1s"} for condition in ("gate_open", "failed")],
        "/memory/retract": [{"scope": "rules", "key": "limit", "dry_run": True}],
        "/audit/verify": [{}],
    }
    for path, bodies in previews.items():
        answers = [who.api.post(f"/api/v1{path}", body, content_type="application/json") for body in bodies]
        assert {answer.status_code for answer in answers} == {200}
        texts[path] = "".join(answer.text for answer in answers)
    for format in ("jsonl", "csv"):
        texts[format] = b"".join(who.client.post("/audit/export/", {"format": format}).streaming_content).decode()
    live = [url for url in pages if not url.startswith(("/login", "/settings/?"))]
    return texts | {f"socket {url}": text for url, text in who.updates(live).items()}


@pytest.mark.both
def test_an_outsider_finds_no_trace_on_any_route_and_a_member_does(holdshort, company):
    member = with_traces(everything(reader(holdshort, "flo", ["finance"], company)))
    expected = {
        "/runs",
        "/gates",
        "/audit",
        "/alerts",
        "/memory",
        "/deliveries",
        "/policies/preview",
        "/memory/retract",
    }
    expected |= {"/schedules", "/schedules/", "socket /schedules/"}
    expected |= {"/", "/runs/", "/search/?q=fact", "/alert-rules/preview", "jsonl", "csv"}
    assert expected | {"socket /runs/", "socket /gates/"} <= member
    assert with_traces(everything(reader(holdshort, "hal", ["hr"], company))) == set()

    told = {
        name: " ".join(str(vars(each)) for each in Delivery.objects.filter(channel=name)) for name in ("all", "money")
    }
    assert (with_traces(told), "picnic" in told["all"]) == ({"money"}, True)


def test_every_route_about_a_team_s_run_is_a_404_and_changes_nothing(holdshort, company):
    run = holdshort.run(f"{MARK}-1")
    hidden = {"run": run.id, "masked_run": f"{MARK}-failed", "paused_run": run.id, "gate": run.gate.id, "entry": "1.0"}
    hidden |= {
        "alert": Alert.objects.filter(run=run.id).first().pk,
        "scope": f"{MARK} scope",
        "masked_scope": f"{MARK} scope",
        "attachment": StoredFile.objects.get(run=run.id).id,
    }
    hidden |= {"request": f"{MARK}-outside", "cleared_request": f"{MARK}-outside"}
    hidden |= {"schedule": 1, "paused_schedule": 2}
    others = {"fresh": "go", "operation": "abort", "retry_plan": "x", "rollback_plan": "x"}
    hal, before, statuses = reader(holdshort, "hal", ["hr"], company), JournalEntry.objects.latest("id").pk, {}

    def fill(value):
        if isinstance(value, dict | list):
            return {k: fill(v) for k, v in value.items()} if isinstance(value, dict) else list(map(fill, value))
        return value.format(**hidden, **others) if isinstance(value, str) else value

    for prefix, client, table in (("", hal.client, PAGES.items()), ("/api/v1", hal.api, API)):
        for path, route in table:
            if hidden.keys() & set(re.findall(r"\{(\w+)\}", f"{path} {route.send}")):
                url, sent, json = (
                    prefix + fill(path),
                    fill(route.send),
                    {"content_type": "application/json"} if prefix else {},
                )
                send = getattr(client, route.method.lower())
                answer = send(f"{url}?{sent}") if route.method == "GET" else send(url, sent, **json)
                statuses[prefix + path] = answer.status_code
                assert f"Pay {MARK}" not in answer.text
    # A list answers for each of its items, and to write to a key that is taken is a conflict.
    lists = {"/api/v1/gates/decisions": 200, "/api/v1/memory": 409}
    lists |= {"/selected/gates/": 200, "/selected/gates/preview/": 200}
    assert {path: status for path, status in statuses.items() if status != 404} == lists
    assert len(statuses) > 50
    assert set(JournalEntry.objects.filter(id__gt=before).values_list("kind", flat=True)) <= {"decision_refused"}


def test_counts_charts_metrics_and_shared_renderings_leave_other_teams_out(holdshort, company):
    hal, fay = holdshort.add_user("hal", groups=["hr"]), holdshort.user("fay")
    assert [sum(trends.measure(user).costs) for user in (hal, fay)] == [0, 14]
    assert [gate_queries.count_open(user) for user in (hal, fay)] == [1, 4]
    seen = [insights.measure(user) for user in (hal, fay)]
    assert [(sum(each.cost for each in found.slices), len(found.operators)) for found in seen] == [(0, 0), (14, 1)]
    assert [each.workflow for each in seen[0].workflows] == ["picnic"]
    console_app().cache.clear()
    for_fay, for_hal = renderer.for_each([fay, hal], renderer.PageRequest("/runs/", "UTC", 1), {})
    assert with_traces({"fay": str(for_fay.regions), "hal": str(for_hal.regions)}) == {"fay"}
    client, admin = ConsoleClient(holdshort, "vic", "viewer", ()).client, tokens.add("root", actor="system")
    opened = [client.get("/metrics", headers=h).text for h in ({}, {"Authorization": f"Bearer {admin}"})]
    assert [re.search(r'open_gates{kind="action"} (\d)', text)[1] for text in opened] == ["1", "4"]
    assert job.verify().problem == ""


def test_a_group_that_a_policy_asks_sees_that_gate_and_nothing_else(holdshort):
    holdshort.add_policy(match={"arguments": {"payee": {"eq": "big again"}}}, effect="hold", groups=["directors"])
    holdshort.add_user("fay", groups=["finance"]), holdshort.add_user("hal")
    dora, run = ConsoleClient(holdshort, "dora", "operator", ["directors"]), holdshort.start(payroll, "big")
    first = run.gate
    assert dora.get(f"/gates/{first.id}/").status_code == 404
    first.approve(by="fay")
    page = dora.read(f"/gates/{run.gate.id}/")
    assert ("Pay big again" in dora.read("/gates/"), "Steps so far" in page, first.id in page) == (True, False, False)
    assert dora.get(f"/runs/{run.id}/").status_code == 404
    with pytest.raises(Invalid, match="not in the team finance"):
        assignment.assign(holdshort.user("dora"), run.gate.id, "hal")
    assert dora.decide(run.gate, "approve").url == "/gates/"
    assert run.output == "big again"


def test_an_escalation_opens_the_gate_and_leaving_the_team_voids_an_approval(holdshort):
    holdshort.add_policy(match={}, effect="hold", quorum=2, deadline="1h", escalate_to=["directors"])
    holdshort.add_user("fay", groups=["finance"]), holdshort.add_user("dora", groups=["directors"])
    gate = holdshort.start(payroll, "big").gate
    gate.approve(by="fay")
    with pytest.raises(NotFound):
        gate.approve(by="dora")
    holdshort.advance("2h")
    accounts.change_user("fay", groups=[], actor="system")
    gate.approve(by="dora")
    assert gate.status == "open"


def test_only_members_admins_and_agents_start_a_team_s_run_or_pause_it_by_a_window(holdshort, company):
    hal, soon = holdshort.add_user("hal"), clock.now() + timedelta(days=1)
    with pytest.raises(Forbidden, match="not in the team finance"):
        run_operations.start(hal, "payroll", {"payee": "x"})
    with pytest.raises(Forbidden, match="not in the team finance"):
        outside.ask(hal, outside.Request(action="pay", team="finance"))
    for name in ("fay", "root", "bot"):
        assert run_operations.start(holdshort.user(name), "payroll", {"payee": "x"})[0].team == "finance"
    with pytest.raises(Exception, match=f"^The id {MARK}-1 is taken. Choose another.$"):
        run_operations.start(hal, "picnic", {}, id=f"{MARK}-1")
    window = {"starts_at": soon, "ends_at": soon + timedelta(hours=1), "reason": "why"}
    for workflow in ("payroll", None):
        with pytest.raises(Forbidden, match="team"):
            run_operations.schedule_maintenance(hal, workflow=workflow, **window)
    assert run_operations.schedule_maintenance(hal, workflow="picnic", **window).workflow == "picnic"


def test_a_run_cannot_spawn_or_read_across_teams(holdshort):
    holdshort.start(payroll, "big")
    spawning = holdshort.start(hs.workflow(lambda: hs.spawn(payroll, "x").id, name="spawning"))
    assert spawning.error["type"] == "WrongTeam"
    for use in (lambda: rules_scope.get(f"{MARK} key"), lambda: rules_scope.put(f"{MARK} key", 1)):
        assert "another team" in holdshort.start(hs.workflow(use, name="using", team="hr")).error["message"]
    found = [
        holdshort.start(hs.workflow(lambda: rules_scope.search("key"), name="s", team=t)) for t in (None, "finance")
    ]
    assert [len(run.output) for run in found] == [0, 1]
    holdshort.scope("rules").put("open", "one key among many other words that rank it lower")
    best = holdshort.start(hs.workflow(lambda: [each.key for each in rules_scope.search(f"{MARK} key", 1)], name="s"))
    assert best.output == ["open"]


def test_a_policy_warns_when_none_of_its_channels_is_the_team_s(holdshort):
    root = holdshort.add_user("root", role="admin")
    holdshort.deploy(payroll)
    channels.add(root, name="all", kind="webhook", target="http://127.0.0.1:9/")
    rule = store.add(root, {"name": "tell", "effect": "hold", "notify": ["all"]}).rule
    assert "Nobody is notified of the gates of the team finance" in policy_warnings.Checker([rule]).warnings(rule)[0]


def test_an_outsider_cannot_end_a_team_s_alerts_or_see_a_key_that_a_member_adds(holdshort, company):
    hal, fay = holdshort.add_user("hal"), holdshort.user("fay")
    for change in (lambda: rules.delete(hal, "open"), lambda: rules.change(hal, "open", {"after": "1h"}, partly=True)):
        with pytest.raises(Forbidden, match="team that you are not in"):
            change()
    rules.delete(fay, "open")
    writes = (
        memory_operations.Write(scope=name, key="new", value=1, reason="why") for name in (f"{MARK} scope", "rules")
    )
    assert [bool(memory_operations.write(fay, write).team) for write in writes] == [True, False]


def test_the_workers_page_warns_of_a_team_with_no_members(holdshort, console_user):
    holdshort.deploy(payroll)
    root, warning = console_user("root", "admin"), "Nobody is in its team, finance"
    assert warning in root.read("/workers/")
    holdshort.add_user("fay", groups=["finance"])
    assert warning not in root.read("/workers/")


def test_a_hand_over_that_fails_for_one_gate_says_what_it_did_to_the_others(holdshort, console_user):
    fay = console_user("fay", groups=["finance"])
    holdshort.add_user("hal")
    requests = (outside.Request(action="pay", team=team) for team in (None, "finance", None))
    ids = [outside.ask(holdshort.user("fay"), request)[0].id for request in requests]

    answer = fay.post("/selected/gates/assignee/", {"id": ids, "to": "hal"})

    assert [Gate.objects.get(id=id).assignee for id in ids] == ["hal", "", "hal"]
    assert "Passed over 1. to: hal is not in the team finance" in fay.read(answer.url)


def test_the_form_that_starts_a_team_s_workflow_is_only_for_that_team(holdshort, console_user):
    holdshort.deploy(payroll)
    for user, status in ((console_user("fay", groups=["finance"]), 200), (console_user("hal"), 403)):
        assert user.get("/start/?workflow=payroll").status_code == status
        assert user.post("/start/preview/", {"workflow": "payroll", "input.payee": "x"}).status_code == status


def test_a_stale_change_to_a_schedule_does_not_quote_what_it_was_under_another_team(holdshort):
    holdshort.deploy(audit_books), holdshort.deploy(picnic)
    fay, hal = holdshort.add_user("fay", groups=["finance"]), holdshort.add_user("hal")
    schedules.add(fay, {"name": f"{MARK} nightly", "workflow": "audit_books", "every": "1 day"})
    schedules.change(fay, f"{MARK} nightly", {"name": "outing", "workflow": "picnic"})
    with pytest.raises(Conflict, match=f"name from {MARK} nightly to outing"):
        schedules.delete(fay, "outing", version=1)
    with pytest.raises(Conflict, match=r"^This schedule is at version 2, not 1\.$"):
        schedules.delete(hal, "outing", version=1)


def test_an_alert_rule_warns_when_none_of_its_channels_is_the_team_s(holdshort, console_user):
    holdshort.deploy(payroll), holdshort.deploy(picnic)
    ada, root = console_user(), holdshort.add_user("root", role="admin")
    channels.add(root, name="all", kind="webhook", target="http://127.0.0.1:9/")
    channels.add(root, name="money", kind="webhook", target="http://127.0.0.1:9/", team="finance")
    rule = {"name": "waits", "condition": "paused", "after": "1h", "notify": ["all"]}
    warning = "Nobody is notified of the alerts of the team finance: none of these channels is for that team."

    assert warning in ada.post("/alerts/rules/preview/", rule).text
    assert warning in ada.read(ada.post("/alerts/rules/save/", rule).url)
    for fine in ({"notify": ["all", "money"]}, {"notify": []}, {"workflow": "picnic"}, {"condition": "no_worker"}):
        assert rules.preview(root, rule | fine).warnings == []
    escalating = rule | {"notify": ["money"], "escalate": {"after": "1h", "notify": ["all"]}}
    assert rules.preview(root, escalating).warnings == [
        "Alerts of the team finance are escalated to nobody: none of the channels to escalate to is for that team."
    ]


def test_a_group_that_a_policy_asks_reveals_its_gate_without_getting_the_run(holdshort):
    @hs.workflow(team="finance")
    def bonus():
        hs.memory.put("note", MARK, sensitive=True)
        return pay("the director")

    holdshort.add_policy(effect="hold", groups=["directors"])
    holdshort.add_user("bot", role="agent"), holdshort.add_user("dora", groups=["directors"])
    run = holdshort.start_with(bonus, {}, by="bot")
    api = Client(headers={"host": "localhost", "authorization": f"Bearer {tokens.add('dora', actor='system')}"})

    answer = api.post(f"/api/v1/runs/{run.id}/reveal", {}, content_type="application/json")

    assert (answer.status_code, answer.content) == (204, b"")
    assert api.get(f"/api/v1/gates/{run.gate.id}").json()["arguments"] == {"payee": "the director"}
