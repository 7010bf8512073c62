"""The durable calls that a workflow's body makes, the body's input, and the entry for its outcome."""

import logging
import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from datetime import datetime, timedelta
from types import CoroutineType
from typing import Any, NoReturn, TypeVar, cast

from holdshort.runs.conf import in_project
from holdshort.runs.db import project_connections
from holdshort.runs.db.clock import clock
from holdshort.runs.engine import actions, children, compensation, errors, permits, steps, user_code, waits
from holdshort.runs.engine.claim import Stop
from holdshort.runs.engine.errors import FatalRunError
from holdshort.runs.engine.execution import Execution
from holdshort.runs.enums import StepKind, StepStatus, Verdict
from holdshort.runs.errors import Invalid
from holdshort.runs.schemas.signatures import Shape
from holdshort.runs.schemas.signatures.signature import edit_arguments
from holdshort.runs.sdk import context, definitions
from holdshort.runs.sdk.context import Arguments
from holdshort.runs.sdk.definitions import Action, Definition, Permit, register
from holdshort.runs.sdk.outcomes import Decision, InvalidArguments, StepFailed, UsageError, WaitTimedOut
from holdshort.runs.state import payloads
from holdshort.runs.state.steps import Step
from holdshort.runs.values import Unrestorable, Unstorable, decode, encode, plain

T = TypeVar("T")
logger = logging.getLogger(__name__)

FROM_THE_RECORD = (StepFailed, InvalidArguments, WaitTimedOut)


class Continued(BaseException):
    """Leaves a workflow that has called `hs.continue_as_new`. Its cleanup may still make durable calls."""


class WorkflowContext:
    """The durable calls of one workflow's body. After it has raised `Stop` once, every later call raises it too."""

    def __init__(self, execution: Execution) -> None:
        self.execution, self.history = execution, execution.history
        self.thread = threading.get_ident()
        self.stopped = False
        self.fatal: payloads.Error | None = None
        self.refusal: UsageError | None = None
        # How many transactions the body began in. A test may have some open.
        self._transactions = len(project_connections.open_transactions()) if in_project() else None

    def step(self, step: definitions.Step[..., Any], arguments: Arguments) -> Any:
        return self.durably(steps.run, step, arguments)

    def action(self, action: Action[..., Any], arguments: Arguments, receiver: tuple[Any, ...] = ()) -> Any:
        return self.durably(actions.run, action, arguments, receiver)

    def builtin(self, kind: StepKind, name: str, call: Callable[[], Any], shown: dict[str, Any]) -> Any:
        return self.durably(steps.builtin, kind, name, call, shown)

    def permit(self, permit: Permit) -> Any:
        return self.durably(permits.ask, permit)

    def now(self) -> datetime:
        return clock.now()

    def ask(self, prompt: str, answer: Any, *, skippable: bool = True) -> Any:
        shape = answer if isinstance(answer, Shape) else Shape(answer)
        return self.durably(waits.ask, prompt, shape, skippable)

    def sleep(self, duration: timedelta) -> None:
        self.durably(waits.sleep, duration)

    def wait_for(self, name: str, timeout: timedelta | None) -> Any:
        return self.durably(waits.wait_for, name, timeout)

    def spawn(self, target: Definition, calls: Sequence[Arguments], at_once: int | None) -> list[str]:
        return cast(list[str], self.durably(children.spawn, target, calls, at_once))

    def gather(self, ids: Sequence[str]) -> list[Any]:
        return cast(list[Any], self.durably(children.gather, ids))

    def undo(self, reason: str) -> list[str]:
        return cast(list[str], self.durably(compensation.undo, reason))

    def patched(self, name: str) -> bool:
        return cast(bool, self.durably(_patched, name))

    def continue_as_new(self, arguments: dict[str, Any]) -> NoReturn:
        self.durably(set_next_input, arguments)
        raise Continued

    def last_decision(self) -> Decision | None:
        return cast(Decision | None, self.durably(lambda execution: last_decision(execution.step)))

    async def aio(self, call: Callable[[], T]) -> T:
        self.refusal = UsageError(".aio was awaited in a workflow that is a plain def. Make it an async def.")
        raise self.refusal

    def branch(self, name: str) -> AbstractContextManager[str]:
        self.refusal = UsageError("A durable agent was run in a workflow that is a plain def. Make it an async def.")
        raise self.refusal

    def helper_started(self, thread: threading.Thread) -> None:
        """Is called when the body has started a thread."""

    def durably(self, call: Callable[..., Any], *arguments: Any) -> Any:
        if self.stopped:
            raise Stop
        if self._transactions is not None and len(project_connections.open_transactions()) > self._transactions:
            # On SQLite, the engine would also wait for ever for that transaction's lock.
            self.refusal = UsageError(
                "The workflow's body is inside transaction.atomic(), whose rollback would undo steps that are "
                "recorded as done. Open the transaction inside one step or action."
            )
            raise self.refusal
        # Validators and other users' code that the engine calls must not make durable calls of their own.
        token = context.place.set(context.StepContext("validation"))
        try:
            result = call(self.execution, *arguments)
            return user_code.complete(result) if type(result) is CoroutineType else result
        except (*FROM_THE_RECORD, UsageError):
            raise
        except Stop:
            self.stopped = True
            raise
        except Exception as error:
            # The workflow must not catch an error that is not recorded, because a replay would take another branch.
            self.stopped, self.fatal = True, self.explain(error)
            raise Stop from None
        finally:
            context.place.reset(token)

    def explain(self, error: Exception) -> payloads.Error:
        if isinstance(error, Unrestorable):
            where = f"Step {self.execution.number}" if self.execution.number else "The run's input"
            error = FatalRunError(
                "Unrestorable", f"{where} is on record with a type that has changed. {error}", self.execution.number
            )
        if isinstance(error, FatalRunError):
            return error.error
        logger.error("Run %s met an error in the engine.", self.execution.history.run, exc_info=error)
        return errors.describe(error)


def find_target(execution: Execution) -> Definition | None:
    """Returns the workflow that the run calls, or for a child run perhaps a step or an action."""
    name, origin = execution.history.started.workflow, execution.history.started.origin
    return register.find(origin["kind"], name, origin["module"]) if origin else execution.host.workflows.get(name)


def prepare(execution: Execution) -> tuple[Any, Arguments]:
    history = execution.history
    if history.undo and history.undo.step is None:
        user_code.complete(compensation.compensate(execution))
    name, origin = history.started.workflow, history.started.origin
    if (target := find_target(execution)) is None:
        kind, clash = (origin["kind"], register.clash(origin["kind"], name)) if origin else ("workflow", "")
        raise FatalRunError("MissingCode", f"The {kind} {name!r} is not in this code.{clash}")
    handed_over = origin or history.started.previous
    execution.guards.adopt(handed_over["guards"] if handed_over else [], inherited=True)
    try:
        # Input that the check did not change is not recorded again.
        if not (history.input_checked or history.steps):
            given = plain(history.input)
            values = target.signature.check_plain(given).value
            if history.started.over_defaults:
                values |= edit_arguments(target.signature, {}, given, history.started.origins).value
            checked = encode(values, path="input")
            if repr(checked) != repr(history.input):
                execution.claim.append(payloads.InputChecked(input=checked))
        arguments = target.signature.unbind(decode(history.input))
        target.signature.bind(*arguments)
    except (Invalid, Unstorable) as error:
        raise FatalRunError("InvalidInput", f"The run's input does not fit {name}. {error}") from None
    return target, arguments


def completed(
    execution: Execution, name: str, result: Any, *, is_async: bool = False
) -> payloads.Completed | payloads.Failed:
    try:
        if (left := execution.history.step(execution.number + 1)) and not (left.call and is_async):
            execution.mismatch(f"the record has the {left.kind} {left.name!r}, but the code returns", left.number)
        if execution.next_input is not None:
            return payloads.Completed(output=None, continued_as=execution.derive("next").replace("-", "")[:16])
        origin = execution.history.started.origin
        return payloads.Completed(
            output=encode(result, path="result"), guards=execution.guards.for_parent(origin) if origin else []
        )
    except FatalRunError as fatal:
        return payloads.Failed(error=fatal.error)
    except Unstorable as error:
        return payloads.Failed(error=errors.unstorable(f"Workflow {name!r} returned", error))


def failure(execution: Execution, error: BaseException) -> payloads.Error:
    """Describes an exception that the workflow raised, and names the step whose failure caused it, if one did."""
    described, cause, seen = errors.describe(error), error, set()
    while not isinstance(cause, FROM_THE_RECORD) and id(cause) not in seen:
        seen.add(id(cause))
        grouped = cause.exceptions[0] if isinstance(cause, BaseExceptionGroup) else None  # as a TaskGroup raises
        cause = grouped or cause.__cause__ or cause.__context__ or cause
    step = execution.history.step(cause.number) if isinstance(cause, FROM_THE_RECORD) else None
    if step and step.error:
        described = step.error.copy() if cause is error else described
        described["step"], described["name"] = step.number, step.name
    return described


def set_next_input(execution: Execution, arguments: dict[str, Any]) -> None:
    if execution.history.started.origin:
        remedy = "Its parent waits for its result, so return that, and let the parent continue as new."
        raise FatalRunError("UsageError", f"hs.continue_as_new was called in a child run. {remedy}")
    workflow = find_target(execution)
    assert workflow is not None
    try:
        execution.next_input = encode(workflow.signature.check(arguments), path="arguments")
    except (Invalid, Unstorable) as error:
        message = f"The arguments of hs.continue_as_new do not fit {workflow.name}. {error}"
        raise FatalRunError("InvalidArguments", message) from None


def _patched(execution: Execution, name: str) -> bool:
    place = execution.number + 1
    if (name, place) not in execution.history.patches:
        if execution.history.step(place):
            return False
        execution.release_if_due(may_yield=False)
        execution.claim.append(payloads.PatchMarked(name=name), place)
    return True


def last_decision(step: Step | None) -> Decision | None:
    if step is None:
        return None
    last = step.attempts[-1].body if step.attempts else None
    decided = [gate for gate in step.gates if gate.decided]
    # An agent must hear of an edit even if a later gate, or a retry that reused the effect, came after it.
    gate = (step.status != StepStatus.SKIPPED and step.editor) or (decided[-1] if decided else None)
    if gate and gate.decided:
        values = {"verdict": str(gate.verdict), **gate.author}
    elif isinstance(last, payloads.StepCompleted) and last.edit:
        values = {"verdict": str(Verdict.EDIT), **last.edit}
    else:
        return None
    return Decision(**values, arguments={} if step.arguments is None else decode(step.arguments))
