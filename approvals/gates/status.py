"""The state of a gate: who has approved it, who still can, and what its deadline will do."""

from collections.abc import Iterable
from datetime import datetime, timedelta

from holdshort.approvals.access import permissions
from holdshort.approvals.access.models import User
from holdshort.approvals.gates import kinds, requirements
from holdshort.approvals.gates.models import Decision, Gate
from holdshort.approvals.gates.requirements import ApprovalRequirement, Approver
from holdshort.approvals.policies import sentences
from holdshort.runs.enums import GateStatus, Verdict
from holdshort.runs.errors import Conflict, Forbidden, RequestError

_DEFAULT_URGENCY = timedelta(days=1)  # a gate with no deadline ranks in the inbox as if it had this one


def is_open_to(user: User, gate: Gate) -> bool:
    """Returns whether a person may see the gate. It is `filters.visible_to` without a query."""
    return permissions.is_in(user, gate.team) or any(f"|{group}|" in gate.guests for group in user.groups)


def approvers(gate: Gate, verdict: Verdict = Verdict.APPROVE) -> list[Approver]:
    """Returns those whose decision for this outcome of this version still counts, and for which groups."""
    return [approver for approver, _ in _approvals(gate, verdict) if approver]


def needs(gate: Gate) -> list[str]:
    """Says in words which approvals no longer count, and which are still missing."""
    if not gate.is_open:
        return []
    approvals = _approvals(gate, Verdict.APPROVE)
    given = [approver for approver, _ in approvals if approver]
    return [*(loss for _, loss in approvals if loss), *requirements.needs(gate.demands, given, gate.starter)]


def losses(decision: Decision, user: User) -> tuple[str, list[str]]:
    """Returns how the decision's maker has since lost the right to decide, if they have, and the groups they left."""
    voided = decision.voided
    if not voided and not permissions.has_permission(user, permissions.Permission.DECIDE):
        voided = f"were given the role {user.role}" if user.is_active else "were disabled"
    return voided, [group for group in decision.groups if group in decision.lost_groups or group not in user.groups]


def _approvals(gate: Gate, verdict: Verdict) -> list[tuple[Approver | None, str]]:
    """Returns what each person's latest decision for this outcome counts as. An edit counts as an approval."""
    if not gate.demands:  # with no requirements, the first decision settles the gate
        return []
    side = (Verdict.SKIP,) if verdict == Verdict.SKIP else (Verdict.APPROVE, Verdict.EDIT)
    latest = {d.by: d for d in gate.decisions.all() if d.version == gate.version and d.verdict in side}
    users = {user.name: user for user in _users(latest)}  # a deadline's decision has no user
    return [_weigh(gate, decision, users[name]) for name, decision in latest.items() if name in users]


def _users(names: Iterable[str]) -> Iterable[User]:
    """Reads only the columns that `deploy/worker-grants.sql` allows, since a worker acts on deadlines too."""
    return User.objects.filter(name__in=names).only("name", "role", "groups", "is_active")


def _weigh(gate: Gate, decision: Decision, user: User) -> tuple[Approver | None, str]:
    """Returns what the decision counts as, and a sentence if that is less than it once was."""
    voided, left = losses(decision, user)
    if voided:
        return None, f"{user.name}'s approval no longer counts: they {voided}."
    if not is_open_to(user, gate):
        return None, f"{user.name}'s approval no longer counts: they left {', '.join(left) or 'the admins'}."
    then = Approver(user.name, decision.groups)
    now = Approver(user.name, [group for group in decision.groups if group not in left])
    counted = [requirement for requirement in gate.demands if requirements.counts(then, requirement, gate.starter)]
    lost = [requirement for requirement in counted if not requirements.counts(now, requirement, gate.starter)]
    if not lost:
        return now, ""
    cause = (
        f"they left {', '.join(group for group in left if any(group in requirement['groups'] for requirement in lost))}"
    )
    if lost == counted:
        return None, f"{user.name}'s approval no longer counts: {cause}."
    policies = ", ".join(f"“{requirement['policy']}”" for requirement in lost)
    return now, f"{user.name}'s approval no longer counts for {policies}: {cause}."


def check_decide(user: User, gate: Gate, verdict: Verdict) -> RequestError | None:
    """Returns the error that this verdict from this user would meet on the gate's page, or None."""
    return (
        check_open(gate)
        or permissions.check(user, permissions.Permission.DECIDE)
        or check_not_repeated(user, gate, verdict)
        or check_eligible(user, gate, verdict)
        or check_revealed(gate, verdict)
    )


def check_open(gate: Gate) -> Conflict | None:
    return None if gate.is_open else Conflict(outcome_of(gate), state=gate.status, by=gate.settled_by)


def check_revealed(gate: Gate, verdict: Verdict) -> Forbidden | None:
    """Returns an error for approving or editing a gate that `queries` has masked. Only pages insist on this."""
    needs_values = gate.is_open and (verdict == Verdict.EDIT or kinds.releases(gate, verdict))
    return Forbidden("The values are masked. Reveal them first.") if gate.masked and needs_values else None


def check_not_repeated(user: User, gate: Gate, verdict: Verdict) -> Conflict | None:
    given = approvers(gate, verdict) if verdict != Verdict.EDIT and kinds.releases(gate, verdict) else []
    asker = Approver(user.name, user.groups)  # the user may since have joined a group that is needed
    if user.name not in dict(given) or requirements.adds_to(gate.demands, given, asker, gate.starter):
        return None
    message = " ".join([f"{user.name} has given this verdict already.", *needs(gate)])
    return Conflict(message, state=gate.status, by=user.name)


def check_eligible(user: User, gate: Gate, verdict: Verdict) -> Forbidden | None:
    """Returns an error if this user's approval counts for none of the requirements that are still unmet."""
    given = [] if verdict == Verdict.EDIT else approvers(gate, verdict)  # an edit voids earlier approvals
    left = requirements.unmet(gate.demands, given, gate.starter)
    asker = Approver(user.name, user.groups)
    if not kinds.releases(gate, verdict) or not left or any(requirements.counts(asker, d, gate.starter) for d in left):
        return None
    barred = any(user.name in requirements.barred_starters(requirement, gate.starter) for requirement in left)
    started = "started this run" if user.name == gate.starter else "saved or resumed this run's schedule"
    cause = started if barred else "is in no group that may approve this"
    return Forbidden(" ".join([f"{user.name} {cause}.", *requirements.needs(left, given, gate.starter)]))


def outcome_of(gate: Gate) -> str:
    """Returns a sentence that says how a settled gate ended."""
    if gate.status == GateStatus.WITHDRAWN:
        return f"This gate was withdrawn. {gate.reason}"
    told = (
        "This gate has expired"
        if gate.status == GateStatus.EXPIRED
        else f"{gate.settled_by} {kinds.outcome_verb(gate)} this gate"
    )
    return f"{told}: {gate.reason}" if gate.reason else f"{told}."


def at_deadline(gate: Gate) -> str:
    """Returns the end of the sentence "At the deadline, …", or an empty string if no deadline is to come."""
    coming = next(iter(pending_deadlines(gate)), None)
    if not (coming and gate.is_open):
        return ""
    put_off = gate.acts_at and gate.deadline and gate.acts_at > gate.deadline
    told = sentences.at_deadline(coming["on_deadline"], coming["escalate_to"])
    return f"{told}, but not before the maintenance window is over" if put_off else told


def pending_deadlines(gate: Gate) -> list[ApprovalRequirement]:
    """Returns the requirements whose deadlines are not yet acted on, earliest first, and at equal times strictest."""
    coming = (requirement for requirement in gate.demands if "due" in requirement and not requirement.get("passed"))
    return sorted(coming, key=lambda requirement: (requirement["due"], requirement["on_deadline"] == "approve"))


def index(gate: Gate, given: list[Approver]) -> None:
    """Sets the columns that the inbox and the sweeper query, from the gate's requirements and these approvals."""
    dues = [datetime.fromisoformat(requirement["due"]) for requirement in gate.demands if "due" in requirement]
    gate.acts_at = next((datetime.fromisoformat(requirement["due"]) for requirement in pending_deadlines(gate)), None)
    gate.deadline = gate.acts_at or min(dues, default=None)
    gate.urgency = min([*dues, gate.opened_at if gate.kind in kinds.HIGH_RISK else gate.opened_at + _DEFAULT_URGENCY])

    if gate.team:
        escalated = (d["escalate_to"] for d in gate.demands if d.get("passed") and d.get("on_deadline") == "escalate")
        asked = {group for groups in (*(d["groups"] for d in gate.demands), *escalated) for group in groups}
        gate.guests = "".join(f"|{group}|" for group in sorted(asked - {gate.team}))

    involved = _users(names) if (names := {gate.assignee, *dict(given)} - {""}) else ()
    now = {
        user.name: Approver(user.name, user.groups)
        for user in involved
        if permissions.has_permission(user, permissions.Permission.DECIDE) and is_open_to(user, gate)
    }
    gate.wanted_from, gate.not_from = requirements.audience(
        gate.demands, given, starter=gate.starter, assignee=gate.assignee, now=now
    )
