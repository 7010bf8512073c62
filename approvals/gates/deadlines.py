"""Acts on gates whose deadlines have passed."""

from datetime import datetime

from django.db.models import F

from holdshort.approvals.gates import decision_log, requirements, signals
from holdshort.approvals.gates import status as gate_status
from holdshort.approvals.gates.models import Decision, Gate, Via
from holdshort.approvals.gates.requirements import ApprovalRequirement
from holdshort.approvals.policies.rules import OnDeadline
from holdshort.runs.db import statements
from holdshort.runs.db.clock import clock
from holdshort.runs.enums import GateStatus, Verdict
from holdshort.runs.journal.transitions import Transition, transition
from holdshort.runs.operations import maintenance
from holdshort.runs.state import payloads as p

_BATCH = 100


def next_due() -> datetime | None:
    return statements.earliest(Gate, "acts_at")


def enforce_due() -> bool:
    """Acts on a batch of due deadlines, and returns whether there were any."""
    if not statements.any_due(Gate, "acts_at"):
        return False
    due = list(Gate.objects.filter(acts_at__lte=clock.now()).order_by("acts_at").only("run_id", "acts_at")[:_BATCH])
    for gate in due:
        enforce(gate)
    return bool(due)


def enforce(gate: Gate) -> None:
    if _is_due(gate):
        with transition(gate.run_id) as tx:
            current = Gate.objects.get(id=gate.id)
            window_ends = maintenance.covered_until(tx.run) if _is_due(current) else None
            while _is_due(current):
                if window_ends is None:
                    _act(tx, current, gate_status.pending_deadlines(current)[0])
                else:
                    _act_in_window(tx, current, window_ends)


def window_deleted(**_: object) -> None:
    """Makes the deadlines that waited for a window due again. Those under another window go back to waiting."""
    Gate.objects.filter(acts_at__gt=F("deadline"), deadline__lte=clock.now()).update(acts_at=F("deadline"))


def _act_in_window(tx: Transition, gate: Gate, ends: datetime) -> None:
    """Marks the gate overdue or escalates it, but leaves a deadline that would settle it until the window ends."""
    harmless = [
        d for d in gate_status.pending_deadlines(gate) if d["on_deadline"] in (OnDeadline.WAIT, OnDeadline.ESCALATE)
    ]
    dues = [datetime.fromisoformat(requirement["due"]) for requirement in harmless]
    if dues and dues[0] <= clock.now():
        _act(tx, gate, harmless[0])
    else:
        gate.acts_at = min([ends, *dues])
        gate.save(update_fields=["acts_at"])


def _is_due(gate: Gate) -> bool:
    return gate.acts_at is not None and gate.acts_at <= clock.now()


def _act(tx: Transition, gate: Gate, requirement: ApprovalRequirement) -> None:
    given, outcome, actor = (
        gate_status.approvers(gate),
        OnDeadline(requirement["on_deadline"]),
        f"policy:{requirement['policy']}",
    )
    requirement["passed"] = True
    # A deadline approves only what the policy was written for: never an edit, nor a possible second payment.
    if outcome == OnDeadline.APPROVE and (gate.version > 1 or gate.context.keys() & {"already", "sent"}):
        outcome = OnDeadline.WAIT
    if not requirements.missing(requirement, given, gate.starter):
        outcome = OnDeadline.WAIT  # this policy's approvals came in time
    if outcome == OnDeadline.ESCALATE and requirement["groups"]:
        requirement["groups"] = list(dict.fromkeys([*requirement["groups"], *requirement["escalate_to"]]))
    if outcome == OnDeadline.APPROVE:
        requirement["lapsed"] = True
    gate_status.index(gate, given)

    if outcome in (OnDeadline.WAIT, OnDeadline.ESCALATE):
        to = requirement["escalate_to"] if outcome == OnDeadline.ESCALATE else []
        tx.append(p.DeadlinePassed(gate=gate.id, title=gate.title, escalated_to=to), actor=actor, step=gate.step)
        gate.save()
        signals.changed.send(Gate, gate=gate)
        if to:
            signals.escalated.send(Gate, gate=gate, requirement=requirement)
        return
    status = GateStatus.EXPIRED
    if outcome == OnDeadline.APPROVE:
        status = GateStatus.OPEN if requirements.unmet(gate.demands, given, gate.starter) else GateStatus.APPROVED
    reason = "Nobody decided before the deadline."
    decision = Decision(
        by=actor, groups=[], verdict=Verdict(outcome), reason=reason, changes={}, value=[], via=Via.DEADLINE
    )
    decision_log.record(tx, gate, decision, status, seen=gate.version)
