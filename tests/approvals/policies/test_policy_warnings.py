"""What a valid policy is warned of, and what its preview says of past gates."""

from dataclasses import dataclass

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import holdshort as hs
from holdshort.approvals import policy_files
from holdshort.approvals.access import accounts
from holdshort.approvals.gates import outside
from holdshort.approvals.policies import evaluator as policy_evaluator
from holdshort.approvals.policies import overlap, store
from holdshort.approvals.policies import parser as policy_parser
from holdshort.approvals.reports import policy_preview, policy_warnings
from holdshort.runs.operations import catalogue
from holdshort.runs.operations.gatekeeper import Proposal
from tests.support.shop import pay


@dataclass
class Line:
    price: int


@hs.action
def place(lines: list[Line], gift: Line | None, extras: dict[str, int], command: str) -> None: ...


@pytest.fixture
def root(holdshort, world):
    holdshort.start(pay, 5)
    catalogue.publish([place])
    holdshort.add_user("fay", groups=["finance"])
    holdshort.add_user("vic", role="viewer", groups=["audit"])
    holdshort.add_user("old", groups=["legal"])
    accounts.change_user("old", active=False, actor="root")
    outside.ask(holdshort.add_user("bot", role="agent"), outside.Request(action="wire", arguments={"iban": "x"}))
    return holdshort.add_user("root", role="admin")


def rule(effect="hold", **parts):
    return policy_parser.rule({"name": effect, "effect": effect, **parts})


def on(action, path, **tests):
    return {"action": action, "arguments": {path: tests or {"eq": 1}}}


def test_each_likely_mistake_has_its_warning(root):
    for parts, said in [
        ({"match": {"action": "refnud"}}, "No known action is named “refnud”. Did you mean “refund”?"),
        ({"match": {"workflow": "py"}}, "No known workflow is named “py”. Did you mean “pay”?"),
        ({"match": {"category": "payments"}}, "Did you mean “payment”?"),
        ({"match": {"action": "ask"}}, "match by question"),
        ({"match": on("refund", "amuont")}, "the argument “amuont”. Did you mean “amount”?"),
        ({"match": on("place", "lines[0].cost")}, "the argument “lines[0].cost”"),
        ({"match": on("place", "gift.cost")}, "the argument “gift.cost”"),
        ({"match": on("wire", "ibna")}, "Did you mean “iban”?"),
        ({"match": on("place", "command", glob="deploy*")}, "(shell)"),
        ({"match": on("refund", "order_id", glob="git status*")}, "(shell)"),
        ({"groups": ["finanse"]}, "Nobody is in the group “finanse”. Did you mean “finance”?"),
        ({"groups": ["audit"]}, "Nobody in the group “audit” may decide"),
        ({"deadline": "1h", "escalate_to": ["legal"]}, "Nobody in the group “legal” may decide"),
        ({"groups": ["finance"], "quorum": 2}, "It needs 2 approvals, and only 1 person can give one."),
    ]:
        (warning,) = policy_warnings.checker().warnings(rule(**parts))
        assert said in warning


@pytest.mark.once
def test_a_sound_policy_has_no_warning(root):
    for match in [
        {},
        {"action": "REF*", "workflow": ["pay", "outside:bot"], "category": "payment"},
        *(on("place", path) for path in ("lines.0.price", "gift.price", "extras.anything")),
        on("wire", "iban", glob="DE*"),
        on("place", "command", shell="git status*"),
        {"question": True},
    ]:
        assert policy_warnings.checker().warnings(rule(match=match, groups=["finance"])) == [], match


@pytest.mark.parametrize(
    ("match", "everything"),
    [({}, True), ({"action": ["a", "*"], "workflow": "**"}, True), ({"action": "a*"}, False), (on("*", "a"), False)],
)
def test_an_allow_of_everything_is_known_however_it_is_written(match, everything):
    assert policy_warnings.allows_everything(rule("allow", match=match)) is everything


@pytest.mark.once
def test_an_import_warns_of_the_policies_as_they_will_be_together(root):
    store.add(root, {"name": "big", "effect": "hold", "match": on("ref*", "amount", gt=10)})
    file = [{"name": "x", "effect": "allow"}, {"name": "y", "effect": "allow", "match": on("refund", "amount", ge=50)}]
    found = policy_files.import_(root, file, dry_run=True)
    overridden = "Policy “y”: It lets nothing through, because all that it matches is held by “big”."
    assert (found.unrestricted, found.warnings) == (["x"], [f"Policy “x”: {policy_warnings.EVERYTHING}", overridden])
    assert overridden not in policy_files.import_(root, file, replace=True, dry_run=True).warnings
    policy_files.import_(root, file)
    assert policy_warnings.checker().warnings(store.find(root, "big").rule)[0].startswith("It always overrides “y”")


MATCHES = st.fixed_dictionaries(
    {},
    optional={
        "action": st.sampled_from(["a", "a*", "a?", "*", ["a", "ab"]]),
        "arguments": st.dictionaries(
            st.sampled_from(["lt", "le", "gt", "ge", "eq", "ne"]), st.integers(1, 3), min_size=1, max_size=2
        ).map(lambda tests: {"n": tests}),
    },
)


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(MATCHES, MATCHES)
def test_an_allow_that_is_said_to_be_overridden_lets_nothing_through(held, allowed):
    rules = [rule(match=held), rule("allow", match=allowed)]
    tried = [
        Proposal(workflow="w", action=action, arguments=arguments)
        for action in ("a", "ab", "abc", "b")
        for arguments in ({}, *({"n": n / 2} for n in range(9)))
    ]
    through = [proposal for proposal in tried if not policy_evaluator.judge(rules, proposal).held]
    assert not (overlap.covers(rules[0].match, rules[1].match) and through)
    assert overlap.covers(rules[0].match, rules[0].match)


@pytest.mark.once
def test_a_preview_says_how_each_gate_was_decided(holdshort, root):
    holdshort.start(pay, 6).gate.skip(by="fay")
    holdshort.start(pay, 7).gate.edit({"amount": 1}, by="root")
    cases = policy_preview.preview(root, {"name": "p", "effect": "allow", "match": {"action": "refund"}}).cases
    said = [(case.past.title, case.past.status, case.past.decided_by) for case in cases]
    assert said == [
        ("Refund 7 on A7", "edited", "root"),
        ("Refund 6 on A7", "skipped", "fay"),
        ("Refund 5 on A7", "open", ""),
    ]


def test_an_outside_schema_whose_defs_are_no_object_does_not_break_the_warnings(holdshort):
    draft_7 = {"$schema": "http://json-schema.org/draft-07/schema#", "$defs": []}  # which has no such keyword
    schema = draft_7 | {"properties": {"order": {"$ref": "#/definitions/order"}}, "definitions": {"order": {}}}
    outside.ask(holdshort.add_user("bot", role="agent"), outside.Request(action="ship", schema=schema))
    rule = policy_parser.rule(
        {"name": "large", "effect": "hold", "match": {"action": "ship", "arguments": {"order.total": {"gt": 5}}}}
    )
    assert policy_warnings.Checker([rule]).warnings(rule) == []
