"""Retries and rollbacks. Both rewind a run to just before a step, by appending one entry to its journal.

The side effects that this sets aside are handled at once, or after others have approved at a gate.
"""

import hashlib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from holdshort.runs.apps import runs_app
from holdshort.runs.db import backend
from holdshort.runs.enums import SYSTEM, GateKind, Mode, Status, Then, Verdict, WaitsOn
from holdshort.runs.errors import Conflict, Invalid
from holdshort.runs.journal.transitions import Transition
from holdshort.runs.models import EffectPlace, EffectState, Run
from holdshort.runs.operations import abort, corrections, effects, pause, reasons, scopes
from holdshort.runs.operations.corrections import Corrections
from holdshort.runs.operations.gatekeeper import withdraw_gates
from holdshort.runs.operations.plan import (
    EffectHandling,
    Plan,
    check_continue,
    default_step,
    family_at_rest,
    make_plan,
    require_step,
    require_unchanged,
)
from holdshort.runs.state import payloads
from holdshort.runs.values import Json, titles

_PLACES = {
    EffectHandling.KEEP: EffectPlace.DETACHED,
    EffectHandling.UNDO: EffectPlace.UNDOING,
    EffectHandling.REPEAT: EffectPlace.KEPT,
}
_VERBS = {
    EffectHandling.KEEP: "Replace the result of",
    EffectHandling.UNDO: "Undo",
    EffectHandling.REPEAT: "Repeat",
    EffectHandling.MARK_UNDONE: "Mark undone",
}


@dataclass(frozen=True, kw_only=True)
class Rewind:
    """A request to retry (the default) or to roll back."""

    reason: str | None
    from_step: int | None = None
    mode: Mode = Mode.RETRY
    then: Then = Then.RUN
    corrections: Corrections = field(default_factory=Corrections)
    effects: Mapping[str, str] = field(default_factory=dict)  # `EffectHandling`, by step number or effect id
    keep: Sequence[str] = ()  # the ids of earlier edits that the plan would drop
    drop_events: Sequence[int] = ()  # the seqs of events that the plan would keep
    plan: str | None = None  # a dry run's token
    dry_run: bool = False


def rewind_locked(tx: Transition, asked: Rewind, *, actor: str, via: str = "") -> Plan:
    retry = asked.mode == Mode.RETRY
    reason = reasons.checked(asked.reason, needed_to="" if asked.dry_run else "retry" if retry else "roll back")
    if retry != (asked.then == Then.RUN):
        raise Invalid("a rollback ends in pause or abort, and a retry runs on.", field="then")
    family = family_at_rest(tx)
    if asked.then != Then.ABORT and (conflict := check_continue(tx.run)):
        raise conflict
    number = _from_step(tx, asked)
    rewound = payloads.Rewound(mode=asked.mode, reason=reason, via=via)
    rewound.kept, rewound.dropped_events = sorted(set(asked.keep)), sorted(set(asked.drop_events))
    rewound.siblings = [step.number for step in tx.history.siblings(number)]
    if sensitive := [member.life for member in family if member.masked]:
        rewound.labels, rewound.masked = sorted({label for life in sensitive for label in life.labels}), True
    corrections.fill(rewound, asked.corrections, run=tx.run, history=tx.history, number=number)
    plan = make_plan(tx, from_step=number, rewound=rewound, then=asked.then, choices=asked.effects, family=family)
    if asked.plan is not None:
        require_unchanged(plan, asked.plan, tx.life.status)
    plan.needs = (
        runs_app().gatekeeper.lacking(plan.demands, actor=actor, starter=tx.run.started_by) if plan.demands else []
    )
    if not asked.dry_run:
        _carry_out(tx, plan, rewound, actor)
    return plan


def _from_step(tx: Transition, asked: Rewind) -> int:
    if asked.from_step is not None:
        require_step(tx.history, asked.from_step)
        return asked.from_step
    if asked.mode != Mode.RETRY:
        raise Invalid("is required to roll back.", field="from_step")
    if tx.life.ended not in (Status.FAILED, Status.ABORTED):
        raise Conflict(
            f"Run {tx.run.id} is {tx.life.status}, so it has no failed step. Name the step to retry from.",
            state=tx.life.status,
        )
    return default_step(tx.history)


def _carry_out(tx: Transition, plan: Plan, rewound: payloads.Rewound, actor: str) -> None:
    had_ended, paused_by = tx.life.ended, tx.life.pause and tx.life.pause.get("origin")
    _set_children_aside(tx, plan, rewound.reason, actor)
    withdraw_gates(tx, "The run was rewound.")
    rewound.effects = [{k: planned.shown()[k] for k in ("id", "title", "fate")} for planned in plan.effects]
    tx.append(rewound, actor=actor, step=plan.from_step)

    effects.detach(tx.run)
    aside = scopes.steps_from(tx.run, plan.from_step, rewound.siblings, plan.children)
    if plan.retracted:
        scopes.lock_for_retraction()
    scopes.set_reads_aside(aside)
    if plan.retracted:  # they are read again under the lock, since an operator may have just retracted one
        scopes.retract(
            scopes.written_by(tx, aside), reason=f"Run {tx.run.id} was rewound: {rewound.reason}", actor=actor
        )
    if had_ended and tx.run.parent_id:
        tx.other(tx.run.parent_id).append(
            payloads.ChildReopened(child=tx.run.id), actor=SYSTEM, step=tx.run.parent_step
        )
    if plan.then == Then.RUN:
        if paused_by:
            pause.resume_descendants(tx, paused_by, reason=rewound.reason, actor=actor)
        _revive(tx, plan, rewound.reason, actor)

    if plan.needs:
        plan.gate = _open_gate(tx, plan, reason=rewound.reason, actor=actor)
    else:
        chosen = {planned.effect.id: planned.fate for planned in plan.effects}
        _handle_effects(tx, chosen, plan.then, reason=rewound.reason, actor=actor)


def _set_children_aside(tx: Transition, plan: Plan, reason: str, actor: str) -> None:
    for child in plan.children:
        child.set_aside = True
    for ids in backend.chunks(child.id for child in plan.children):
        children = Run.objects.filter(id__in=ids)
        children.update(set_aside=True, awaited=False)
        abort.abort_all(tx, children, reason=reason, actor=actor)


def _revive(tx: Transition, plan: Plan, reason: str, actor: str) -> None:
    """Retries the children whose results the run still needs, within the limit of the `map` that made them."""
    released: Counter[int | None] = Counter()
    for row in list(plan.revived):
        child = tx.other(row.id)
        plan.revived += rewind_locked(child, Rewind(reason=reason), actor=actor, via="parent").revived
        origin = child.history.started.origin
        if origin and origin["at_once"]:
            released[row.parent_step] += 1
            if released[row.parent_step] > origin["at_once"]:
                child.append(payloads.Waiting(on=WaitsOn.TURN), actor=SYSTEM)
            else:
                Run.objects.filter(id=row.id).update(holds_turn=True)


def _handle_effects(tx: Transition, handlings: Mapping[str, str], then: Then, *, reason: str, actor: str) -> None:
    """Applies the `EffectHandling` of each effect. `handlings` has them by effect id, newest first."""
    for effect, fate in handlings.items():
        if fate == EffectHandling.MARK_UNDONE:
            effects.update(effect, state=EffectState.UNDONE, place=EffectPlace.KEPT)
        else:
            effects.update(effect, place=_PLACES[EffectHandling(fate)])
    if undo := [effect for effect, fate in handlings.items() if fate == EffectHandling.UNDO]:
        tx.append(payloads.UndoRequested(effects=undo, reason=reason, then=then), actor=actor)
    else:
        conclude(tx, then, reason=reason, actor=actor)


def conclude(tx: Transition, then: Then, *, reason: str, actor: str) -> None:
    """Pauses or aborts a rewound run if the operator asked for that, once nothing is left to compensate."""
    if then == Then.PAUSE:
        pause.pause_tree(tx, payloads.Paused(reason=reason, origin=tx.run.id), actor=actor)
    elif then == Then.ABORT:
        abort.abort_tree(tx, reason=reason, actor=actor)


def _open_gate(tx: Transition, plan: Plan, *, reason: str, actor: str) -> str:
    """Opens a gate for a rewind's side effects, which stay as they are until it is settled. Returns the gate's id."""
    for planned in plan.effects:
        effects.update(
            planned.effect.id,
            place=EffectPlace.DETACHED if planned.fate == EffectHandling.KEEP else EffectPlace.UNDOING,
        )
    held = [planned for planned in plan.effects if planned.fate != EffectHandling.KEEP]
    tx.append(
        payloads.UndoRequested(effects=[planned.effect.id for planned in held], reason=reason, then=plan.then),
        actor=actor,
    )
    touched, name = plan.touched, "retry" if plan.mode == Mode.RETRY else "rollback"
    more = f", and {len(touched) - 1} more" if len(touched) > 1 else ""
    title = f"{_VERBS[touched[0].fate]}: {touched[0].effect.title}{more}" if touched else "Replace a reviewed output"
    gate = payloads.GateOpened(
        gate=hashlib.sha256(tx.hash.encode()).hexdigest()[:16],
        type=GateKind.REWIND,
        name=name,
        title=titles.literal(title),
        why=[
            f"{actor} asked for this in a {name}: {reason}",
            "It needs the approvals that were needed the first time.",
        ],
        context={
            "effects": [planned.shown() for planned in touched],
            "output": plan.replacement,
            "from_step": plan.from_step,
            "then": str(plan.then),
            "reason": reason,
        },
        labels=sorted(tx.history.labels),
        demands=plan.demands,
    )
    runs_app().gatekeeper.open(tx, gate, step=None, actor=actor)
    tx.append(payloads.Waiting(on=WaitsOn.GATE, name=name, gate=gate.gate), actor=actor)
    return gate.gate


def settle_gate(tx: Transition, verdict: Verdict, context: dict[str, Json], *, reason: str, actor: str) -> None:
    """Acts on the approval or skip of the gate that `_open_gate` opened."""
    held, paused = [effect for effect in context["effects"] if effect["fate"] != EffectHandling.KEEP], tx.life.pause
    if verdict == Verdict.APPROVE:
        tx.append(payloads.UndoEnded(), actor=actor)
        then = Then.RUN if paused and context["then"] == Then.PAUSE else Then(context["then"])
        _handle_effects(
            tx, {effect["id"]: effect["fate"] for effect in held}, then, reason=context["reason"], actor=actor
        )
        return
    abort.stop_undoing([effect["id"] for effect in held])
    tx.append(payloads.UndoEnded(left=[effect["title"] for effect in held]), actor=actor)
    if not paused:
        conclude(tx, Then.PAUSE, reason=reason, actor=actor)
