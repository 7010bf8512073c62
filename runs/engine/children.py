"""Spawns child runs, and gathers their results."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from holdshort.runs.conf import tuning
from holdshort.runs.engine import errors
from holdshort.runs.engine.execution import Execution
from holdshort.runs.enums import StepKind
from holdshort.runs.errors import Invalid
from holdshort.runs.journal.transitions import Transition
from holdshort.runs.models import Run
from holdshort.runs.operations import start
from holdshort.runs.sdk.context import Arguments
from holdshort.runs.sdk.definitions import Definition, Workflow, register
from holdshort.runs.sdk.outcomes import UsageError
from holdshort.runs.state import payloads
from holdshort.runs.values import Unstorable, encode

MAX_DEPTH = 100


def spawn(execution: Execution, target: Definition, calls: Sequence[Arguments], at_once: int | None) -> list[str]:
    execution.begin(StepKind.SPAWN, target.name)
    while execution.unfinished():
        if len(execution.spawned) + len(calls) > (limit := tuning().max_children):
            raise errors.FatalRunError(
                "TooManyChildren", f"A run may have {limit:,} children (HOLDSHORT_MAX_CHILDREN)."
            )
        execution.transact(partial(_create, execution, target, _first_entries(execution, target, calls, at_once)))
    children: list[str] = execution.answer()
    if len(children) != len(calls):
        execution.mismatch(f"the record spawns {len(children)} of {target.name!r}, but the code spawns {len(calls)}")
    execution.spawned.update(children)
    return children


def gather(execution: Execution, children: Sequence[str]) -> list[Any]:
    if unknown := next((child for child in children if child not in execution.spawned), None):
        raise UsageError(f"hs.gather was given {unknown!r}, which this run did not spawn.")
    execution.begin(StepKind.GATHER, "gather")
    while execution.unfinished():
        execution.transact(partial(_collect, execution, children))
    results: list[Any] = execution.answer()
    if execution.step and isinstance(gathered := execution.step.attempts[-1].body, payloads.StepCompleted):
        execution.guards.adopt(gathered.guards, inherited=False)
    return results


def _address(execution: Execution, target: Definition) -> str:
    """Returns the address by which a child finds its code. Fails the run if that address leads to other code."""
    address = register.address_of(target)
    found = register.find(target.kind, target.name, address)
    # Each replay defines a workflow's inner functions again, and another thread may be replaying.
    remade = found and target.made_in_run and (found.address, found.code) == (target.address, target.code)
    if found is not target and not remade:
        raise errors.FatalRunError(
            "NameClash",
            f"A child run of {target.name!r} cannot start, because a later {target.kind} in {target.module} has the "
            "same name and would run in its place. Give each its own, with name=.",
            execution.number,
        )
    return address


def _first_entries(
    execution: Execution, target: Definition, calls: Sequence[Arguments], at_once: int | None
) -> list[payloads.Started]:
    history = execution.history
    team = history.started.team
    if isinstance(target, Workflow) and target.team not in ("", team):
        raise errors.FatalRunError(
            "WrongTeam",
            f"A child run has its parent's team, which is {team or 'none'}, but {target.name!r} is for the team "
            f"{target.team}. Give both workflows that team, or start it as a run of its own with the client.",
            execution.number,
        )
    facts = list(history.started.origin["facts"]) if history.started.origin else []
    origin = payloads.Origin(
        parent=history.run,
        step=execution.number,
        kind=target.kind,
        module=_address(execution, target),
        at_once=at_once,
        facts=[*facts, history.written.facts_at] if history.written.facts_at else facts,
        guards=execution.guards.for_child(),
        labels=history.life.labels,
        masked=history.life.masked,
    )
    if waived := history.waived:
        origin["waived"] = sorted(waived)
    if limits := execution.budget.limits():
        origin["budgets"] = limits
    try:
        inputs = [encode(target.signature.bind(*arguments), path="arguments") for arguments in calls]
    except (Invalid, Unstorable) as error:
        raise errors.FatalRunError(
            type(error).__name__, f"A child run of {target.name!r} cannot start. {error}"
        ) from None
    return [
        payloads.Started(
            workflow=target.name,
            input=input,
            checked=True,
            origin=origin,
            team=team,
            held_back=place >= (at_once or len(calls)),
        )
        for place, input in enumerate(inputs)
    ]


def _create(execution: Execution, target: Definition, firsts: list[payloads.Started], tx: Transition) -> None:
    parent, prefix = tx.run, execution.derive("children", execution.number).replace("-", "")[:16]
    if parent.path.count("/") >= MAX_DEPTH:
        raise errors.FatalRunError("TooDeep", f"Child runs may be nested {MAX_DEPTH} deep.")
    limited, new = any(first.held_back for first in firsts), []
    for place, first in enumerate(firsts):
        id = f"{prefix}-{place + 1}" if len(firsts) > 1 else prefix
        child = Run(id=id, kind=target.kind, root=parent.root, path=f"{parent.path}{id}/", started_by=parent.started_by)
        child.route = target.name if isinstance(target, Workflow) else parent.route
        child.parent, child.parent_step, child.place = parent, execution.number, place
        child.starters = parent.starters
        child.holds_turn = limited and not first.held_back
        new.append((child, first))
    start.create(new, actor=execution.claim.actor)
    ids = [child.id for child, _ in new]
    execution.append(tx, execution.completed(preview={"children": len(ids)}, output=ids))


def _collect(execution: Execution, children: Sequence[str], tx: Transition) -> None:
    """Waits for every child, even after one has failed, so that a retry finds them all at rest."""
    ended, preview = execution.history.children, {"children": len(children)}
    if not execution.step:
        execution.append(tx, execution.opened(preview=preview))
    if pending := [child for child in children if child not in ended]:
        execution.await_children(tx, pending)
    elif failed := {child: error for child in children if (error := ended[child].error)}:
        first_failed, cause = next(iter(failed.items()))
        others = f" ({len(failed) - 1} more did not finish either.)" if len(failed) > 1 else ""
        error = payloads.Error(type=cause["type"], message=f"In child run {first_failed}: {cause['message']}{others}")
        shown = preview | {"failed": list(failed)}
        execution.append(tx, execution.failed(preview=shown, error=error, final=True))
    else:
        outputs = [ended[child].output for child in children]
        guards = [guard for child in children for guard in ended[child].guards]
        execution.append(tx, execution.completed(output=outputs, guards=guards))
