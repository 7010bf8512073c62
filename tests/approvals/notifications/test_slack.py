"""Gates in Slack, against the workspace of `tests.support.slack`."""

import asyncio
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest

import holdshort as hs
from holdshort.approvals import channel_usage, run_operations
from holdshort.approvals.access import accounts
from holdshort.approvals.audit import sentences
from holdshort.approvals.gates import decisions, outside, status
from holdshort.approvals.gates.models import Decision
from holdshort.approvals.notifications import channels
from holdshort.approvals.notifications.models import Delivery, SlackMessage
from holdshort.approvals.slack import connection, listener
from holdshort.runs.enums import SYSTEM
from holdshort.runs.errors import Invalid
from holdshort.runs.journal import store as journal
from tests.support.shop import email, refund, refund_order
from tests.support.slack import FINANCE, OPS, WORKSPACE, Slack
from tests.support.waits import until

pytestmark = pytest.mark.once

ADA, BOB = "U0ADA", "U0BOB"


@hs.action(title="Ship {count}")
def ship(count: int, weight: float, express: bool, note: str, items: list[str]) -> list:
    return [count, weight, express, note, items]


@hs.workflow
def ship_order(note: str = "fragile") -> list:
    return ship(2, 0.1, False, note, ["lamp"])


@hs.workflow
def write(to: str, text: str) -> str:
    return email(to, text)


@hs.step
def draw_invoice() -> hs.Attachment:
    return hs.attach("invoice.txt", "480")


@hs.action
def post(letter: hs.Attachment) -> None:
    pass


@hs.workflow
def send_invoice() -> None:
    post(draw_invoice())


@hs.step(sensitive="pii")
def look_up() -> str:
    return "card-secret"


@hs.workflow
def write_secret() -> object:
    return email(look_up())


@hs.workflow(team="finance")
def pay_for_finance() -> bool:
    return bool(refund("F1", Decimal(5)))


@pytest.fixture
def slack(root, monkeypatch):
    monkeypatch.setattr(connection, "_CHECK_SECONDS", 0.02)
    with Slack() as slack:
        yield slack


@pytest.fixture
def listen(holdshort, slack):
    """Connects one more server. Ada and Bob are linked operators."""
    for name, member in (("ada", ADA), ("bob", BOB)):
        accounts.change_user(holdshort.add_user(name).name, slack_id=f"{WORKSPACE}/{member}", actor="root")
    servers = []

    def connect():
        servers.append(server := listener.Listener())
        server()
        until(lambda: len(slack.sockets) == len(servers))
        return server

    yield connect
    for server in servers:
        server.close()


@pytest.fixture
def shown(slack, settle):
    """Delivers the outbox, a message a second, and returns the newest message."""

    def newest(conversation=OPS):
        while Delivery.objects.filter(status="pending").exists():
            settle("1s")
        return slack.posted(conversation)[-1]

    return newest


@pytest.fixture
def connect(notify, slack, listen):
    def add(**policy):
        notify("slack", slack.target(), **policy)
        return listen()

    return add


def decided(count=1):
    until(lambda: Decision.objects.count() == count)


def test_a_gate_is_approved_with_one_click_and_its_message_says_so(holdshort, slack, connect, shown, world):
    connect()
    run = holdshort.start(refund_order, "A7")
    message = shown()
    for part in ("Refund 480 on A7", "Action refund", "It can be undone", "Policy “policy 1”", '"amount": "480"'):
        assert part in message.text
    assert list(message.buttons) == ["Approve", "Edit and approve", "Skip", "Abort the run"]
    slack.click(ADA, message, "Approve")
    decided()
    assert (shown().buttons, len(slack.posted()), world.paid) == ({}, 1, [("A7", 480)])
    assert "ada approved this gate." in shown().text
    (entry,) = (entry for entry in run.entries if entry.kind == "decided")
    assert (entry.actor, entry.body().seen["via"], SlackMessage.objects.count()) == ("ada", "slack", 0)


@pytest.mark.parametrize(("button", "status"), [("Skip", "completed"), ("Abort the run", "aborted")])
def test_saying_no_needs_a_reason(holdshort, slack, connect, shown, world, button, status):
    connect()
    run = holdshort.start(refund_order, "A7")
    dialog = slack.open(ADA, shown(), button)
    assert not dialog.inputs["Reason"]["optional"]
    assert "is required" in slack.submit(ADA, dialog, Reason=" ")["Reason"]
    assert slack.submit(ADA, dialog, Reason="déjà payé") is None
    assert "this gate: déjà payé" in shown().text
    assert (run.status, world.paid) == (status, [])


def test_an_edit_is_previewed_and_changes_only_what_was_typed(holdshort, slack, connect, shown):
    connect()
    run = holdshort.start(ship_order, "a & b\n<c>")
    form = slack.open(ADA, shown(), "Edit and approve")
    assert list(form.inputs) == ["count", "weight", "express", "note"]
    for typed, error in [
        ({}, {"count": "Nothing is changed"}),
        ({"count": "2.5"}, {"count": "whole number"}),
        ({"weight": "1,000"}, {"weight": "could mean"}),
        ({"weight": "0.12345678901234567890123"}, {"weight": "would be rounded"}),
        ({"express": "maybe"}, {"express": "true or false"}),
        ({"note": "é" * 2000}, {"count": "too long for Slack"}),
    ]:
        ((label, said),) = slack.submit(ADA, form, **typed).items()
        assert error[label] in said
    preview = slack.submit(ADA, form, count="9 007 199 254 740 993", express="yes")
    assert '"from": 2,\n    "to": 9007199254740993' in preview.text
    assert not Decision.objects.exists()
    assert slack.submit(ADA, preview, Reason="more") is None
    assert "ada edited this gate: more" in shown().text
    assert run.output == [9007199254740993, 0.1, True, "a & b\n<c>", ["lamp"]]


def test_a_question_is_answered(holdshort, slack, connect, shown):
    connect(match={"question": True})
    run = holdshort.start(hs.workflow(lambda: hs.ask("How many?", int), name="asking"))
    preview = slack.submit(ADA, slack.open(ADA, shown(), "Answer"), **{"Your answer": "12"})
    assert slack.submit(ADA, preview) is None
    assert "ada answered this gate." in shown().text
    assert run.output == 12


def test_a_review_shows_the_output_unless_its_step_is_sensitive(holdshort, slack, connect, shown):
    def guess() -> str:
        hs.report(confidence=0.25)
        return "forty"

    connect(match={"confidence_below": 0.5})
    secret, plain = hs.step(guess, name="secret_guess", sensitive="pii"), hs.step(guess, name="plain_guess")
    holdshort.start(hs.workflow(lambda: secret(), name="hiding"))
    assert ("sensitive" in shown().text, "forty" in json.dumps(slack.calls)) == (True, False)
    run = holdshort.start(hs.workflow(lambda: plain(), name="guessing"))
    assert 'Output\n"forty"' in shown().text
    preview = slack.submit(ADA, slack.open(ADA, shown(), "Replace the output"), Output="5")
    assert slack.submit(ADA, preview, Reason="wrong") is None
    assert ("ada replaced the output" in shown().text, run.output) == (True, "5")


def test_an_outside_agents_odd_names_and_schema_are_shown(holdshort, slack, connect, shown):
    connect()
    request = outside.Request(
        action="run",
        arguments={"": "", "\u200b" * 200: 1e300, "none": None},
        schema={"properties": {"": True, "none": {"type": ["null", "string"]}}},
        context={"warning": "<!here>"},
    )
    outside.ask(holdshort.add_user("bot", role="agent"), request)
    assert all(part in shown().text for part in ("1e+300", '"warning": "<!here>"'))
    assert len(slack.open(ADA, shown(), "Edit and approve").inputs) == 2


@pytest.mark.both
def test_after_an_edit_the_old_message_is_refused_and_a_quorum_counts_the_new(holdshort, slack, connect, shown, world):
    connect(quorum=2)
    holdshort.start(refund_order, "A7")
    old = shown()
    skipping = slack.open(BOB, old, "Skip")
    preview = slack.submit(ADA, slack.open(ADA, old, "Edit and approve"), amount="120,50")
    assert slack.submit(ADA, preview, Reason="too much") is None
    slack.click(BOB, old, "Approve")
    for refusal in (slack.told(BOB), *(slack.submit(BOB, each, Reason="no").text for each in (skipping, preview))):
        assert "ada has edited this gate, which is now at version 2" in refusal
    new = shown()
    assert all(part in new.text for part in ("version 2", "Approved so far by ada", '"to": "120.50"'))
    slack.click(ADA, new, "Approve")
    assert "ada has given this verdict already" in slack.told(ADA)
    assert slack.submit(BOB, slack.open(BOB, new, "Approve")) is None
    assert "bob approved the edit at this gate." in shown().text
    assert world.paid == [("A7", Decimal("120.50"))]


@pytest.mark.both
def test_envelopes_that_race_on_two_servers_decide_once(holdshort, slack, connect, listen, shown, world):
    connect()
    listen()
    holdshort.start(refund_order, "A7")
    ada, bob = (slack.pressing(member, shown(), "Approve") for member in (ADA, BOB))
    with ThreadPoolExecutor() as pool:
        list(pool.map(slack.send, [ada, ada | {"retry_attempt": 1}, bob], [0, 1, 1]))
    until(lambda: len(slack.ephemeral) == 2)
    winner = Decision.objects.get().by
    assert [body["text"] for body in slack.ephemeral] == [f"{winner} approved this gate."] * 2
    shown()
    assert len(world.paid) == 1


def test_a_click_is_told_the_outcome_of_a_gate_that_is_settled_while_it_is_checked(
    holdshort, slack, connect, shown, monkeypatch
):
    connect()
    holdshort.start(refund_order, "A7")
    check = status.check_decide

    def after_ada_approves(user, gate, verdict):
        decisions.decide(holdshort.user("ada"), gate.id, decisions.Choice(verdict=verdict))
        return check(user, gate, verdict)

    click = slack.pressing(ADA, shown(), "Approve")
    monkeypatch.setattr(status, "check_decide", after_ada_approves)
    slack.send(click)
    assert [body["text"] for body in until(lambda: slack.ephemeral)] == ["ada approved this gate."]


def test_only_a_linked_user_with_the_right_decides(holdshort, slack, connect, shown):
    connect(groups=["finance"])
    holdshort.start(refund_order, "A7")

    def refusal(member, **options):
        slack.click(member, shown(), "Approve", **options)
        return slack.told(member)

    assert f"Ask an admin to link your Slack id, {WORKSPACE}/U0EVE." in refusal("U0EVE")
    assert "not linked" in refusal(ADA, workspace="T0OTHER")
    assert "ada is in no group that may approve this" in refusal(ADA)
    dialog = slack.open(ADA, shown(), "Skip")
    for change, said in [
        ({"role": "viewer"}, "role viewer"),
        ({"active": False}, "disabled"),
        ({"slack_id": ""}, "not linked"),
    ]:
        accounts.change_user("ada", **change, actor="root")
        assert said in refusal(ADA)
        assert said in slack.submit(ADA, dialog, Reason="no").text
    assert not Decision.objects.exists()
    assert [entry.actor for entry in journal.read(SYSTEM) if entry.kind == "decision_refused"] == ["ada"] * 5


def test_a_teams_gate_goes_only_to_its_channel_and_an_outsider_learns_nothing(holdshort, root, slack, listen, shown):
    channels.add(root, name="all", kind="slack", target=slack.target())
    channels.add(root, name="theirs", kind="slack", target=slack.target(FINANCE), team="finance")
    holdshort.add_policy(effect="hold", notify=["all", "theirs"])
    accounts.change_user("ada", groups=["finance"], actor="root")
    listen()
    gate = holdshort.start(pay_for_finance).gate
    message = shown(FINANCE)
    slack.click(BOB, message, "Edit and approve")
    before = slack.told(BOB)
    slack.click(ADA, message, "Approve")
    decided()
    slack.click(BOB, message, "Approve")
    assert slack.told(BOB) == before == f"There is no gate {gate.id!r}."
    assert "ada approved" in shown(FINANCE).text
    assert (slack.posted(OPS), slack.dialogs, len(slack.sockets)) == ([], {}, 1)


def test_an_agents_text_stays_text_and_hides_nothing(holdshort, slack, connect, shown):
    connect()
    holdshort.start(write, "<!channel> <https://a.example|b> &", 'pay\u202e\u200b\n"to": "x"\\n 日本')
    message = shown()
    assert "Email <!channel> <https://a.example|b> &\n" in message.text
    assert '"text": "pay\\u202e\\u200b\\n\n      \\"to\\": \\"x\\"\\\\n 日本"' in message.text
    assert list(slack.open(ADA, message, "Edit and approve").inputs) == ["to"]


def test_a_gate_that_cannot_be_shown_whole_gets_only_a_link(holdshort, slack, notify, shown):
    notify("slack", slack.target())
    holdshort.start(write, "a", "x" * 2800)
    assert "x" * 2800 in shown().text
    for text in ("y" * 3000, "\u200b" * 600):
        holdshort.start(write, "a", text)
        assert ("too long" in shown().text, '"text"' in shown().text, shown().buttons) == (True, False, {})
    holdshort.start(send_invoice)
    assert ("only the console" in shown().text, shown().buttons) == (True, {})
    run = holdshort.start(refund_order, "A7")
    holdshort.crash_at("after_effect")
    run.gate.approve()
    assert (run.gate.kind, "only the console" in shown().text, shown().buttons) == ("in_doubt", True, {})
    assert shown().body["blocks"][-1]["elements"][0]["elements"][0]["url"].endswith(f"/gates/{run.gate.id}/")


def test_nothing_of_a_sensitive_gate_goes_to_slack(holdshort, slack, notify, shown):
    notify("slack", slack.target())
    run = holdshort.start(write_secret)
    assert ("sensitive" in shown().text, shown().buttons) == (True, {})
    run.gate.edit({"to": "card-other"}, reason="not card-secret", by="ada")
    assert "ada edited this gate." in shown().text
    assert "card-" not in json.dumps(slack.calls)


def test_a_gate_whose_run_became_sensitive_is_no_longer_decided_there(holdshort, slack, connect, shown):
    @hs.workflow
    async def two_branches() -> None:
        async def later():
            await hs.wait_for.aio("go")
            await look_up.aio()

        await asyncio.gather(email.aio("a"), later())

    connect()
    run = holdshort.start(two_branches)
    message = shown()
    run.send("go")
    run_operations.reveal(holdshort.user("ada"), run.id, reason="to look")
    slack.click(ADA, message, "Approve")
    assert "It is sensitive" in slack.told(ADA)


def test_deadlines_withdrawals_and_lost_approvals_update_the_message(holdshort, slack, notify, shown, settle):
    notify("slack", slack.target(), quorum=2, deadline="1h", on_deadline="skip")
    holdshort.start(refund_order, "A1").gate.approve(by="ada")
    assert "Approved so far by ada" in shown().text
    accounts.change_user("ada", active=False, actor="root")
    assert "ada's approval no longer counts" in shown().text
    settle("1h")
    assert ("This gate has expired" in shown().text, shown().buttons) == (True, {})
    run = holdshort.start(refund_order, "A2")
    assert shown().buttons
    run.abort()
    assert ("This gate was withdrawn" in shown().text, shown().buttons, len(slack.posted())) == (True, {}, 2)


def test_an_escalation_is_a_new_message(holdshort, slack, notify, shown, settle):
    notify("slack", slack.target(), groups=["finance"], deadline="1h", escalate_to=["directors"])
    holdshort.start(refund_order, "A7")
    settle("1h")
    assert shown().text.startswith("Escalated to directors")
    assert "finance or directors" in slack.posted()[0].text


@pytest.mark.both
def test_a_rate_limit_is_waited_out_and_an_old_state_never_comes_back(holdshort, slack, notify, shown, settle):
    notify("slack", slack.target(), quorum=2)
    run = holdshort.start(refund_order, "A7")
    shown()
    slack.failures["chat.update"] = [600]
    run.gate.approve(by="ada")
    settle("1s")
    run.gate.approve(by="bob")
    settle("9m")
    assert len(slack.calls) == 2
    settle("1m")
    assert ("bob approved" in shown().text, len(slack.calls)) == (True, 3)
    assert list(Delivery.objects.order_by("id").values_list("status", flat=True)) == ["sent", "withdrawn", "sent"]


def test_a_deleted_message_is_posted_again_and_a_refused_one_as_a_link(holdshort, slack, notify, shown):
    notify("slack", slack.target(), quorum=2)
    run = holdshort.start(refund_order, "A7")
    shown()
    slack.messages.clear()
    run.gate.approve()
    assert shown().buttons
    slack.failures["chat.postMessage"] = ["msg_blocks_too_long"]
    holdshort.start(refund_order, "A8")
    assert ("A8" in shown().text, shown().buttons) == (True, {})


def test_the_connection_is_renewed_and_ends_with_its_channel(holdshort, root, slack, connect, shown, caplog):
    caplog.set_level("DEBUG", "holdshort")
    server = connect()
    holdshort.start(refund_order, "A7")
    message, first = shown(), slack.sockets[0]
    slack.disconnect("refresh_requested")
    until(lambda: len(slack.sockets) == 2)
    for socket in (0, 1):  # both answer, until Slack closes the first
        slack.send(slack.pressing("U0EVE", message, "Approve"), socket)
        assert "not linked" in slack.told("U0EVE")
    first.close()
    until(lambda: first not in slack.sockets)
    second = slack.sockets[0]
    slack.failures["apps.connections.open"] = ["invalid_auth"]
    second.close()
    until(lambda: slack.sockets and second not in slack.sockets)
    assert "Slack answered apps.connections.open with invalid_auth" in caplog.text
    assert "secret" not in caplog.text

    channels.delete(root, "ops", version=None, uses=dict)
    slack.click(ADA, message, "Approve")
    assert "no longer takes decisions from this channel" in slack.told(ADA)
    server()
    until(lambda: not slack.sockets)


def test_a_slow_decision_is_acknowledged_first_and_reported_later(holdshort, slack, connect, shown, monkeypatch):
    connect()
    holdshort.start(refund_order, "A7")
    dialog, go, decide = slack.open(ADA, shown(), "Skip"), threading.Event(), decisions.decide
    monkeypatch.setattr(connection, "ACKNOWLEDGE_SECONDS", 0.01)
    monkeypatch.setattr(decisions, "decide", lambda *asked: go.wait(30) and decide(*asked))
    assert "taking a while" in slack.submit(ADA, dialog, Reason="no").text
    go.set()
    assert (slack.told(ADA), Decision.objects.get().verdict) == ("Your decision is recorded.", "skip")


def test_a_test_tries_both_tokens_and_neither_is_ever_shown(root, slack):
    for bad in (
        "C0000OPS xoxb-secret",
        "#ops xoxb-secret xapp-secret",
        "C0000OPS xoxb-secret xapp-secret http://a.example/",
    ):
        with pytest.raises(Invalid, match=r"C0123456789 xoxb-… xapp-…$"):
            channels.add(root, name="ops", kind="slack", target=bad)
    channels.add(root, name="ops", kind="slack", target=slack.target(app_token="xapp-wrong-secret"))
    assert "apps.connections.open with invalid_auth" in channels.test(root, "ops").error
    channels.change(root, "ops", target=slack.target("C0MISSING"))
    assert "invite the app" in channels.test(root, "ops").error
    assert channels.change(root, "ops", target=slack.target()).destination.startswith("Slack channel C0000OPS")
    assert (channels.test(root, "ops").status, len(slack.posted())) == ("sent", 1)
    channel_usage.delete(root, "ops")
    assert "secret" not in str([entry.payload for entry in journal.read(SYSTEM)]) + str(Delivery.objects.values())


def test_a_slack_id_is_one_users_and_linking_is_on_record(holdshort):
    for name in ("ada", "bob"):
        holdshort.add_user(name)
    accounts.change_user("ada", slack_id=" t0acme/u0ada ", actor="root")
    for slack_id, error in (("T0ACME/U0ADA", "is linked to ada"), ("@bob", "such as T0123ABCD/U0456EFGH")):
        with pytest.raises(Invalid, match=error):
            accounts.change_user("bob", slack_id=slack_id, actor="root")
    accounts.change_user("ada", slack_id="", actor="root")
    assert [sentences.summary(entry) for entry in journal.read(SYSTEM) if entry.kind == "user_changed"] == [
        "changed the user ada: slack_id from null to T0ACME/U0ADA",
        "changed the user ada: slack_id from T0ACME/U0ADA to null",
    ]


@pytest.mark.only("sqlite")
def test_a_server_connects_by_itself_to_a_channel_that_is_added(deployment):
    deployment.apps = ["tests.support.shop"]
    api = deployment.start().api("root", "admin")
    with Slack() as slack:
        added = api.post("/channels", json={"name": "ops", "kind": "slack", "target": slack.target()})
        api.post("/policies", json={"name": "p", "effect": "hold", "notify": ["ops"]})
        api.start("refund_order", "r", order_id="A7")
        linked = deployment.cli("user", "change", "root", "--slack-id", f"{WORKSPACE}/{ADA}")
        assert f"In Slack they are {WORKSPACE}/{ADA}." in linked.stdout
        slack.click(ADA, until(slack.posted)[0], "Approve")
        api.wait("r", "completed")
        until(lambda: "root approved this gate." in slack.posted()[0].text)
        assert "-secret" not in added.text + deployment.server.log
        deployment.kill_all()
