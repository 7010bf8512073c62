"""Runs a plain step: its attempts, `verify`, the fallback and the review gate."""

from collections.abc import Callable
from functools import partial
from typing import Any

from holdshort.runs.engine import edits, errors, rates, user_code, verification
from holdshort.runs.engine.execution import Execution
from holdshort.runs.engine.host import Point
from holdshort.runs.engine.verification import LOW_CONFIDENCE, Definition
from holdshort.runs.enums import GateKind, StepKind, StepStatus
from holdshort.runs.errors import Invalid
from holdshort.runs.schemas.signatures.signature import edit_arguments
from holdshort.runs.sdk import definitions
from holdshort.runs.sdk.context import Arguments
from holdshort.runs.state import payloads
from holdshort.runs.state.steps import Step
from holdshort.runs.values import Unstorable, brief, encode, plain, titles
from holdshort.runs.values.rates import Rate


async def run(execution: Execution, definition: Definition, arguments: Arguments) -> Any:
    execution.host.before_call(definition)
    execution.begin(StepKind.STEP, definition.name)
    execution.speculation.watch(execution, definition)
    while execution.unfinished():
        step, edit = execution.step, execution.edit
        failure = step.last_failure if step else None
        if edit and edit.output:
            output = edits.corrected_output(execution, definition, edit)
            execution.record(
                payloads.StepCompleted(**_call_fields(definition, arguments), output=output, source="operator")
            )
        elif step and step.gate:
            _take_review(execution, definition, step)
        elif step and failure and failure.rejected and not failure.retry_at:
            _open_review(execution, definition, step, failure)
        elif not (step and execution.waits_for_retry(step)):
            if step is None:
                execution.require_step_thread(execution.host.function_of(definition))
            spent = bool(failure and not failure.retry_at)
            if definition.rate and not spent and not _has_slot(execution, definition, definition.rate):
                continue
            await _attempt(execution, definition, _corrected(execution, definition, arguments), fallback=spent)
    step = execution.step
    if definition.fresh_for is not None and step and step.status == StepStatus.COMPLETED:
        execution.guards.watch(definition, step, arguments)
    return execution.answer()


def builtin(execution: Execution, kind: StepKind, name: str, work: Callable[[], Any], shown: dict[str, Any]) -> Any:
    """Runs or replays one of the engine's own steps, such as `now()` or a memory call in the workflow's body."""
    execution.begin(kind, name)
    while execution.unfinished():
        outcome = user_code.call(user_code.Request(partial(user_code.invoke, work), work, execution.step_context()))
        if outcome.error:
            raise errors.FatalRunError(type(outcome.error).__name__, f"hs.{name}: {outcome.error}", execution.number)
        done = outcome.entry_fields() | outcome.step_context.written()
        execution.record(execution.completed(preview=brief(shown), output=encode(outcome.value), **done))
    return execution.answer()


def _has_slot(execution: Execution, definition: Definition, rate: Rate) -> bool:
    if execution.rates.waits(execution):
        return False
    execution.require_step_thread(execution.host.function_of(definition), rated=True)
    return rates.admit(execution, rate)


def _corrected(execution: Execution, definition: Definition, arguments: Arguments) -> Arguments:
    if not execution.edit:
        return arguments
    signature = definition.signature
    try:
        named = signature.bind(*arguments)
        return signature.unbind(
            named | edit_arguments(signature, named, execution.edit.arguments, execution.edit.origins).value
        )
    except (Invalid, Unstorable) as error:
        raise edits.correction_error(execution, execution.edit, "arguments", error) from None


def _call_fields(definition: Definition, arguments: Arguments) -> dict[str, Any]:
    """Returns the call's name and arguments for its entry. Call it first, since the step may change its arguments."""
    call_fields: dict[str, Any] = {"name": definition.name}
    try:
        named = definition.signature.bind(*arguments)
    except Invalid:
        return call_fields  # the call itself will raise a better error
    if definition.fresh_for is not None:
        call_fields["module"] = definitions.register.address_of(definition)
    if definition.keep_arguments or definition.fresh_for is not None:
        try:
            return call_fields | {"arguments": encode(named, path="arguments")}
        except Unstorable:
            pass
    return call_fields | {"preview": brief(named)}


async def _attempt(execution: Execution, definition: Definition, arguments: Arguments, *, fallback: bool) -> None:
    call_fields, (args, kwargs) = _call_fields(definition, arguments), arguments
    function = definition.fallback if fallback and definition.fallback else execution.host.function_of(definition)
    ahead = definition.speculate and not execution.speculation.is_awaited

    async def work() -> tuple[Any, Any]:
        output = encode(await user_code.invoke(function, *args, **kwargs), path="result")
        return output, await verification.complaint(
            definition.verify, output
        ) if definition.verify and not ahead else None

    outcome = await execution.call(
        user_code.Request(work, function, execution.step_context(definition.labels), definition.timeout)
    )
    execution.crash_point(Point.BEFORE_RECORD)
    recorded, step = call_fields | outcome.entry_fields(), execution.step
    if outcome.error is not None:
        last = fallback or bool(outcome.step_context.refusal)
        execution.record(verification.failure(definition, step, outcome.error, recorded, last=last))
        return

    output, complaint = outcome.value
    recorded |= {"output": output, **outcome.step_context.written()}
    if not ahead and (
        rejected := verification.rejection(execution.history, definition, step, complaint, recorded, last=fallback)
    ):
        execution.record(payloads.AttemptFailed(**recorded, **rejected))
        return
    execution.record(payloads.StepCompleted(**recorded, source="fallback" if fallback else "", unverified=ahead))
    execution.crash_point(Point.AFTER_STEP)
    if ahead:
        execution.speculation.watch(execution, definition)
        execution.speculation.start(execution)


def _open_review(execution: Execution, definition: Definition, step: Step, failure: payloads.AttemptFailed) -> None:
    message = failure.error["message"]
    execution.hold(
        GateKind.REVIEW,
        definition.name,
        title=titles.literal(f"Review the output of {definition.name}"),
        arguments=encode(step.shown_arguments),
        schema=definition.signature.result_schema,
        why=[
            message if failure.error["type"] == LOW_CONFIDENCE else f"Its output did not pass verification: {message}"
        ],
        context={
            "output": plain(failure.output),
            "rejected": failure.error["type"] != LOW_CONFIDENCE,
            "attempts": len(step.attempts),
            "confidence": failure.report.get("confidence"),
        },
    )


def _take_review(execution: Execution, definition: Definition, step: Step) -> None:
    assert step.gate is not None
    held = step.attempts[-1].body
    for output in edits.given_value(execution, step.gate, definition.signature.check_result, held=[held.output]):
        kept = {"writes": held.writes, "shared_writes": held.shared_writes, "module": held.module}
        execution.record(execution.completed(output=output, source="operator", **kept))
