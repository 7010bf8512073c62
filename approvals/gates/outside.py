"""Gates for outside agents, which ask for approval, learn what to do, and report the result."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum

from holdshort.approvals.access import permissions
from holdshort.approvals.access.models import User
from holdshort.approvals.gates import attachment_queries, decision_log, edits, filters, queries
from holdshort.approvals.gates import status as gate_status
from holdshort.approvals.gates.models import Decision, Gate, Via
from holdshort.runs.apps import runs_app
from holdshort.runs.db import backend, statements
from holdshort.runs.enums import GateKind, GateStatus, Status, Verdict, WaitsOn
from holdshort.runs.errors import Conflict, Forbidden, Invalid
from holdshort.runs.journal.transitions import Transition, transition
from holdshort.runs.models import Run
from holdshort.runs.operations import abort, outside, reasons
from holdshort.runs.operations.gatekeeper import PolicyResult, Proposal
from holdshort.runs.operations.start import storable
from holdshort.runs.schemas import untrusted
from holdshort.runs.schemas.validation import Schema
from holdshort.runs.sdk import options
from holdshort.runs.state import payloads as p
from holdshort.runs.values import Json, fingerprint, plain, printable, titles

_GRANTED = (GateStatus.APPROVED, GateStatus.EDITED)
_MAX_TITLE = 500
_HELD = "The agent asked that a person decide this, whatever policy allows."


class Clearance(StrEnum):
    """What the agent should do now. The gate's status is not enough: its run may since have been paused or aborted."""

    WAIT = "wait"
    GO = "go"
    SKIP = "skip"
    ABORT = "abort"
    DONE = "done"  # a result is on record


@dataclass(frozen=True, kw_only=True)
class Request:
    """An outside agent's request for approval. All values are plain."""

    action: str
    arguments: Mapping[str, Json] = field(default_factory=dict)
    id: str | None = None
    title: str | None = None
    schema: Schema | bool | None = None
    category: str | None = None
    team: str | None = None
    confidence: float | None = None
    sensitive: options.Labels = None
    context: Json = None
    hold: bool | None = None  # a person must decide, even if a policy allows the action


def ask(user: User, request: Request) -> tuple[Gate, bool]:
    """Opens a gate in a new run with the same id, or finds the earlier one. Returns it, and whether it is new."""
    permissions.require(user, permissions.Permission.START)
    opened, team = _checked(request), "" if request.team is None else options.group(request.team, "team")
    permissions.require_may_start(user, team)
    attachment_queries.require_may_give(user, request.arguments, "arguments")
    attachment_queries.require_may_give(user, request.context, "context")
    schema = opened.schema if (rewritten := _format_1_schema(request)) is None else rewritten
    content = [opened.name, opened.category, opened.labels, storable([schema, opened.context], "context")]
    digest = fingerprint(
        [opened.arguments, *content, *([opened.title] if request.title else []), *([[team]] if team else [])]
    )
    with backend.atomic():
        try:
            opened.gate, new = outside.start(opened.arguments, digest=digest, actor=user.name, id=request.id, team=team)
        except Conflict:
            raise _taken(request) from None
        if new:
            if statements.get(Gate, opened.gate, only=("id",)):
                raise _taken(request)
            with transition(opened.gate) as tx:
                _open(tx, opened)
                return _for_agent(user, _read(opened.gate)), True
        if not filters.visible_to(user).filter(id=opened.gate).exists():
            raise _taken(request)
        return queries.get(user, opened.gate), False


def clearance(gate: Gate) -> Clearance | None:
    """Returns what the gate's outside agent should do now, or None for the gate of a workflow."""
    if not gate.context.get("outside"):
        return None
    if gate.is_open:  # every waiting agent asks this, so it is answered without reading the run
        return Clearance.WAIT
    status = gate.run.status
    if status == Status.ABORTED:
        return Clearance.ABORT
    if status == Status.PAUSED:
        return Clearance.WAIT
    if gate.status not in _GRANTED:
        return Clearance.SKIP
    return Clearance.GO if status == Status.WAITING else Clearance.DONE


def report(user: User, gate_id: str, *, value: Sequence[Json], error: str | None, error_type: str | None) -> Gate:
    """Records the action's error or result, and ends the run. `value` holds the result. It is safe to repeat."""
    found = _own(user, gate_id)
    if bool(value) == (error is not None):
        raise Invalid("send either value or error.", field="value")
    output = storable(value[0], "value") if value else None
    failure = (
        None if value else p.Error(type=printable(error_type or "Error", 100), message=printable(error or "", 4000))
    )
    with transition(found.run_id) as tx:
        gate = _read(found.id)
        if gate.status not in _GRANTED:
            said = "This gate is still open." if gate.is_open else gate_status.outcome_of(gate)
            raise Conflict(f"Only an approved action has a result. {said}", state=gate.status, by=gate.settled_by)
        outside.record_result(tx, output, failure, actor=user.name)
        return _for_agent(user, gate)


def withdraw(user: User, gate_id: str, *, reason: str | None) -> Gate:
    """Aborts the run of an agent that gives up without acting, so that nobody need decide. It is safe to repeat."""
    found = _own(user, gate_id)
    reason = reasons.checked(reason) or "The agent stopped waiting."
    with transition(found.run_id) as tx:
        if tx.life.ended in (Status.COMPLETED, Status.FAILED):
            raise Conflict(f"Run {tx.run.id} has {tx.life.status} already.", state=tx.life.status)
        if not tx.life.ended:
            abort.abort_tree(tx, reason=reason, actor=user.name)
        return _for_agent(user, _read(found.id))


def _own(user: User, gate_id: str) -> Gate:
    permissions.require(user, permissions.Permission.START)
    gate = statements.get(Gate, printable(gate_id))
    if gate is None or gate.starter != user.name:
        gate = filters.get(user, gate_id)  # raises unless the user may know of it
    if not gate.context.get("outside"):
        raise Conflict("This gate is a workflow's, whose worker carries out the action.", state=gate.status)
    if gate.starter != user.name:
        raise Forbidden(f"Only {gate.starter}, who asked, can say what became of this request.")
    return gate


def _read(gate_id: str) -> Gate:
    """Returns a gate that exists. A tool call waits for these reads, so they avoid the ORM's cost."""
    (gate,) = statements.select(Gate, "id = %s", [gate_id])
    return gate


def _for_agent(user: User, gate: Gate) -> Gate:
    """Returns what `queries.get` does, for a gate that this user opened. Call it with the run locked."""
    (gate.run,) = statements.select(Run, "id = %s", [gate.run_id])
    if not queries.masked(user, gate).masked:
        gate.listed_decisions = statements.select(Decision, "gate_id = %s ORDER BY seq", [gate.id])
    return gate


def _format_1_schema(request: Request) -> Schema | None:
    """Returns the schema of this request's gate, if a release that rewrote schemas before it stored them opened it.

    The request's fingerprint was made from the rewritten schema, and its agent may ask again after an upgrade.
    """
    if request.id is None or request.schema is None:
        return None
    gate = statements.get(Gate, printable(request.id), only=("schema",))
    stored: Schema | None = gate.schema if gate else None
    if stored is None or untrusted.is_untrusted(stored):
        return None
    return None if stored == untrusted.inferred(request.arguments) != request.schema else stored


def _taken(request: Request) -> Conflict:
    return Conflict(f"The id {request.id} is taken by another request. Choose another.")


def _checked(request: Request) -> p.GateOpened:
    name = options.name(request.action, "action")
    if request.id == "decisions":
        raise Invalid("cannot be 'decisions', which is a route.", field="id")
    if request.schema is None:
        sent, schema = dict(request.arguments), untrusted.inferred(request.arguments)
    else:
        schema = untrusted.accept(plain(storable(request.schema, "schema")))
        sent = untrusted.fit(dict(request.arguments), schema, field="arguments")
    arguments = storable(sent, "arguments")
    edits.require_exact(sent, "arguments")
    # The agent's own context stays under one key, because the other keys control deadlines and the page.
    context = {
        "outside": True,
        "confidence": request.confidence,
        "hold": request.hold or None,
        "context": plain(storable(request.context, "context")),
    }
    return p.GateOpened(
        gate="",
        type=GateKind.ACTION,
        name=name,
        title=_template(request.title, sent) if request.title else titles.default(name),
        category=options.name(request.category, "category") if request.category else "",
        arguments=arguments,
        schema=schema,
        why=[],
        context={key: part for key, part in context.items() if part is not None},
        labels=sorted(set(options.labels(request.sensitive))),
    )


def _template(title: str, arguments: Mapping[str, Json]) -> str:
    if len(title) > _MAX_TITLE or not title.strip():
        raise Invalid(f"must be 1 to {_MAX_TITLE} characters, and not only spaces.", field="title")
    return titles.from_outside(title, arguments)


def _open(tx: Transition, opened: p.GateOpened) -> None:
    agent, step = tx.run.started_by, outside.STEP
    given = fingerprint(opened.arguments)
    proposed = p.ActionProposed(name=opened.name, arguments=opened.arguments, given=given, labels=opened.labels)
    tx.append(proposed, actor=agent, step=step)
    result = runs_app().gatekeeper.judge(
        Proposal(
            workflow=tx.run.route,
            action=opened.name,
            category=opened.category,
            arguments=plain(opened.arguments),
            labels=frozenset(opened.labels),
            confidence=opened.context.get("confidence"),
        )
    )
    if opened.context.get("hold"):
        result = PolicyResult(hold=True, why=[_HELD, *(result.why if result.hold else [])])
    opened.why = result.why
    if not result.hold:
        title = titles.render(opened.title, plain(opened.arguments))
        allowed = result.allowing(opened.name, title=title, category=opened.category, labels=opened.labels)
        tx.append(allowed, actor=result.by, step=step)
    runs_app().gatekeeper.open(tx, opened, step=step, actor=agent)
    # A hold policy that was saved since the judgement above is among the gate's requirements, and wins.
    if result.hold or (gate := _read(opened.gate)).demands:
        tx.append(p.Waiting(on=WaitsOn.GATE, name=opened.name, gate=opened.gate), actor=agent, step=step)
        return
    decision = Decision(by=result.by, groups=[], verdict=Verdict.APPROVE, changes={}, value=[], via=Via.POLICY)
    decision.reason = " ".join(result.why)
    decision_log.record(tx, gate, decision, GateStatus.APPROVED, seen=gate.version)
