"""Calls a run's workflow function, and records how it ends as the run's outcome."""

from contextlib import closing, nullcontext, suppress

from holdshort.runs.apps import runs_app
from holdshort.runs.conf import in_project
from holdshort.runs.db import project_connections
from holdshort.runs.engine import errors
from holdshort.runs.engine.body import Continued, WorkflowContext, completed, failure, find_target, prepare
from holdshort.runs.engine.claim import Stop
from holdshort.runs.engine.execution import Execution
from holdshort.runs.engine.scheduler import Scheduler
from holdshort.runs.sdk import context
from holdshort.runs.sdk.definitions import Workflow
from holdshort.runs.state import payloads


def is_async(execution: Execution) -> bool:
    return isinstance(target := find_target(execution), Workflow) and target.is_async


def execute(execution: Execution) -> None:
    """Runs a claimed run on this thread, until it ends or must wait."""
    if is_async(execution):
        Scheduler(execution).run()
        return
    with runs_app().tracing.execution(execution.history), closing(execution.speculation), suppress(Stop):
        if outcome := play(execution):
            execution.end(outcome)
    execution.host.histories.keep(execution.history)


def play(execution: Execution) -> payloads.Completed | payloads.Failed | None:
    """Calls the workflow. Returns its outcome, or None if it stopped before its end. An async one is only replayed."""
    if is_async(execution):
        return Scheduler(execution).replay()
    body, outcome = WorkflowContext(execution), None
    token = context.place.set(body)
    context.executing.add(body)
    context.watch()
    try:
        target, (args, kwargs) = body.durably(prepare)
        try:
            with project_connections.as_in_a_request() if in_project() else nullcontext():
                result = target(*args, **kwargs)
        except* Continued:
            result = None
        outcome = completed(execution, target.name, result)
    except Stop:
        pass
    except errors.USERS_ERRORS as error:
        outcome = payloads.Failed(error=failure(execution, error))
    except BaseExceptionGroup:
        if not body.stopped:
            raise
    finally:
        context.executing.discard(body)
        context.place.reset(token)
    if body.stopped:  # there is no outcome, even if the workflow caught `Stop`
        return payloads.Failed(error=body.fatal) if body.fatal else None
    if body.refusal and isinstance(outcome, payloads.Completed):
        return payloads.Failed(error=errors.describe(body.refusal))
    return outcome
