"""Runs an action: gets approval, checks guards, commits the start, calls the function and records the outcome."""

import time
from functools import partial
from typing import Any

from holdshort.runs.conf import tuning
from holdshort.runs.db import backend, statements
from holdshort.runs.db.clock import clock
from holdshort.runs.engine import edits, errors, proposals, rates, retries, shared_memory, user_code
from holdshort.runs.engine.claim import ClaimLost
from holdshort.runs.engine.execution import Execution
from holdshort.runs.engine.guards import Guard
from holdshort.runs.engine.host import Point
from holdshort.runs.engine.proposals import Action
from holdshort.runs.enums import GateKind, StepKind
from holdshort.runs.journal.transitions import Transition
from holdshort.runs.models import Effect, EffectPlace, EffectState, Run
from holdshort.runs.operations import effects
from holdshort.runs.operations.effects import Call
from holdshort.runs.sdk.context import Arguments, StepContext
from holdshort.runs.sdk.definitions import register
from holdshort.runs.sdk.outcomes import InvalidArguments, NotDone, RetryAfter
from holdshort.runs.state import payloads
from holdshort.runs.state.entries import stamp
from holdshort.runs.state.steps import Step
from holdshort.runs.values import Json, Unstorable, decode, encode, fingerprint, plain, same, titles
from holdshort.runs.values.durations import format_duration
from holdshort.runs.values.rates import Rate

_WORKER_LOST = payloads.Error(type="WorkerLost", message="Its worker was lost before the result was recorded.")


async def run(execution: Execution, action: Action, arguments: Arguments, receiver: tuple[Any, ...] = ()) -> Any:
    """Runs or replays one action. `receiver` holds the `self` or `cls` of an action that is a method."""
    execution.host.before_call(action)
    execution.begin(StepKind.ACTION, action.name)
    execution.receiver = receiver
    if execution.step:
        proposals.require_same_proposal(execution, action, execution.step, arguments)
    while execution.unfinished():
        step = execution.step
        if step is None:
            proposals.propose(execution, action, arguments)
        elif step.gate and step.gate.opened.type == GateKind.ACTION:
            proposals.check_edit(execution, action, step, step.gate)
        elif step.gate:
            for output in edits.given_value(execution, step.gate, action.signature.check_result):
                _record_found(execution, step, output, source="operator")
        elif step.calling:
            execution.record(execution.failed(error=_WORKER_LOST, possibly_done=True, free=True))
        elif step.doubt and not (action.idempotent and step.repeatable and step.cleared):
            await _resolve_doubt(execution, action, step, step.doubt)
        elif step.cleared and (added := action.signature.missing_defaults(step.arguments)):
            proposals.show_added(execution, action, step, added)
        elif not execution.waits_for_retry(step):
            await _start(execution, action, step)

    step = execution.step
    assert step is not None
    if step.proposal is None and step.error:
        execution.doing = None
        raise InvalidArguments(step.error["message"], step.number)
    execution.guards.clear_next()
    execution.permitted = []
    return execution.answer()


def by_name(action: Action, arguments: Json) -> dict[str, Any]:
    """Returns the keyword arguments with which `undo` and `reconcile` are called."""
    named = action.signature.sentinels | decode(arguments)
    named |= action.signature.missing_defaults(named)
    declared = {name: named.pop(name) for name in action.parameters if name in named}
    return declared | next(iter(named.values()), {})  # all that can be left is **kwargs


async def _start(execution: Execution, action: Action, step: Step) -> None:
    if not step.cleared:
        raise errors.FatalRunError("NotCleared", f"The action {action.name!r} has no approval on record.", step.number)
    guards = execution.guards.on(action)
    # Any wait comes before the facts are checked, and the action's own slot is taken only with its start.
    needed = _rates_needed(action, step, [guard for guard in guards if _has_expired(execution, step, guard)])
    if needed and (execution.rates.waits(execution) or not rates.have_room(execution, needed)):
        return

    def hold(drift: dict[str, Json], tx: Transition) -> None:
        if needed:
            rates.leave(execution)
        _open_drift_gate(execution, action, step, drift, tx)

    for guard in (guard for guard in guards if _has_expired(execution, step, guard)):
        if rate := guard.definition.rate:
            execution.require_step_thread(guard.definition.function, rated=True)
            if not rates.admit(execution, rate):
                return
        if drifted := await _drift(execution, guard):
            execution.transact(partial(hold, drifted))
            return
    execution.require_thread(execution.host.function_of(action))
    args, kwargs = action.signature.unbind(decode(step.arguments))
    # If the start waits a long time for the database, the guards must be checked again.
    checked_until = time.monotonic() + tuning().lease_seconds / 2

    def begin(tx: Transition) -> Call | None:
        if guards and time.monotonic() > checked_until:
            return None
        any_detached = step.effect is None and effects.any_detached(tx.run, action.name)
        if any_detached and proposals.reuse_effect(execution, tx, action, step.arguments, or_proposed=False):
            return None
        if retracted := shared_memory.retraction(execution, tx):
            hold(retracted, tx)
            return None
        if action.rate and rates.take(execution, action.rate):
            return None
        call = _record_call(execution, tx, action, step, any_detached=any_detached)
        execution.append(
            tx, payloads.ActionStarted(name=action.name, effect=call.effect, key=call.key, idempotent=action.idempotent)
        )
        return call

    if call := execution.transact(begin):
        execution.crash_point(Point.BEFORE_EFFECT)
        execution.claim.confirm()
        function = execution.host.function_of(action)  # a test's stub takes no receiver
        work = partial(
            user_code.invoke, function, *(execution.receiver if function is action.function else ()), *args, **kwargs
        )
        step_context = execution.step_context(action.labels, call.key)
        late, wanted = partial(_late, execution, call, step_context), partial(_still_wanted, execution)
        outcome = await execution.call(user_code.Request(work, function, step_context, action.timeout, late, wanted))
        execution.crash_point(Point.AFTER_EFFECT)
        if outcome.error is None:
            _returned(execution, step, call, outcome)
        else:
            _raised(execution, action, step, call, outcome.error, outcome.entry_fields())


def _open_drift_gate(execution: Execution, action: Action, step: Step, drift: dict[str, Json], tx: Transition) -> None:
    why = [*drift["why"], *(["An earlier call of this action may already have gone through."] if step.doubt else ())]
    content = proposals.describe(action, step.arguments, why=why, context=drift["context"])
    execution.open_gate(tx, GateKind.DRIFT, action.name, demands=execution.permitted or step.demands, **content)


def _has_expired(execution: Execution, step: Step, guard: Guard) -> bool:
    fresh_for = guard.definition.fresh_for
    checked_at = execution.history.checked_at.get(guard.id, guard.fetched_at)
    return fresh_for is not None and guard.id not in step.waived and clock.now() - checked_at >= fresh_for


def _rates_needed(action: Action, step: Step, expired: list[Guard]) -> list[Rate]:
    """Returns a rate for each limited call that starting the action takes. Raises if they can never come in time."""
    needed = [each.rate for each in (*(guard.definition for guard in expired), action) if each.rate]
    for guard in expired:
        rate, fresh_for = guard.definition.rate, guard.definition.fresh_for
        if rate and fresh_for is not None:
            periods = (sum(other.key == rate.key for other in needed) - 1) // rate.calls
            if periods and fresh_for <= rate.period * periods:
                message = (
                    f"The result of {guard.name} is good for {format_duration(fresh_for)}, so at {rate.text} it would "
                    f"expire again before {action.name} could start. Raise the rate, or fresh_for."
                )
                raise errors.FatalRunError("RateTooLow", message, step.number)
    return needed


async def _drift(execution: Execution, guard: Guard) -> dict[str, Json] | None:
    """Fetches an expired guard again, and returns a drift gate's content if it no longer holds."""
    fetch, definition = partial(_fetch_again, execution, guard), guard.definition
    step_context = execution.step_context(definition.labels)
    outcome = await execution.call(user_code.Request(fetch, definition.function, step_context, definition.timeout))
    name = guard.step.name
    if outcome.error is None and outcome.value[1]:
        execution.record(payloads.FactChecked(guard=guard.id, name=name))
        return None
    context = {"guard": guard.id, "run": guard.redo[0], "step": guard.redo[1], "name": name}
    context |= {"old": plain(guard.step.output), "fetched_at": stamp(guard.fetched_at)}
    if outcome.error is not None:
        context["error"] = error = errors.describe(outcome.error)
        why = f"The result of {name} has expired, and checking it failed: {error['message']}"
    else:
        assert definition.fresh_for is not None
        context["new"] = plain(outcome.value[0])
        why = f"The result of {name} is good for {format_duration(definition.fresh_for)}, and it no longer holds."
    return {"why": [why], "context": context}


async def _fetch_again(execution: Execution, guard: Guard) -> tuple[Json, bool]:
    (args, kwargs), old = guard.arguments(), guard.step.output
    new = encode(await user_code.invoke(execution.host.function_of(guard.definition), *args, **kwargs), path="result")
    still_holds = guard.definition.still_holds
    return new, bool(await user_code.invoke(still_holds, decode(old), decode(new))) if still_holds else same(old, new)


def _still_wanted(execution: Execution) -> bool:
    """Returns whether the run is still this worker's, and not aborted. Any thread may ask."""
    life = Run.objects.only("lifecycle").get(id=execution.history.run).life
    return life.claim == execution.claim.token and not life.abort


def _record_call(execution: Execution, tx: Transition, action: Action, step: Step, *, any_detached: bool) -> Call:
    """Records the call in the effects table. Equal arguments share one effect and key until it has a result."""
    assert step.proposal is not None
    ran = fingerprint(step.arguments)
    if step.effect:
        effect = Effect.objects.get(id=step.effect)
    else:
        key = execution.derive("effect", step.number, ran)
        unfinished = (
            effects.unfinished(
                proposals.own_effects(execution, tx.run, action),
                proposals.known_fingerprint(tx.run, action, step.arguments),
            )
            if any_detached
            else None
        )
        effect = unfinished or Effect(id=key, key=key, root=tx.run.root, ran=ran)
    doubted = effect.state == EffectState.POSSIBLY_DONE and bool(step.doubt or not step.effect)
    editor = step.editor
    effect.run, effect.step, effect.place, effect.at = tx.run, step.number, EffectPlace.ATTACHED, clock.now()
    effect.action, effect.category = action.name, action.category
    effect.module = register.address_of(action, execution.receiver)
    effect.title = titles.render(action.title, plain(step.arguments))
    proposed = step.proposal.arguments
    effect.arguments, effect.ran = step.arguments, ran
    effect.proposed = fingerprint(proposed | encode(action.signature.missing_defaults(proposed)))
    effect.edit = editor.author if editor else effect.edit
    effect.demands = (execution.permitted if action.permitted else step.demands) or effect.demands
    effect.idempotent, effect.undoable = action.idempotent, action.undo is not None
    effect.state, effect.result, effect.undo_started = EffectState.POSSIBLY_DONE, [], False
    effect.calls += 1
    if effect.calls == 1:
        statements.insert([effect])
    else:
        effect.save()
    return Call(effect.id, effect.key, effect.calls, doubted)


def _returned(execution: Execution, step: Step, call: Call, outcome: user_code.Outcome) -> None:
    entry: payloads.Payload
    try:
        result = [encode(outcome.value, path="result")]
        entry = execution.completed(output=result[0], **outcome.step_context.written(), **outcome.entry_fields())
    except Unstorable as error:
        result, lost = [], errors.unstorable(f"The action {step.name!r} happened, but returned", error)
        entry = execution.failed(error=lost, final=True, **outcome.entry_fields())

    def work(tx: Transition) -> None:
        if step.finished:  # a late result of an earlier call has finished it
            effects.record_late(tx, call, result, outcome.step_context, actor=execution.claim.actor)
            return
        unaccounted = {} if result else {"place": EffectPlace.DETACHED, "error": lost}
        effects.update(call.effect, state=EffectState.DONE, result=result, **unaccounted)
        execution.append(tx, entry)

    try:
        execution.claim.change(work)
    except ClaimLost:
        _late(execution, call, outcome.step_context, outcome.value)
        raise
    execution.crash_point(Point.AFTER_STEP)


def _raised(
    execution: Execution, action: Action, step: Step, call: Call, error: BaseException, entry_fields: dict[str, Any]
) -> None:
    certain = isinstance(error, NotDone | RetryAfter)
    failure = execution.failed(error=errors.describe(error), possibly_done=call.doubted or not certain, **entry_fields)
    if certain or action.idempotent:
        failure.final = not retries.schedule(failure, error, action, step)

    def work(tx: Transition) -> None:
        if certain and not call.doubted:
            effects.update(call.effect, state=EffectState.NOT_DONE)
        elif not certain:
            effects.update(call.effect, error=failure.error)
        execution.append(tx, failure)
        if failure.final:
            effects.detach(tx.run, step.number)

    execution.claim.change(work, unless=lambda: step.finished)


def _late(execution: Execution, call: Call, step_context: StepContext, value: Any) -> None:
    try:
        result = [encode(value)]
    except Unstorable:
        result = []

    def work() -> None:
        with effects.locked(call.effect) as tx:
            effects.record_late(tx, call, result, step_context, actor=execution.claim.actor)

    backend.retry_until_available(work)


async def _resolve_doubt(execution: Execution, action: Action, step: Step, doubt: payloads.Error) -> None:
    """Asks `reconcile` whether the action happened. If not, opens a gate, since the call may still be under way."""
    effect = backend.retry_until_available(lambda: Effect.objects.get(id=step.effect))
    key = effect.key
    context: dict[str, Json] = {"error": doubt, "key": key}
    if reconcile := action.reconcile:
        arguments = by_name(action, step.arguments)

        async def work() -> Json:
            return encode(await user_code.invoke(reconcile, **arguments), path="result")

        step_context = execution.step_context(action.labels, key)
        outcome = await execution.call(user_code.Request(work, reconcile, step_context, action.timeout))
        if outcome.error is None:
            done = outcome.entry_fields() | outcome.step_context.written()
            _record_found(execution, step, outcome.value, source="reconciled", **done)
            return
        described = errors.describe(outcome.error)
        found = (
            "It found no sign of the action"
            if isinstance(outcome.error, NotDone)
            else f"It failed with {described['type']}"
        )
        context["reconcile"] = f"{found}: {described['message']}" if described["message"] else f"{found}."
    why = [f"It may or may not have happened. {doubt['type']}: {doubt['message']}"]
    content = proposals.describe(action, step.arguments, why=why, context=context) | {"demands": effect.demands}
    execution.hold(GateKind.IN_DOUBT, action.name, schema=action.signature.result_schema, **content)


def _record_found(execution: Execution, step: Step, output: Json, **fields: Any) -> None:
    """Records the result of an action that was in doubt and did happen."""

    def work(tx: Transition) -> None:
        effects.update(step.effect or "", state=EffectState.DONE, result=[output], undo_started=False)
        execution.append(tx, execution.completed(output=output, **fields))

    execution.claim.change(work, unless=lambda: step.finished)
