"""Decides a gate. Decisions take the run's lock, so the first wins and the others are told who did."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from holdshort.approvals.access import permissions, throttle
from holdshort.approvals.access.masker import Masker
from holdshort.approvals.access.models import User
from holdshort.approvals.gates import (
    attachment_queries,
    deadlines,
    decision_log,
    edits,
    filters,
    gatekeeper,
    kinds,
    queries,
    requirements,
    signals,
    status,
)
from holdshort.approvals.gates.models import Decision, Gate, Via
from holdshort.approvals.gates.requirements import Approver
from holdshort.runs.db import statements
from holdshort.runs.enums import GateStatus, Verdict
from holdshort.runs.errors import Conflict, Forbidden, Invalid, RequestError, require_previewed
from holdshort.runs.journal import store as journal
from holdshort.runs.journal.transitions import Transition, transition
from holdshort.runs.operations import reasons
from holdshort.runs.values import Json, printable
from holdshort.runs.values.origins import Origins

_OUTCOMES = {
    Verdict.APPROVE: GateStatus.APPROVED,
    Verdict.EDIT: GateStatus.EDITED,
    Verdict.SKIP: GateStatus.SKIPPED,
    Verdict.ABORT: GateStatus.ABORTED,
}


@dataclass(frozen=True, kw_only=True)
class Choice:
    """What a user asks for at a gate. Values are plain. `value` is empty, or holds one output or answer."""

    verdict: Verdict
    reason: str | None = None
    arguments: Mapping[str, Json] | None = None  # only those that are changed
    value: Sequence[Json] = ()
    origins: Origins = field(default_factory=dict)
    version: int | None = None
    via: Via = Via.API
    digest: str | None = None  # of the edit that was previewed. Any other edit is then refused


def decide(user: User, gate_id: str, choice: Choice) -> Gate:
    """Records the user's decision, and returns the gate, masked for the user."""
    try:
        return _decide(user, gate_id, choice)
    except (Conflict, Forbidden) as error:
        record_refusal(user, gate_id, choice.verdict, error)
        raise


def require_revealed(user: User, gate: Gate, verdict: Verdict) -> None:
    """Refuses to approve or edit a masked gate. Only pages call this: over the API it is allowed, and recorded."""
    if permissions.has_permission(user, permissions.Permission.DECIDE) and (
        error := status.check_revealed(gate, verdict)
    ):
        raise error


def record_refusal(user: User, gate_id: str, verdict: str, error: RequestError) -> None:
    """Records a refused decision in the system journal, so that the run's journal holds only what took effect."""
    said = {"gate": printable(gate_id, 100), "tried": printable(verdict, 20), "why": printable(str(error), 300)}
    team = Gate.objects.filter(id=printable(gate_id)).values_list("team", flat=True).first() or ""
    throttle.record("decision_refused", journal.for_team(team, said), actor=user.name, whose=user.name)


def _decide(user: User, gate_id: str, choice: Choice) -> Gate:
    permissions.require(user, permissions.Permission.DECIDE)
    found = statements.get(Gate, printable(gate_id), only=("run_id", "acts_at", "team", "guests"))
    if not (found and status.is_open_to(user, found)):
        found = filters.get(user, gate_id)  # raises `NotFound`
    deadlines.enforce(found)  # a deadline applies from its exact time, not from the next sweep
    with transition(found.run_id) as tx:
        (gate,) = statements.select(Gate, "id = %s", [found.id])
        decide_locked(tx, user, gate, choice)
    return queries.masked(user, gate) if tx.life.masked else gate


def decide_locked(tx: Transition, user: User, gate: Gate, choice: Choice) -> None:
    require_current(gate, choice.version)
    verdict = _verdict(gate, choice)
    if error := status.check_eligible(user, gate, verdict):
        raise error
    needed_to = f"{verdict} at this gate" if kinds.needs_reason(gate, verdict) else ""
    reason, seen = reasons.checked(choice.reason, needed_to=needed_to), gate.version
    changes = _edit(user, gate, choice) if verdict == Verdict.EDIT else {}
    if verdict == Verdict.EDIT and kinds.edits(gate) and gate.version == seen:
        verdict = Verdict.APPROVE  # the edit changes nothing
    if repeat := status.check_not_repeated(user, gate, verdict):
        raise repeat
    added = gatekeeper.add_requirements(gate) if changes else []
    gate.why = [*gate.why, *(f"Policy “{name}” holds it as {user.name} edited it." for name in added)]

    outcome = _outcome(gate, verdict, Approver(user.name, user.groups))
    decision = Decision(by=user.name, groups=user.groups, verdict=verdict, reason=reason, via=choice.via)
    decision.changes, decision.value = changes, gate.value if verdict == Verdict.EDIT else []
    decision_log.record(tx, gate, decision, outcome, seen=seen, masked=Masker(user).hides(tx.run))
    if added and gate.is_open:
        signals.opened.send(Gate, gate=gate)


def _outcome(gate: Gate, verdict: Verdict, approver: Approver) -> GateStatus:
    if kinds.releases(gate, verdict):
        given = [*status.approvers(gate, verdict), approver]
        unmet = requirements.unmet(gate.demands, given, gate.starter)
        status.index(gate, given if unmet else [])  # a settled gate is in nobody's inbox
        if unmet:
            return GateStatus.OPEN
    return GateStatus.EDITED if verdict == Verdict.APPROVE and gate.version > 1 else _OUTCOMES[verdict]


def require_current(gate: Gate, version: int | None) -> None:
    """Raises `Conflict`, naming who came first, if the gate is settled or is at another version."""
    if error := status.check_open(gate):
        raise error
    if (version or 1) != gate.version:
        edit = gate.decisions.filter(verdict=Verdict.EDIT).last()
        since = f"{edit.by} has edited this gate, which" if edit else "This gate"
        message = f"{since} is now at version {gate.version}. Look at it again, and decide on that version."
        raise Conflict(message, state=gate.status, by=edit.by if edit else "")


def _verdict(gate: Gate, choice: Choice) -> Verdict:
    if choice.verdict not in (taken := kinds.verdicts(gate)):
        raise Invalid(f"a gate of kind {gate.kind} takes {', '.join(taken)}.", field="verdict")
    wanted = kinds.edits(gate) if choice.verdict == Verdict.EDIT else None
    for name, sent in (("arguments", choice.arguments), ("value", choice.value)):
        if sent and name != wanted:
            instead = f"Send {wanted}." if wanted else "Only an edit changes anything."
            raise Invalid(f"does not go with {choice.verdict} at a gate of kind {gate.kind}. {instead}", field=name)
    if wanted and not getattr(choice, wanted):
        raise Invalid("is required for an edit.", field=wanted)
    return choice.verdict


def _edit(user: User, gate: Gate, choice: Choice) -> dict[str, Json]:
    """Applies the edit to the gate as a new version, and returns the arguments that changed."""
    edit = edits.apply(gate, choice.arguments or {}, choice.value, choice.origins)
    require_previewed(choice.digest, edit.digest)
    had = [gate.arguments, gate.value, gate.context]
    attachment_queries.require_may_give(user, edit.arguments, "arguments", replaces=had)
    attachment_queries.require_may_give(user, edit.value, "value", replaces=had)
    if edit.is_change:
        gate.arguments, gate.value, gate.version = edit.arguments, edit.value, gate.version + 1
        gate.context.pop("origins", None)
        gate.context |= {"origins": edit.origins} if edit.origins else {}
        gate.title = gate.render_title()
        for requirement in gate.demands:
            requirement.pop("lapsed", None)  # an edit also voids an approval that a deadline gave
    return edit.changes
