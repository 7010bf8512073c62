"""The checker can fail: each test spoils the evidence of one clean run in one way."""

import json
from datetime import UTC, datetime

import pytest

from tests.chaos.checker import VIOLATIONS, Evidence, check, digest
from tests.chaos.operators import Notes

THING, DRAFT = "run1/ship", "draft-0123456789ab"
PASSED = ("verified", {"of": 2, "passed": True})
LEAVING = [
    ("action_proposed", {}),
    ("action_started", {"key": "other"}),
    ("gate_opened", {"type": "question"}),
    ("step_completed", {"type": "spawn"}),
    ("step_completed", {"shared_writes": [{"id": 1}]}),
    ("write_settled", {}),
    ("completed", {}),
    ("failed", {}),
]
REJECTED = [("rewound", {"step": 2, "rejected": 1}), ("attempt_failed", {})]


def gate(kind, rule, verdict):
    opened = {"gate": "g2", "type": kind, "arguments": {"thing": f"ruled/{rule}/ship"}}
    return ("gate_opened", opened), ("decided", {"gate": "g2", "verdict": verdict})


class Case(Evidence):
    """A shipment is approved at time 1, made at 10, and undone at 20."""

    def __init__(self):
        super().__init__({"run1": {"status": "completed", "head": 0, "hash": ""}}, {"run1": []}, {THING: []}, Notes())
        decision = {"gate": "g1", "verdict": "approve", "reason": "fine"}
        self.notes.started.append("run1")
        self.notes.approvals.append({"thing": THING, "amount": 5, "at": 1})
        self.notes.decisions.append({"run": "run1", **decision})
        self.append("started", "ada")
        self.append("decided", "ada", **decision)
        self.append("claimed", "worker:a")
        self.append("action_started", "worker:a", key="key")
        self.append("completed", "worker:a")
        self.call("done", at=10, receipt="first")
        self.call("undone", at=20, receipt="first")

    def append(self, kind, actor, *, to="run1", step=None, **payload):
        journal = self.journals.setdefault(to, [])
        entry = {"run": to, "seq": len(journal) + 1, "kind": kind, "step": step, "actor": actor, "format": 1}
        entry |= {"at": datetime(2030, 1, 1, tzinfo=UTC), "payload": json.dumps(payload)}
        entry |= {
            "id": sum(map(len, self.journals.values())),
            "hash": digest(journal[-1]["hash"] if journal else "", entry),
        }
        journal.append(entry)
        if not to.startswith("scope "):
            self.runs[to] = {"status": "completed", "head": entry["seq"], "hash": entry["hash"]}

    def work(self, run, *entries):
        """A worker claims the run, and appends these entries, each a kind and its fields."""
        for kind, fields in (("claimed", {}), *entries):
            self.append(kind, "worker:a", to=run, **{"step": 1} | fields)

    def write(self, scope, *values):
        for value in values:
            self.append("memory_written", "worker:a", to=f"scope {scope}", value=value)

    def speculate(self, *entries, verdict="accepted"):
        """A draft is recorded as unverified, and is judged at time 40."""
        self.things[DRAFT] = [{"what": verdict, "thing": DRAFT, "at": 40}]
        self.work("letter", ("step_completed", {"output": DRAFT, "unverified": True}), *entries)

    def send_draft(self, *, at, verdict="accepted"):
        self.speculate(verdict=verdict)
        self.notes.approvals.append({"thing": f"letter/{DRAFT}", "amount": 5, "at": 1})
        self.call("done", at=at, thing=f"letter/{DRAFT}")

    def count(self, *values, due):
        self.notes.counted["run1"] = due
        self.write("counters", *values)

    def act_on_rule(self, *between, retracted_first=True):
        """An action is proposed on a rule. Then the rule is retracted and the action starts, in either order."""
        self.work("ruled", ("action_proposed", {"arguments": {"thing": "ruled/rule-1/ship"}}), ("released", {}))
        self.notes.retractions.append({"rule": "rule-1", "reason": "wrong"})
        events = [
            lambda: self.append("memory_retracted", "ada", to="scope rules", reason="wrong"),
            lambda: self.work("ruled", *between, ("action_started", {"key": "other"})),
        ]
        for event in events if retracted_first else reversed(events):
            event()

    def listen(self, *heard):
        self.notes.words["first"] = ["one", "two"]
        self.work("first", ("completed", {"continued_as": "second"}))
        self.work("second", ("completed", {"output": heard}))

    def ping(self, *, every):
        line = {"what": "pinged", "thing": "the limited service"}
        self.things["the limited service"] = [line | {"at": every * number} for number in range(20)]

    def tick(self, *seconds, on_for=0):
        self.notes.scheduled_seconds = on_for
        for number, second in enumerate(seconds):
            self.work(f"s1-20300101T0000{second:02}Z-{number}")

    def call(self, what, *, at, receipt="second", amount=5, key="key", action="ship", thing=THING):
        line = {"thing": thing, "call": f"call at {at}", "key": key, "pid": 1}
        self.things.setdefault(thing, [])
        self.things[thing] += [
            line | {"what": "began", "at": at - 0.5},
            line | {"what": what, "at": at, "receipt": receipt, "amount": amount, "action": action},
            line | {"what": "ended", "at": at + 0.5},
        ]

    def found(self):
        return [name for name, cases in check(self).violations.items() if cases]


SPOILED = [
    ("stranded runs", lambda case: case.runs["run1"].update(status="running")),
    ("stranded runs", lambda case: case.notes.started.append("run2")),
    ("lost decisions", lambda case: case.notes.decisions[0].update(verdict="skip")),
    (
        "lost decisions",
        lambda case: case.notes.interventions.append({"run": "run1", "kind": "paused", "reason": "x", "what": "pause"}),
    ),
    ("repeated effects", lambda case: case.call("done", at=15)),
    ("repeated compensations", lambda case: case.call("undone", at=25, receipt="first")),
    ("effects without approval", lambda case: case.notes.approvals.clear()),
    ("effects without approval", lambda case: case.notes.approvals[0].update(at=11)),
    ("effects without approval", lambda case: case.call("done", at=30, amount=6)),
    ("effects not on record", lambda case: case.call("done", at=30, key="unknown")),
    ("broken chains", lambda case: case.journals["run1"][0].update(actor="grace")),
    ("broken chains", lambda case: case.journals["run1"].pop()),
    ("writes without a claim", lambda case: case.append("step_completed", "worker:a")),
    ("writes without a claim", lambda case: case.speculate(("rescued", {}), PASSED)),
    ("writes without a claim", lambda case: case.speculate(*REJECTED, ("step_completed", {}))),
    *(("uses of unverified results", lambda case, entry=entry: case.speculate(entry)) for entry in LEAVING),
    (
        "uses of unverified results",
        lambda case: case.speculate(("rescued", {}), ("claimed", {}), ("completed", {})),
    ),
    (
        "uses of unverified results",
        lambda case: case.speculate(PASSED, ("completed", {"output": DRAFT}), verdict="rejected"),
    ),
    ("uses of unverified results", lambda case: (case.speculate(verdict="rejected"), case.write("texts", DRAFT))),
    ("uses of unverified results", lambda case: case.send_draft(at=35)),
    ("uses of unverified results", lambda case: case.send_draft(at=45, verdict="rejected")),
    ("lost updates", lambda case: case.count(1, 2, 2, due=3)),
    ("lost updates", lambda case: case.count(1, 2, due=3)),
    ("lost updates", lambda case: case.count(1, 2, due=1)),
    ("lost decisions", lambda case: case.notes.retractions.append({"rule": "rule-1", "reason": "wrong"})),
    ("actions on retracted memory", lambda case: case.act_on_rule()),
    ("actions on retracted memory", lambda case: case.act_on_rule(*gate("action", "rule-1", "approve"))),
    ("actions on retracted memory", lambda case: case.act_on_rule(*gate("drift", "rule-1", "skip"))),
    ("actions on retracted memory", lambda case: case.act_on_rule(*gate("drift", "rule-2", "approve"))),
    ("events not heard once", lambda case: case.listen("one")),
    ("events not heard once", lambda case: case.listen("one", "one", "two")),
    ("calls over a rate limit", lambda case: case.ping(every=0.4)),
    ("leaks to another team", lambda case: case.notes.probes.append({"path": "/runs/run1", "status": 200})),
    ("scheduled times without exactly one run", lambda case: case.tick(0, 3, 3)),
    ("scheduled times without exactly one run", lambda case: case.tick(0, 6)),
    ("scheduled times without exactly one run", lambda case: case.tick(0, 3, on_for=30)),
]
ALLOWED = [
    *(lambda case, entry=entry: case.speculate(PASSED, entry) for entry in LEAVING),
    lambda case: case.speculate(*REJECTED, ("claimed", {}), ("completed", {}), verdict="rejected"),
    lambda case: (case.speculate(), case.write("texts", DRAFT)),
    lambda case: case.send_draft(at=45),
    lambda case: case.count(1, 2, 3, due=3),
    lambda case: case.act_on_rule(retracted_first=False),
    lambda case: case.act_on_rule(*gate("drift", "rule-1", "approve")),
    lambda case: case.listen("one", "two"),
    lambda case: case.ping(every=1.5),
    lambda case: case.tick(0, 3, 6, on_for=9),
]


@pytest.mark.parametrize(("violation", "spoil"), SPOILED)
def test_each_violation_is_found(violation, spoil):
    case = Case()
    assert case.found() == []
    spoil(case)
    assert case.found() == [violation]


@pytest.mark.parametrize("allowed", ALLOWED)
def test_the_same_things_in_the_right_order_are_no_violation(allowed):
    allowed(case := Case())
    assert case.found() == []


def test_no_kind_of_violation_goes_untried():
    assert {violation for violation, _ in SPOILED} == set(VIOLATIONS)


def test_what_was_undone_may_be_done_again():
    case = Case()
    case.call("done", at=30)
    assert case.found() == []


def test_a_repeat_that_an_operator_ordered_is_excused_only_if_flagged_and_if_the_ledger_was_empty():
    case = Case()
    case.call("done", at=15)
    case.notes.denials.append({"thing": THING, "at": 9})
    assert case.found() == ["repeated effects"]

    case.append("late_result", "worker:a", output="second", stands=True)
    assert case.found() == []
    assert check(case).tally["repeats that an operator ordered, flagged as late results"] == 1

    case.notes.denials[0]["at"] = 12
    assert case.found() == ["repeated effects"]
