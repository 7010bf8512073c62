"""Connects a run to shared memory: its steps' reads, their writes, and the gates that either can lead to.

A step's writes commit with its result, unless one of them must wait: for a policy's gate, for a decision about another
run's write to the key, or for a result to be verified. They are then *pending*, and no new step begins before they are
settled.
"""

from __future__ import annotations

import random
from collections.abc import Sequence
from dataclasses import fields, replace
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from holdshort.runs.apps import runs_app
from holdshort.runs.db import backend
from holdshort.runs.db.clock import clock
from holdshort.runs.enums import MASK, GateKind, StepKind, Verdict
from holdshort.runs.errors import Invalid
from holdshort.runs.journal.transitions import Transition
from holdshort.runs.models import MemoryVersion
from holdshort.runs.operations import scopes
from holdshort.runs.operations.gatekeeper import PolicyResult
from holdshort.runs.queries import exposure
from holdshort.runs.queries import scopes as scope_queries
from holdshort.runs.sdk.context import Embed
from holdshort.runs.state import payloads
from holdshort.runs.state.entries import stamp
from holdshort.runs.state.shared_memory import RETRACTION, PendingWrite, Version
from holdshort.runs.state.steps import GateRecord
from holdshort.runs.values import Json, Unstorable, brief, plain, reshape

if TYPE_CHECKING:
    from holdshort.runs.engine.execution import Execution


MAX_CONFLICTS = 20  # how often a step is called again because another run wrote first. Then a person decides
_CONFLICT = "WriteConflict"
_TITLE = "Write {key} to {scope}"


class ScopeReader:
    """Reads shared memory for steps, on any thread."""

    def get(self, scope: str, key: str) -> Version | None:
        return backend.for_step(lambda: scope_queries.current(scope, key))

    def search(
        self, scope: str, query: str, limit: int, embed: Embed | None, unsaved: Sequence[Version], team: str
    ) -> list[Version]:
        return backend.for_step(lambda: runs_app().scope_search.for_step(scope, query, limit, embed, unsaved, team))


# A step's commit


def commit(execution: Execution, tx: Transition, body: payloads.Attempted) -> payloads.Payload:
    """Records an attempt's reads, makes its writes if none must wait, and returns the entry to append for it."""
    scopes.record_reads(tx, execution.number, body.shared_reads)
    assert isinstance(body, payloads.StepCompleted | payloads.AttemptFailed)
    if not (isinstance(body, payloads.StepCompleted) and body.shared_writes):
        return body
    history, labels = execution.history, sorted({*tx.life.labels, *body.labels})
    if body.unverified or execution.speculation.is_pending or history.shared.pending:
        return body
    if any(_judge(tx, write, labels).hold for write in body.shared_writes):
        return body
    scopes.hold_off_retractions()
    scopes.lock(write["scope"] for write in body.shared_writes)
    read_now = {(read["scope"], read["key"]): read["id"] for read in reversed(body.shared_reads)}
    for write in body.shared_writes:
        earlier, key = history.shared.seen(write, execution.key), (write["scope"], write["key"])
        if (seen := read_now.get(key, earlier.id if earlier else None)) is not None and seen != _current_id(write):
            return (key in read_now and _another_attempt(execution, body, write)) or body
    made = []
    for write in body.shared_writes:
        labelled = payloads.SharedWrite(**write, labels=labels)
        new = scopes.write_from(
            tx, execution.number, body.name, labelled, waived=history.waived, actor=execution.claim.actor
        )
        made.append(payloads.SharedWrite(**write, version=new.version, id=new.pk))
    return replace(body, shared_writes=made)


def _another_attempt(
    execution: Execution, body: payloads.StepCompleted, write: payloads.SharedWrite
) -> payloads.AttemptFailed | None:
    """Returns the entry that has a plain step called again, since what it read to make this write has changed."""
    failures = (attempt.body for attempt in (execution.step.attempts if execution.step else ()))
    conflicts = sum(isinstance(f, payloads.AttemptFailed) and f.error["type"] == _CONFLICT for f in failures)
    if body.type != StepKind.STEP or body.source or conflicts >= MAX_CONFLICTS:
        return None
    message = f"{write['key']!r} in {write['scope']} was changed after this step read it, so the step is called again."
    wait = timedelta(seconds=random.uniform(0, min(0.02 * 2**conflicts, 5)) if conflicts else 0)
    attempt: dict[str, Any] = {part.name: getattr(body, part.name) for part in fields(payloads.Attempted)}
    attempt |= {"output": None, "writes": [], "shared_writes": []}
    return payloads.AttemptFailed(
        **attempt,
        error=payloads.Error(type=_CONFLICT, message=message),
        free=True,
        retry_at=stamp(clock.now() + wait),
    )


def _judge(tx: Transition, write: payloads.SharedWrite, labels: Sequence[str]) -> PolicyResult:
    proposal = scopes.proposal(write["scope"], write["key"], write["value"], tx.run.route, labels)
    return runs_app().gatekeeper.judge(proposal)


def _current_id(write: payloads.SharedWrite) -> int:
    return found.pk if (found := scopes.current(write["scope"], write["key"])) else 0


# Pending writes


def settle(execution: Execution, tx: Transition) -> str | None:
    """Makes or skips the first pending write. If it needs a decision first, returns the id of its open gate."""
    if (pending := execution.history.shared.next_write) is None:
        return None
    if pending.open_gate:
        return pending.open_gate.opened.gate
    write, actor, step = pending.write, execution.claim.actor, pending.step
    settled = payloads.WriteSettled(write=pending.id, scope=write["scope"], key=write["key"])
    if not (pending.gates and pending.gates[-1].verdict == Verdict.SKIP):
        asked = next((gate for gate in reversed(pending.gates) if gate.opened.type == GateKind.ACTION), None)
        approval = asked if asked and asked.verdict in (Verdict.APPROVE, Verdict.EDIT) else None
        if not approval and (result := _judge(tx, write, tx.life.labels)).hold:
            return _open(execution, tx, pending, GateKind.ACTION, write, why=result.why)
        try:
            write = _approved(write, approval) if approval else write
        except (Invalid, Unstorable) as error:
            return _open(execution, tx, pending, GateKind.ACTION, write, why=[f"The edit cannot be stored. {error}"])
        scopes.hold_off_retractions()
        scopes.lock([write["scope"]])
        if conflict := _conflict(tx, pending):
            return _open(execution, tx, pending, GateKind.DRIFT, write, **conflict)
        new = scopes.write_from(tx, step.number, step.name, write, waived=execution.history.waived, actor=actor)
        settled.version, settled.id = new.version, new.pk
    tx.append(settled, actor=actor, step=step.number)
    return None


def _approved(write: payloads.SharedWrite, gate: GateRecord) -> payloads.SharedWrite:
    """Returns the write with the value that was approved. The parts that nobody edited keep their types."""
    assert gate.decided is not None
    if not (change := gate.decided.changes.get("value")):
        return write
    tree = gate.decided.origins.get("value")
    return {**write, "value": reshape(write["value"], change["to"], field="value", tree=tree)}


def _conflict(tx: Transition, pending: PendingWrite) -> dict[str, Any] | None:
    """Returns a drift gate's content if the write would replace a version that neither the run nor an operator saw."""
    write, seen, now = pending.write, pending.seen, _current_id(pending.write)
    accepted = [gate.opened.context.get("replaces") for gate in pending.gates if gate.verdict == Verdict.APPROVE]
    if seen is None or now in (seen.id, *accepted):
        return None
    why = f"{write['key']!r} in {write['scope']} was changed after this run read it. This write would undo that change."
    context = {"run": tx.run.id, "step": seen.step.number, "name": seen.step.name, "replaces": now}
    context |= {"old": _shown(tx, seen.id), "new": _shown(tx, now), "fetched_at": stamp(seen.step.first_at)}
    return {"why": [why], "context": context | {"entry": {"scope": write["scope"], "key": write["key"]}}}


def _open(
    execution: Execution,
    tx: Transition,
    pending: PendingWrite,
    kind: GateKind,
    write: payloads.SharedWrite,
    *,
    why: list[str],
    context: dict[str, Json] | None = None,
) -> str:
    fixed = {"scope": {"type": "string", "const": write["scope"]}, "key": {"type": "string", "const": write["key"]}}
    gate = execution.gate_payload(
        tx,
        kind,
        scopes.WRITE,
        number=pending.step.number,
        write=pending.id,
        title=_TITLE,
        arguments={"scope": write["scope"], "key": write["key"], "value": write["value"]},
        schema={"type": "object", "properties": fixed | {"value": {}}, "additionalProperties": False},
        why=why,
        context={"scope": write["scope"], "held_before": _shown(tx, _current_id(write))} | (context or {}),
        demands=[demand for gate in pending.gates if gate.decided for demand in gate.decided.demands],
    )
    runs_app().gatekeeper.open(tx, gate, step=pending.step.number, actor=execution.claim.actor)
    return gate.gate


def _shown(tx: Transition, id: int) -> Json:
    """Returns a version's plain value for a gate of this run, which is masked only by the run's own labels."""
    for version in scope_queries.by_id([id]):
        may_see = set(version.labels) <= set(tx.life.labels) and version.team in ("", tx.run.team)
        return plain(version.value) if may_see else MASK
    return None


# An action's start


def retraction(execution: Execution, tx: Transition) -> dict[str, Json] | None:
    """Returns a drift gate's content if the run relies on a retracted version. No retraction commits before `tx`."""
    history = execution.history
    if not (history.shared.has_read or history.children or history.started.origin or history.started.previous):
        return None
    if (cause := scopes.doubted_read(tx, exposure.LAST_STEP, history.waived)) is None:
        return None
    read, retracted = cause.read.version, MemoryVersion.objects.get(id=cause.read.doubt or 0)
    told = scope_queries.retraction_of(retracted)
    reader = "This run" if cause.read.run == tx.run.id else f"Run {cause.read.run}, on which this run relies,"
    what = f"version {retracted.version} of {retracted.key!r} in {retracted.scope_id}"
    why = [f"{told['by']} retracted {what}: {told['reason']}"]
    if read == retracted:
        why.append(f"{reader} had read that version.")
    else:
        why.append(
            f"{reader} read {read.key!r} in {read.scope_id}, which relies on that version. "
            "Correct or retract that entry before you redo this run."
        )
    now = scopes.current(read.scope_id, read.key)
    context: dict[str, Json] = {
        "guard": f"{RETRACTION}{retracted.pk}",
        "run": cause.run or cause.read.run,
        "step": cause.step or cause.read.step,
        "name": read.key,
        "entry": {"scope": read.scope_id, "key": read.key, "version": read.version},
        "old": _shown(tx, read.pk),
        "new": _shown(tx, now.pk if now else 0),
        "fetched_at": stamp(cause.read.at),
    }
    return {"why": why, "context": context}


def cited(reads: list[dict[str, Json]]) -> list[dict[str, Json]]:
    """Returns reads of shared memory as a gate lists them, each with its value and its writer."""
    ids = [read["id"] for read in reads]
    rows, versions = MemoryVersion.objects.in_bulk(ids), {each.id: each for each in scope_queries.by_id(ids)}
    return [
        read
        | {"kind": "fact", "value": brief({"value": plain(versions[row.pk].value)})["value"], "labels": row.labels}
        | {"run": row.run, "step": row.step, "author": row.author}
        for read in reads
        if (row := rows.get(read["id"]))
    ]
