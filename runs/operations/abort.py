"""Aborts runs, and records any end of a run."""

from django.db.models import QuerySet

from holdshort.runs.enums import SYSTEM, Status, WaitsOn
from holdshort.runs.errors import Conflict
from holdshort.runs.journal.transitions import Transition, descendants
from holdshort.runs.models import Effect, EffectPlace, EffectState, Run
from holdshort.runs.operations import continuation, effects, reasons
from holdshort.runs.operations.gatekeeper import withdraw_gates
from holdshort.runs.state import payloads
from holdshort.runs.state.history import Undo
from holdshort.runs.state.lifecycle import Lifecycle


def abort(run_id: str, *, reason: str | None, actor: str) -> None:
    """Aborts a run and its descendants. One that a worker holds ends with its step, or after a short grace."""
    reason = reasons.checked(reason, needed_to="abort a run")
    with continuation.current(run_id) as tx:
        if conflict := check_abort(tx.run.id, tx.life):
            raise conflict
        abort_tree(tx, reason=reason, actor=actor)


def check_abort(run_id: str, life: Lifecycle) -> Conflict | None:
    """Returns the error that `abort` would raise for the run's state, or None."""
    if life.ended in (Status.COMPLETED, Status.ABORTED):
        return Conflict(f"Run {run_id} is {life.status} already.", state=life.status)
    if asked := life.abort:
        return Conflict(f"{asked['by']} has aborted run {run_id} already.", state=life.status, by=asked["by"])
    return None


def abort_tree(tx: Transition, *, reason: str, actor: str) -> None:
    _abort_one(tx, reason, actor)
    below = descendants(tx.run)
    # No parent in the tree waits any longer. Otherwise the end of each child would look for a sibling that is awaited.
    below.filter(awaited=True).update(awaited=False)
    abort_all(tx, below, reason=reason, actor=actor)


def abort_all(tx: Transition, runs: QuerySet[Run], *, reason: str, actor: str) -> None:
    unfinished = runs.exclude(status__in=(Status.COMPLETED, Status.ABORTED))
    # Otherwise the end of each child would release a sibling that is about to be aborted.
    unfinished.update(holds_turn=False)
    for run in tx.among(unfinished):
        run.run.holds_turn = False
        _abort_one(run, reason, actor)


def _abort_one(tx: Transition, reason: str, actor: str) -> None:
    if not tx.life.claim:
        end(tx, payloads.Aborted(reason=reason, by=actor), actor=actor)
    elif not tx.life.abort:
        withdraw_gates(tx, "The run was aborted.")  # those of an async run's other branches
        tx.append(payloads.AbortRequested(reason=reason), actor=actor)


def honour_abort(tx: Transition) -> None:
    """Carries out an abort that was requested while the run was running, once no worker holds it."""
    if tx.life.abort and not tx.life.claim:
        end(tx, payloads.Aborted(reason=tx.life.abort["reason"], by=tx.life.abort["by"]), actor=SYSTEM)


def end(tx: Transition, ending: payloads.Completed | payloads.Failed | payloads.Aborted, *, actor: str) -> None:
    aborted = isinstance(ending, payloads.Aborted)
    withdraw_gates(tx, f"The run {'was ' if aborted else ''}{ending.kind}.")
    if tx.life.undoing and (undo := tx.history.undo):
        stop_undoing(list(undo.pending))
        if aborted:
            _alarm_unasked_undo(tx, undo)
    tx.append(ending, actor=actor)
    if tx.run.step and not isinstance(ending, payloads.Completed) and effects.any_of(tx.run):
        if aborted:
            _alarm_unasked_doubts(tx)
        effects.detach(tx.run)
    if tx.run.parent_id and not tx.run.set_aside:
        _tell_parent(tx, tx.other(tx.run.parent_id), ending)


def _alarm_unasked_doubts(tx: Transition) -> None:
    """Raises an alarm for each action that is possibly done and has no gate to say so, since none will open now."""
    for effect in tx.run.effects.filter(state=EffectState.POSSIBLY_DONE, place=EffectPlace.ATTACHED):
        if not ((step := tx.history.step(effect.step)) and step.gate):
            effects.alarm(tx, effect, "may have gone through: its run was aborted during the call.")


def _alarm_unasked_undo(tx: Transition, undo: Undo) -> None:
    """Does the same for an undo that has begun. Nobody has seen a gate that opened after the abort was requested."""
    if undo.pending and (tx.life.abort or not undo.gate):
        for effect in Effect.objects.filter(id=undo.pending[0], undo_started=True):
            effects.alarm(tx, effect, "may not have been undone: its run was aborted during the undo.")


def stop_undoing(pending: list[str]) -> None:
    """Detaches side effects that were to be undone, but now stand."""
    for effect in pending:
        Effect.objects.filter(id=effect, place=EffectPlace.UNDOING).update(place=EffectPlace.DETACHED)


def _tell_parent(
    tx: Transition, parent: Transition, ending: payloads.Completed | payloads.Failed | payloads.Aborted
) -> None:
    child = tx.run
    ended = payloads.ChildEnded(child=child.id, labels=tx.life.labels, masked=tx.life.masked)
    if isinstance(ending, payloads.Completed):
        ended.output, ended.guards = ending.output, ending.guards
    elif isinstance(ending, payloads.Failed):
        ended.error = payloads.Error(type=ending.error["type"], message=ending.error["message"])
    else:
        ended.error = payloads.Error(type="Aborted", message=f"{ending.by} aborted it: {ending.reason}")
    if child.awaited or child.holds_turn:
        siblings = Run.objects.filter(parent=parent.run)
        siblings.filter(id=child.id).update(awaited=False, holds_turn=False)
    # An async parent awaits one child for each of its gathers, and is woken by any of them.
    ended.last = child.awaited and (parent.life.concurrent or not siblings.filter(awaited=True).exists())
    parent.append(ended, actor=SYSTEM, step=child.parent_step)

    if child.holds_turn:
        waiting = siblings.filter(waits_on=WaitsOn.TURN, parent_step=child.parent_step).order_by("place")
        if following := waiting.values_list("id", flat=True).first():
            siblings.filter(id=following).update(holds_turn=True)
            tx.other(following).append(payloads.Woken(), actor=SYSTEM)
