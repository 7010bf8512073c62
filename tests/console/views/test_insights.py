from decimal import Decimal
from html import unescape
from re import search

import pytest

import holdshort as hs
from holdshort.approvals.policies import store
from holdshort.approvals.reports import insights, policy_proposals
from holdshort.runs.db.clock import clock
from holdshort.runs.errors import Invalid
from tests.console.client import ConsoleClient


@hs.step
def assess() -> None:
    hs.report(cost=0.1)


@hs.action(undo=lambda result, **_: None)
def repay(order_id: int, amount: Decimal) -> None:
    pass


@hs.workflow
def repaying(amount: Decimal):
    assess()
    repay(1, amount)


@pytest.fixture
def record(holdshort, monkeypatch):
    """Four approvals under 50, one of 60 that was undone, an edit at 90 and a skip at 400. Each took a minute."""
    monkeypatch.setattr(policy_proposals, "LEAST_APPROVALS", 4)
    holdshort.add_user("ada"), holdshort.add_user("bob")
    runs = [holdshort.start(repaying, Decimal(amount)) for amount in ("5", "12.50", "30", "49.99", "60", "90", "400")]
    holdshort.advance("1m")
    for run in runs[:5]:
        run.gate.approve(by="ada")
    runs[4].rollback(1, "hard")
    runs[5].gate.edit({"amount": "45"}, by="bob")
    runs[6].gate.skip(by="bob")
    return runs


@pytest.mark.both
def test_decisions_and_costs_are_summed_by_action_workflow_and_operator(holdshort, record):
    ada = holdshort.user("ada")
    found = insights.measure(ada)
    (action,), (workflow,) = found.actions, found.workflows
    assert (action.approved, action.edited, action.skipped, action.undone) == (5, 1, 1, 1)
    assert (action.edited_fields, workflow.decided, workflow.runs, workflow.cost) == ({"amount": 1}, 7, 7, 0.7)
    assert [(each.name, each.decisions) for each in found.operators] == [("ada", 5), ("bob", 2)]
    assert 60 <= action.seconds_to_decide < 600
    assert 60 <= found.operators[0].seconds_to_decide < 600
    assert [each.decided for each in found.slices] == [0] * 29 + [7]
    for narrower in ({"workflow": "other"}, {"team": "hr"}, {"since": clock.now(), "until": clock.now()}):
        assert insights.measure(ada, **narrower).workflows == []
    with pytest.raises(Invalid, match="since"):
        insights.measure(ada, since=found.until, until=found.since)


@pytest.mark.both
def test_each_of_a_quorum_is_counted_and_a_cost_counts_for_one_gate(holdshort):
    @hs.workflow
    def twice():
        for _ in range(2):
            assess(), repay(1, Decimal(5))

    holdshort.add_policy(effect="hold", quorum=2)
    ada, _, run = holdshort.add_user("ada"), holdshort.add_user("bob"), holdshort.start(twice)
    for name in ("ada", "bob", "bob", "ada"):
        run.gate.approve(by=name)
    found = insights.measure(ada)
    assert [(each.name, each.decisions) for each in found.operators] == [("ada", 2), ("bob", 2)]
    assert [(each.decided, each.cost) for each in (*found.actions, *found.workflows)] == [(2, 0.2), (2, 0.2)]


def test_a_proposal_stops_below_what_was_undone_and_opens_in_the_editor_unsaved(holdshort, record):
    admin = ConsoleClient(holdshort, "root", "admin", ())
    page = admin.get("/insights/").text
    assert "decisions on repay in repaying, all 4 with amount under 50 approved it unchanged" in page
    editor = admin.get(unescape(search(r'href="(/policies/new/\?draft=[^"]+)"', page)[1])).text
    assert all(f'value="{typed}"' in editor for typed in ("Routine repay", "repaying", "amount", "50"))
    assert list(store.rules()) == []
    assert admin.get("/policies/new/?draft={").status_code == 422

    (proposal,) = insights.measure(holdshort.user("root")).proposals
    holdshort.add_policy(**proposal.policy)
    assert [holdshort.start(repaying, Decimal(amount)).status for amount in (49, 50)] == ["completed", "waiting"]
    assert insights.measure(holdshort.user("root")).proposals == []
