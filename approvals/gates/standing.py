"""Where an open gate stands: who has approved it, who still can, and what its deadline will do."""

from datetime import datetime, timedelta

from holdshort.approvals.access import rights
from holdshort.approvals.access.models import User
from holdshort.approvals.gates import demands, kinds
from holdshort.approvals.gates.demands import Approver, Demand
from holdshort.approvals.gates.models import Gate
from holdshort.approvals.policies import sentences
from holdshort.runs.vocabulary import GateStatus, Verdict, is_person

_PATIENCE = timedelta(days=1)  # a gate with no deadline ranks in the inbox as if it had this one


def approvers(gate: Gate, verdict: Verdict = Verdict.APPROVE) -> list[Approver]:
    """Who has asked for this outcome of this version. To edit is to approve; to mark undone is another side."""
    if not gate.demands:  # then the first decision settles it
        return []
    side = (Verdict.SKIP,) if verdict == Verdict.SKIP else (Verdict.APPROVE, Verdict.EDIT)
    given = (d for d in gate.decisions.all() if d.version == gate.version and d.verdict in side and is_person(d.by))
    return [Approver(decision.by, decision.groups) for decision in given]


def needs(gate: Gate) -> list[str]:
    """The approvals that are still missing, in words."""
    return demands.needs(gate.demands, approvers(gate), gate.starter) if gate.is_open else []


def why_not(user: User, gate: Gate, verdict: Verdict) -> str:
    """What keeps this user from giving this verdict now. Empty if nothing."""
    if not gate.is_open:
        return outcome_of(gate)
    return rights.why_not(user, rights.Right.DECIDE) or repeated(user, gate, verdict) or unwanted(user, gate, verdict)


def blind(gate: Gate, verdict: Verdict) -> bool:
    """Whether this verdict makes no sense to one who cannot see the values."""
    return gate.is_open and (verdict == Verdict.EDIT or kinds.releases(gate, verdict))


def repeated(user: User, gate: Gate, verdict: Verdict) -> str:
    if verdict != Verdict.EDIT and kinds.releases(gate, verdict) and user.name in dict(approvers(gate, verdict)):
        return " ".join([f"{user.name} has given this verdict already.", *needs(gate)])
    return ""


def unwanted(user: User, gate: Gate, verdict: Verdict) -> str:
    """Why the policies have no use for this user's approval."""
    given = [] if verdict == Verdict.EDIT else approvers(gate, verdict)  # an edit voids those
    left = demands.unmet(gate.demands, given, gate.starter)
    asker = Approver(user.name, user.groups)
    if not kinds.releases(gate, verdict) or not left or any(demands.counts(asker, d, gate.starter) for d in left):
        return ""
    barred = user.name == gate.starter and not all(demand["allow_starter"] for demand in left)
    cause = "started this run" if barred else "is in no group that may approve this"
    return " ".join([f"{user.name} {cause}.", *demands.needs(left, given, gate.starter)])


def outcome_of(gate: Gate) -> str:
    """How a settled gate ended, in a sentence."""
    if gate.status == GateStatus.WITHDRAWN:
        return f"This gate was withdrawn. {gate.reason}"
    told = (
        "This gate has expired" if gate.status == GateStatus.EXPIRED else f"{gate.settled_by} {gate.status} this gate"
    )
    return f"{told}: {gate.reason}" if gate.reason else f"{told}."


def at_deadline(gate: Gate) -> str:
    """What will happen at the next deadline, to follow "At the deadline, ". Empty if none is to come."""
    coming = next(iter(timed(gate)), None)
    return sentences.at_deadline(coming["on_deadline"], coming["escalate_to"]) if coming and gate.is_open else ""


def timed(gate: Gate) -> list[Demand]:
    """The demands whose deadlines have yet to be acted on, earliest first. At one moment, the strictest comes first."""
    coming = (demand for demand in gate.demands if "due" in demand and not demand.get("passed"))
    return sorted(coming, key=lambda demand: (demand["due"], demand["on_deadline"] == "approve"))


def index(gate: Gate, given: list[Approver]) -> None:
    """Set the columns that the inbox and the sweeper query, from the gate's demands and these approvals."""
    dues = [datetime.fromisoformat(demand["due"]) for demand in gate.demands if "due" in demand]
    gate.acts_at = next((datetime.fromisoformat(demand["due"]) for demand in timed(gate)), None)
    gate.deadline = gate.acts_at or min(dues, default=None)
    gate.urgency = min([*dues, gate.opened_at if gate.kind in kinds.DELICATE else gate.opened_at + _PATIENCE])

    left = demands.unmet(gate.demands, given, gate.starter)
    groups = {group for demand in left for group in demand["groups"]} if all(d["groups"] for d in left) else set()
    barred = {approver.name for approver in given}
    if left and not any(demand["allow_starter"] for demand in left):
        barred.add(gate.starter)
    gate.wanted_from, gate.not_from = ("".join(f"|{name}|" for name in sorted(names)) for names in (groups, barred))
