"""Undoes side effects, newest first. Like an action, an `undo` is never called twice unless an operator asks."""

import uuid
from functools import partial
from typing import Any

from django.db.models import Q

from holdshort.runs.apps import runs_app
from holdshort.runs.db import backend
from holdshort.runs.engine import errors, user_code
from holdshort.runs.engine.actions import by_name
from holdshort.runs.engine.claim import ClaimLost
from holdshort.runs.engine.execution import Execution
from holdshort.runs.engine.host import Point
from holdshort.runs.enums import ENDED, SYSTEM, GateKind, GateStatus, StepKind, Then, Verdict
from holdshort.runs.journal import store
from holdshort.runs.journal.transitions import Transition, descendants, transition
from holdshort.runs.models import Effect, EffectPlace, EffectState
from holdshort.runs.operations import abort, effects, rewind
from holdshort.runs.operations.gatekeeper import withdraw_gates
from holdshort.runs.sdk import definitions
from holdshort.runs.state import payloads
from holdshort.runs.state.history import Undo
from holdshort.runs.values import brief, decode, plain, printable, titles

_UNDO_INTERRUPTED = payloads.Error(
    type="WorkerLost", message="The undo was started, but its result was never recorded."
)


async def undo(execution: Execution, reason: str) -> list[str]:
    """Implements `hs.undo`, which compensates the run's own side effects and those of its finished children."""
    execution.begin(StepKind.UNDO, "undo")

    def standing(tx: Transition) -> list[Effect]:
        ours = Q(run=tx.run) | Q(run__in=descendants(tx.run).filter(status__in=ENDED))
        return list(Effect.objects.filter(ours, root=tx.run.root, state__in=effects.STANDING).order_by("-at", "-id"))

    def request(tx: Transition) -> None:
        undoable = [
            effect.id for effect in standing(tx) if effect.can_be_undone and effect.place != EffectPlace.UNDOING
        ]
        for effect in undoable:
            effects.update(effect, place=EffectPlace.UNDOING)
        execution.append(tx, execution.opened(preview=brief({"reason": reason})))
        execution.append(tx, payloads.UndoRequested(effects=undoable, reason=printable(reason, 4000), then=Then.RUN))

    def finish(tx: Transition) -> None:
        execution.append(tx, execution.completed(output=[effect.title for effect in standing(tx)]))

    while execution.unfinished():
        if execution.history.undo:
            await compensate(execution)
        else:
            execution.transact(finish if execution.step else request)
    left: list[str] = execution.answer()
    return left


async def compensate(execution: Execution) -> None:
    while undoing := execution.history.undo:
        execution.release_if_due()
        verdict = undoing.gate and undoing.gate.verdict
        if not undoing.pending or verdict == Verdict.ABORT:
            execution.transact(partial(_end, execution, undoing))
            continue
        effect = backend.retry_until_available(partial(Effect.objects.get, id=undoing.pending[0]))
        if verdict == Verdict.SKIP or effect.state == EffectState.UNDONE:
            execution.transact(partial(_undone, execution, effect, by_hand=verdict == Verdict.SKIP))
        elif effect.undo_started and verdict != Verdict.APPROVE:
            execution.transact(partial(_ask, execution, effect, _UNDO_INTERRUPTED))
        else:
            await _call(execution, undoing, effect)


async def _call(execution: Execution, undoing: Undo, effect: Effect) -> None:
    action = definitions.register.find("action", effect.action, effect.module)
    if not isinstance(action, definitions.Action) or not (take_back := action.undo):
        clash = "" if action else definitions.register.clash("action", effect.action)
        message = f"This worker has no undo for the action {effect.action!r}.{clash}"
        missing = payloads.Error(type="MissingCode", message=message)
        execution.transact(partial(_ask, execution, effect, missing))
        return

    def begin(tx: Transition) -> bool:
        if undoing.is_at(effect.id):
            effects.update(effect.id, undo_started=True)
            execution.append(tx, payloads.UndoStarted(effect=effect.id, title=effect.title))
        return undoing.is_at(effect.id)

    if not execution.transact(begin):
        return
    started = execution.history.head
    execution.crash_point(Point.BEFORE_UNDO)
    execution.claim.confirm()

    async def work() -> Any:
        return await user_code.invoke(take_back, decode(effect.result[0]), **by_name(action, effect.arguments))

    step_context = execution.step_context(action.labels, str(uuid.uuid5(uuid.UUID(effect.key), f"undo {effect.id}")))
    late = partial(_late, execution, effect, started)
    outcome = await execution.call(user_code.Request(work, take_back, step_context, action.timeout, late))
    execution.crash_point(Point.AFTER_UNDO)
    try:
        execution.claim.change(
            partial(_ask, execution, effect, errors.describe(outcome.error))
            if outcome.error
            else partial(_undone, execution, effect)
        )
    except ClaimLost:
        if outcome.error is None:
            _late(execution, effect, started, None)
        raise
    execution.stop_unless_held()


def _undone(execution: Execution, effect: Effect, tx: Transition, *, by_hand: bool = False) -> None:
    effects.update(effect.id, state=EffectState.UNDONE, place=EffectPlace.KEPT)
    execution.append(tx, payloads.Undone(effect=effect.id, title=effect.title, by_hand=by_hand))


def _late(execution: Execution, effect: Effect, started: int, result: Any) -> None:
    def work() -> None:
        with transition(execution.history.run) as tx:
            undo = tx.history.undo
            at_gate = undo and undo.gate and undo.gate.status == GateStatus.OPEN  # an async run may be at work even so
            if undo and undo.is_at(effect.id) and (tx.life.wait or at_gate):
                withdraw_gates(tx, "The undo finished after all.", step=undo.step)
                tx.append(payloads.Woken(), actor=execution.claim.actor)
            elif _started_again(tx, effect, started):
                runs_app().gatekeeper.alarm(
                    tx, f"An undo of {effect.action} went through late, after it was tried again."
                )
            elif tx.life.ended:
                effects.alarm(tx, effect, "was undone after all, though its run had ended.")
            _undone(execution, effect, tx)

    backend.retry_until_available(work)


def _started_again(tx: Transition, effect: Effect, since: int) -> bool:
    later = (entry.body() for entry in store.read(tx.run.id, after=since))
    return any(isinstance(body, payloads.UndoStarted) and body.effect == effect.id for body in later)


def _ask(execution: Execution, effect: Effect, error: payloads.Error, tx: Transition) -> None:
    undoing = execution.history.undo
    if undoing and undoing.is_at(effect.id):
        execution.open_gate(
            tx,
            GateKind.UNDO_FAILED,
            effect.action,
            title=titles.literal(f"Undo: {effect.title}"),
            category=effect.category,
            arguments=effect.arguments,
            demands=effect.demands,
            why=[f"It may not have been undone. {error['type']}: {error['message']}"],
            context={"error": error, "result": plain(effect.result[0]), "remaining": len(undoing.pending) - 1},
        )


def _end(execution: Execution, undoing: Undo, tx: Transition) -> None:
    left, then, reason = list(undoing.pending), Then(undoing.request.then), undoing.request.reason
    abort.stop_undoing(left)
    execution.append(tx, payloads.UndoEnded(left=[Effect.objects.get(id=effect).title for effect in left]))
    if left and then == Then.RUN:  # later steps rely on the undo, so a person should look first
        then, reason = Then.PAUSE, "Undoing was stopped before it was done."
    if then != Then.RUN:
        rewind.conclude(tx, then, reason=reason, actor=undoing.by if undoing.request.then != Then.RUN else SYSTEM)
        execution.append(tx, payloads.Released(why="undone"))
