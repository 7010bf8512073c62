"""Updates open gates when a user who approved them, or is assigned to them, changes."""

from django.db.models import Exists, OuterRef, Q

from holdshort.approvals.access.models import User
from holdshort.approvals.gates import signals, status
from holdshort.approvals.gates.models import Decision, Gate
from holdshort.runs.enums import GateStatus
from holdshort.runs.journal.hooks import announce_change
from holdshort.runs.journal.transitions import transition


def update_gates(before: User, after: User, **signal: object) -> None:
    """Voids the approvals that the user can no longer give, and works out again whose inbox each gate is in.

    An approval stays void if the user gets their rights back. Otherwise a gate could come to have all of its
    approvals with no decision that settles it.
    """
    open_gates = Gate.objects.filter(status=GateStatus.OPEN)
    decided = Decision.objects.filter(gate=OuterRef("id"), by=after.name)
    theirs = open_gates.filter(Q(assignee=after.name) | Exists(decided))
    for gate_id, run_id in theirs.order_by("run__root", "id").values_list("id", "run_id"):
        with transition(run_id):
            if gate := open_gates.filter(id=gate_id).first():
                for decision in gate.decisions.filter(by=after.name):
                    _void(decision, before, after)
                status.index(gate, status.approvers(gate))
                gate.save(update_fields=["wanted_from", "not_from"])
                signals.changed.send(Gate, gate=gate)
                announce_change(run_id)


def _void(decision: Decision, *states: User) -> None:
    for user in states:
        decision.voided, decision.lost_groups = status.losses(decision, user)
    decision.save(update_fields=["voided", "lost_groups"])
