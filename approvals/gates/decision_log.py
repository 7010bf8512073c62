"""Records a decision: appends its entry, inserts its row, and updates the gate and the run."""

from holdshort.approvals.gates import requirements, signals
from holdshort.approvals.gates.models import BUDGET, Decision, Gate
from holdshort.runs.db import statements
from holdshort.runs.db.clock import clock
from holdshort.runs.enums import GateKind, GateStatus, Verdict
from holdshort.runs.journal.transitions import Transition
from holdshort.runs.operations import gate_outcomes
from holdshort.runs.state import payloads as p

_STATE_FIELDS = (
    "status",
    "settled_at",
    "settled_by",
    "reason",
    "demands",
    "deadline",
    "acts_at",
    "wanted_from",
    "not_from",
)


def record(
    tx: Transition, gate: Gate, decision: Decision, outcome: GateStatus, *, seen: int, masked: bool = False
) -> None:
    """Records the decision on version `seen` of the gate. `outcome` is `open` while approvals are missing."""
    edit = None if decision.verdict == Verdict.EDIT or seen == 1 else gate.decisions.filter(verdict=Verdict.EDIT).last()
    decided = p.Decided(
        gate=gate.id,
        type=GateKind(gate.kind),
        name=gate.action,
        title=gate.title,
        verdict=Verdict(decision.verdict),
        reason=decision.reason,
        outcome=outcome,
        arguments=gate.arguments,
        changes=gate.changes,
        value=gate.value[0] if gate.value else None,
        edit={"by": edit.by, "reason": edit.reason} if edit else None,
        demands=[dict(requirement) for requirement in requirements.without_deadlines(gate.demands)],
        of_budget=gate.topic == BUDGET,
        origins=gate.context.get("origins", {}),
        seen={
            "version": seen,
            "head": tx.head,
            "hash": tx.hash,
            "policies": {requirement["policy"]: requirement["version"] for requirement in gate.demands},
            "via": str(decision.via),
            **({"masked": True} if masked else {}),
        },
    )
    decision.gate, decision.seq, decision.version, decision.at = gate, tx.head + 1, gate.version, clock.now()
    decision.interim = outcome == GateStatus.OPEN
    if not decision.interim:
        gate.close(outcome, by=decision.by, reason=decision.reason, at=decision.at)
    if gate.version == seen:
        statements.update(Gate, gate.id, {name: getattr(gate, name) for name in _STATE_FIELDS})
    else:
        gate.save()
    statements.insert([decision])
    signals.changed.send(Gate, gate=gate)
    gate_outcomes.settle(tx, decided, step=gate.step, actor=decision.by, context=gate.context)
