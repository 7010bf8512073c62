"""Perishable results: before an action starts, each expired one that guards it is fetched and judged again."""

import copy
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import Any

from holdshort.runs import database, inspecting
from holdshort.runs import payloads as p
from holdshort.runs.clock import clock
from holdshort.runs.durations import spell
from holdshort.runs.engine import calling, errors
from holdshort.runs.engine.execution import Execution
from holdshort.runs.entries import stamp
from holdshort.runs.fold.steps import Step
from holdshort.runs.sdk import definitions
from holdshort.runs.sdk.context import Arguments
from holdshort.runs.values import Json, decode, encode, fingerprint, plain, same


@dataclass(frozen=True)
class Guard:
    mark: p.Mark
    step: Step
    definition: definitions.Step[..., Any]
    unstored: Arguments | None = None  # arguments that the journal cannot hold, such as a client

    @property
    def id(self) -> str:
        return f"{self.mark[0]}/{self.mark[1]}"

    @property
    def fetched_at(self) -> datetime:
        """When its result was fetched: an operator's review may have come much later."""
        own = [
            a.at
            for a in self.step.attempts
            if not (isinstance(a.body, p.StepCompleted) and a.body.source == "operator")
        ]
        return own[-1] if own else self.step.attempts[-1].at

    def arguments(self) -> Arguments:
        return self.unstored or self.definition.signature.unbind(decode(self.step.arguments))


def watch(x: Execution, definition: definitions.Step[..., Any], step: Step, arguments: Arguments) -> None:
    assert step.end is not None
    unstored = None
    if step.arguments is None:
        unstored = (
            tuple(map(_snapshot, arguments[0])),
            {name: _snapshot(v) for name, v in arguments[1].items()},
        )
    _keep(x, Guard(step.end, step, definition, unstored))


def inherit(x: Execution) -> None:
    """Take on the guards that stood in the parent when it spawned this run."""
    for mark in x.history.started.origin["guards"] if x.history.started.origin else ():
        step = database.persist(partial(inspecting.ancestor, mark)).steps[-1]
        definition = definitions.register.find("step", step.name, step.attempts[-1].body.module)
        if not isinstance(definition, definitions.Step):
            raise errors.Broken("MissingCode", f"The step {step.name!r}, whose result guards this run, is not loaded.")
        _keep(x, Guard(mark, step, definition))


def bequeath(x: Execution) -> list[p.Mark]:
    for guard in x.guards.values():
        if guard.unstored:
            raise errors.Broken(
                "Unstorable",
                f"A child run must be able to call the perishable step {guard.step.name!r} again, but that step's "
                "arguments cannot be stored. Pass it plain data, and make clients inside it.",
                x.number,
            )
    return [guard.mark for guard in x.guards.values()]


def guards_of(x: Execution, action: definitions.Action[..., Any]) -> list[Guard]:
    """The results since the previous action, and the latest of each step that this one names."""
    named = (x.latest_guards[name] for name in action.relies_on if name in x.latest_guards)
    return list({guard.id: guard for guard in (*x.guards.values(), *named)}.values())


def first_drift(x: Execution, step: Step, guards: list[Guard]) -> dict[str, Json] | None:
    """Check each expired guard. Gives the content of a drift gate for the first that doesn't hold."""
    for guard in guards:
        fresh_for = guard.definition.fresh_for
        checked_at = x.history.checked_at.get(guard.id, guard.fetched_at)
        if fresh_for is None or guard.id in step.waived or clock.now() - checked_at < fresh_for:
            continue
        outcome = calling.call(
            partial(_check, x, guard),
            x.inside(guard.definition.labels),
            timeout=guard.definition.timeout,
        )
        name = guard.step.name
        if outcome.error is None and outcome.value[1]:
            x.record(p.FactChecked(guard=guard.id, name=name))
            continue
        context = {"guard": guard.id, "run": guard.mark[0], "step": guard.step.number, "name": name}
        context |= {"old": plain(guard.step.output), "fetched_at": stamp(guard.fetched_at)}
        if outcome.error is not None:
            context["error"] = error = errors.describe(outcome.error)
            return {
                "why": [f"The result of {name} has expired, and checking it failed: {error['message']}"],
                "context": context,
            }
        context["new"] = plain(outcome.value[0])
        return {
            "why": [f"The result of {name} is good for {spell(fresh_for)}, and it no longer holds."],
            "context": context,
        }
    return None


def _check(x: Execution, guard: Guard) -> tuple[Json, bool]:
    (args, kwargs), old = guard.arguments(), guard.step.output
    new = encode(calling.resolved(x.host.function_of(guard.definition)(*args, **kwargs)), path="result")
    still_holds = guard.definition.still_holds
    return new, bool(calling.resolved(still_holds(decode(old), decode(new)))) if still_holds else same(old, new)


def _keep(x: Execution, guard: Guard) -> None:
    # A newer result for the same arguments replaces the older, as when a workflow polls a price.
    asked = fingerprint(guard.step.arguments) if guard.step.arguments is not None else guard.id
    x.guards[guard.step.name, asked] = x.latest_guards[guard.step.name] = guard


def _snapshot(value: Any) -> Any:
    """The workflow may change a list or a dict after the call."""
    return copy.copy(value) if type(value) in (list, dict, set) else value
