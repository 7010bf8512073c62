from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from holdshort.approvals.policies import parser as policy_parser
from holdshort.approvals.policies import sentences
from holdshort.approvals.policies.evaluator import judge
from holdshort.runs.errors import Invalid
from holdshort.runs.operations.gatekeeper import Proposal

seeded = settings(derandomize=True, max_examples=150, deadline=None, database=None)


def rule(effect, **match):
    return policy_parser.rule({"name": effect, "effect": effect, "match": match})


def held(rules, **arguments):
    return judge(rules, Proposal(workflow="w", action="refund", category="payment", arguments=arguments)).held


@pytest.mark.parametrize(
    ("condition", "value", "fits"),
    [
        ({"lt": "50"}, "49.999999999999999999", True),
        ({"lt": 50}, "100", False),
        ({"le": 0.1}, "0.1", True),
        ({"eq": "50"}, 50.0, True),
        ({"gt": 1, "lt": 3}, 3, False),
        ({"ge": "1 000,50"}, "1E+4", True),
        ({"in": ["EUR", "USD"]}, "EUR", True),
        ({"ne": "prod"}, "prod", False),
        ({"eq": None}, None, True),
        ({"eq": True}, False, False),
        ({"glob": "*@example.com"}, "A@Example.com", True),
        ({"lt": "2030-02-01"}, "2030-01-31T09:00:00", True),
    ],
)
def test_a_condition_fits_or_does_not_for_holds_and_allows_alike(condition, value, fits):
    match = {"arguments": {"order.items.0": condition}}
    assert held([rule("allow", **match)], order={"items": [value]}) is not fits
    assert held([rule("allow"), rule("hold", **match)], order={"items": [value]}) is fits


@pytest.mark.parametrize("value", ["lots", "007", "NaN", "-Infinity", True, None, {"amount": 1}, " 1", "١"])
@pytest.mark.parametrize("effect", ["hold", "allow"])
def test_a_comparison_that_cannot_be_made_holds(effect, value):
    assert held([rule("allow"), rule(effect, arguments={"amount": {"lt": 50}})], amount=value)


def test_an_absent_field_does_not_match():
    match = {"arguments": {"amount": {"ne": 5}}}
    assert (held([rule("allow", **match)]), held([rule("allow"), rule("hold", **match)])) == (True, False)


def test_all_recipients_must_fit_an_allow_and_any_one_fits_a_hold():
    ours, mixed = {"arguments": {"to": {"glob": "*@example.com"}}}, ["a@example.com", "b@example.org"]
    assert [held([rule("allow", **ours)], to=to) for to in (mixed[:1], mixed, [])] == [False, True, True]
    assert held([rule("allow"), rule("hold", **ours)], to=mixed)


values = st.sampled_from([0, 1, 50, 49.5, "50", "49.5", "x", "2030-01-31", None, True, [1, "x"], [], {"a": 1}])
conditions = st.one_of(
    st.dictionaries(st.sampled_from(["lt", "le", "gt", "ge"]), st.sampled_from([1, "50", "2030-01-01"]), min_size=1),
    st.dictionaries(st.sampled_from(["eq", "ne"]), st.sampled_from([1, "50", "x", None, True]), min_size=1),
    st.sampled_from([{"glob": "*"}, {"in": [1, "x"]}]),
)
matches = st.fixed_dictionaries(
    {},
    optional={
        "action": st.sampled_from(["refund", "re*", ["email", "deploy"]]),
        "sensitive": st.sampled_from([True, "pii", ["pii", "health"]]),
        "arguments": st.dictionaries(st.sampled_from(["a", "b", "a.a"]), conditions, max_size=2),
    },
)
rule_lists = st.lists(
    st.builds(lambda effect, match: rule(effect, **match), st.sampled_from(["allow", "allow", "hold"]), matches),
    max_size=4,
)
proposals = st.builds(
    lambda **parts: Proposal(workflow="w", **parts),
    action=st.sampled_from(["refund", "email"]),
    arguments=st.dictionaries(st.sampled_from("ab"), values),
    labels=st.frozensets(st.sampled_from(["pii", "health"])),
)


@seeded
@given(rule_lists, matches, proposals)
def test_adding_a_hold_never_lets_more_through_or_drops_a_demand(rules, match, proposal):
    before, after = judge(rules, proposal), judge([*rules, rule("hold", **match)], proposal)
    assert after.held >= before.held
    assert after.holds[: len(before.holds)] == before.holds


@seeded
@given(rule_lists, proposals)
def test_order_does_not_matter_and_nothing_passes_without_an_allow_that_names_its_labels(rules, proposal):
    found = judge(rules, proposal)
    assert found.held == judge(rules[::-1], proposal).held
    assert found.why
    if not found.held:
        assert found.allows
        assert all(any(label in str(r.match.sensitive) for r in found.allows) for label in proposal.labels)


@seeded
@given(st.decimals(allow_nan=False, allow_infinity=False), st.decimals(-1000, 1000, places=2))
def test_numbers_compare_as_decimals(amount, limit):
    allow = rule("allow", arguments={"amount": {"lt": str(limit)}})
    assert held([allow], amount=str(amount)) == (Decimal(amount) >= limit)


anything = st.recursive(
    st.one_of(values, st.text(max_size=5), st.sampled_from(["hold", "allow", "1h", "skip"])),
    lambda inner: st.dictionaries(st.sampled_from(["arguments", "a", "lt", "in", "sensitive", "running_over"]), inner),
    max_leaves=5,
)


@seeded
@given(
    st.dictionaries(
        st.sampled_from(["match", "groups", "quorum", "deadline", "on_deadline", "notify"]), anything, max_size=2
    )
)
def test_anything_is_a_rule_that_reads_back_the_same_or_a_refusal_that_names_a_place(parts):
    try:
        made = policy_parser.rule({"name": "p", "effect": "hold"} | parts)
    except Invalid as refusal:
        place = refusal.field
    else:
        assert policy_parser.rule(made.written()) == made
        place = sentences.of(made)
    assert place


@pytest.mark.parametrize("part", ["workflow", "action", "category"])
def test_a_hold_matches_a_name_that_has_two_spaces_in_a_row(part):
    proposal = Proposal(workflow="pay  out", action="pay  out", category="pay  out")
    assert judge([rule("allow"), rule("hold", **{part: "pay  out"})], proposal).held


def test_a_rule_reads_as_a_sentence():
    big = {"action": "refund", "arguments": {"amount": {"gt": "500"}}}
    made = policy_parser.rule(
        {"name": "p", "effect": "hold", "match": big, "groups": "finance", "quorum": "2", "allow_starter": False}
        | {"deadline": "1,5 h", "escalate_to": ["leads", "cfo"]}
    )
    assert sentences.of(made) == (
        "Hold refund when amount is over 500, for 2 approvals from finance, not counting the run's starter. "
        "After 1 h 30 min, it is escalated to leads or cfo."
    )
