"""Replays runs against other code, before a deploy or under a debugger. It calls no step and writes nothing."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NoReturn

from holdshort.runs.engine.claim import Claim, Stop
from holdshort.runs.engine.errors import OF_OTHER_CODE
from holdshort.runs.engine.execution import Execution
from holdshort.runs.engine.host import Host
from holdshort.runs.engine.runner import play
from holdshort.runs.enums import ENDED
from holdshort.runs.journal import store
from holdshort.runs.models import Run
from holdshort.runs.sdk.definitions import Workflow
from holdshort.runs.state import payloads
from holdshort.runs.state.history import History

Outcome = payloads.Completed | payloads.Failed | None


@dataclass(frozen=True)
class Finding:
    run: str
    workflow: str
    error: payloads.Error | None  # the error with which the run would fail


class NoClaim(Claim):
    """A claim that stops the replay at the first call that is not recorded."""

    def confirm(self) -> NoReturn:
        raise Stop

    def append(self, body: payloads.Payload, step: int | None = None, *, unless: Callable[[], bool] = bool) -> NoReturn:
        raise Stop


def check_replay(workflows: Mapping[str, Workflow[..., Any]]) -> Iterator[Finding]:
    host = Host("check", workflows)
    unfinished = Run.objects.exclude(status__in=ENDED).exclude(kind="outside")
    for run_id in list(unfinished.order_by("created_at").values_list("id", flat=True)):
        history = store.history(run_id)
        execution = _unclaimed(history, host)
        outcome = play(execution)
        error = outcome.error if isinstance(outcome, payloads.Failed) else None
        last = history.steps[-1] if history.steps else None
        if error and history.calls and "name" in error:
            error = None  # one branch's step has failed, while an action of another is yet to be settled
        if error and last and last.error and execution.number == last.number and error.get("name") == last.name:
            error = None  # the last step has just failed, so the run would fail on any code
        if error and error["type"] not in OF_OTHER_CODE and history.has_unverified:
            error = None  # the workflow may have raised on a result that `verify` is yet to reject
        yield Finding(run_id, history.started.workflow, error)


def replay_alone(history: History, workflows: Mapping[str, Workflow[..., Any]]) -> Outcome:
    """Replays a history with no database. Returns None if the workflow reaches a call that has no recorded result."""
    if origin := history.started.origin:
        origin["facts"] = []  # these are in its ancestors' journals, and only a step's own code reads them
    return play(_unclaimed(history, Host("replay", workflows)))


def _unclaimed(history: History, host: Host) -> Execution:
    if history.undo and history.undo.step is None:
        history.undo = None  # only what follows the compensation is replayed
    return Execution(NoClaim(history, host, ""), host)
