"""`@workflow`, `@step` and `@action`. Each works bare or with options."""

from collections.abc import Callable, Coroutine
from contextlib import suppress
from decimal import Decimal
from typing import Any, Protocol, TypedDict, Unpack, overload

from holdshort.runs.errors import Invalid
from holdshort.runs.sdk import options
from holdshort.runs.sdk.definitions import Action, P, Step, T, Workflow, looks_like_method, register, without_receiver
from holdshort.runs.sdk.outcomes import Duration
from holdshort.runs.values import titles
from holdshort.runs.values.durations import parse_duration


class WorkflowOptions(TypedDict, total=False):
    name: str | None
    expected: Duration | None
    queue: str | None
    concurrency: int | None
    team: str | None
    budget: str | float | Decimal | None


class _AttemptOptions(TypedDict, total=False):
    name: str | None
    retries: int
    backoff: Duration
    timeout: Duration | None
    sensitive: options.Labels
    rate: str | None
    rate_key: str | None


class StepOptions(_AttemptOptions, total=False):
    fallback: Callable[..., Any] | None
    verify: Callable[[Any], Any] | None
    speculate: bool
    fresh_for: Duration | None
    still_holds: Callable[[Any, Any], Any] | None
    keep_arguments: bool


class ActionOptions(_AttemptOptions, total=False):
    title: str | None
    category: str | None
    undo: Callable[..., Any] | None
    idempotent: bool
    reconcile: Callable[..., Any] | None
    relies_on: options.Steps | None


# In a sync workflow, and through `aio` in an async one, an `async def` step gives its result and not a coroutine.
class _MakesStep(Protocol):
    @overload
    def __call__(self, fn: Callable[P, Coroutine[Any, Any, T]], /) -> Step[P, T]: ...
    @overload
    def __call__(self, fn: Callable[P, T], /) -> Step[P, T]: ...


class _MakesAction(Protocol):
    @overload
    def __call__(self, fn: Callable[P, Coroutine[Any, Any, T]], /) -> Action[P, T]: ...
    @overload
    def __call__(self, fn: Callable[P, T], /) -> Action[P, T]: ...


@overload
def workflow(fn: Callable[P, T], /, **given: Unpack[WorkflowOptions]) -> Workflow[P, T]: ...
@overload
def workflow(**given: Unpack[WorkflowOptions]) -> Callable[[Callable[P, T]], Workflow[P, T]]: ...
def workflow(fn: Any = None, /, **given: Unpack[WorkflowOptions]) -> Any:
    """Declares a workflow. The function is called again on each resume, so it should only call steps and actions."""
    _known(given, WorkflowOptions, "workflow")
    if fn is None:
        return lambda fn: workflow(fn, **given)
    options.function(fn, "workflow")
    concurrency = given.get("concurrency")
    return register.add(
        Workflow(
            function=fn,
            name=_name(fn, given.get("name")),
            expected=options.limit(given.get("expected"), "expected"),
            queue=options.name(given.get("queue") or "default", "queue"),
            concurrency=None if concurrency is None else options.count(concurrency, "concurrency", least=1),
            team="" if given.get("team") is None else options.group(given["team"], "team"),
            budget=None if given.get("budget") is None else float(options.cost(given["budget"], "budget")),
        )
    )


@overload
def step(fn: Callable[P, Coroutine[Any, Any, T]], /, **given: Unpack[StepOptions]) -> Step[P, T]: ...
@overload
def step(fn: Callable[P, T], /, **given: Unpack[StepOptions]) -> Step[P, T]: ...
@overload
def step(**given: Unpack[StepOptions]) -> _MakesStep: ...
def step(fn: Any = None, /, **given: Unpack[StepOptions]) -> Any:
    """Declares a step. Its result is recorded, and once that is done the function is not called again."""
    _known(given, StepOptions, "step")
    if fn is None:
        return lambda fn: step(fn, **given)
    if isinstance(fn, classmethod):
        return classmethod(step(fn.__func__, **given))
    options.function(fn, "step")
    if given.get("still_holds") and given.get("fresh_for") is None:
        raise Invalid("is only asked once a result has expired, so it needs fresh_for.", field="still_holds")
    if not isinstance(speculate := given.get("speculate", False), bool):
        raise Invalid(f"must be True or False, not {speculate!r}.", field="speculate")
    if speculate and not given.get("verify"):
        raise Invalid("lets later steps go ahead while verify runs, so it needs verify.", field="speculate")
    return register.add(
        Step(
            **_attempts(fn, given),
            fallback=options.callback(given.get("fallback"), "fallback"),
            verify=options.callback(given.get("verify"), "verify", "result"),
            speculate=speculate,
            fresh_for=options.duration(given.get("fresh_for"), "fresh_for"),
            still_holds=options.callback(given.get("still_holds"), "still_holds", "old", "new"),
            keep_arguments=given.get("keep_arguments", False),
        )
    )


@overload
def action(fn: Callable[P, Coroutine[Any, Any, T]], /, **given: Unpack[ActionOptions]) -> Action[P, T]: ...
@overload
def action(fn: Callable[P, T], /, **given: Unpack[ActionOptions]) -> Action[P, T]: ...
@overload
def action(**given: Unpack[ActionOptions]) -> _MakesAction: ...
def action(fn: Any = None, /, **given: Unpack[ActionOptions]) -> Any:
    """Declares an action: a step with a side effect, which waits at a gate and is never repeated silently."""
    _known(given, ActionOptions, "action")
    if fn is None:
        return lambda fn: action(fn, **given)
    if isinstance(fn, classmethod):
        inner = action(fn.__func__, **given)
        inner.take_receiver()
        return classmethod(inner)
    options.function(fn, "action")
    if not isinstance(idempotent := given.get("idempotent", False), bool):
        raise Invalid(f"must be True or False, not {idempotent!r}.", field="idempotent")
    shown = without_receiver(fn)
    common, by_name = _attempts(fn, given), options.parameters(shown)
    title, category = given.get("title"), given.get("category")
    return register.add(
        Action(
            **common,
            title=options.title(title, shown) if title else titles.default(common["name"]),
            category=options.name(category, "category") if category else "",
            undo=_callback(shown, given.get("undo"), "undo", "result"),
            idempotent=idempotent,
            parameters=tuple(by_name),
            reconcile=_callback(shown, given.get("reconcile"), "reconcile"),
            relies_on=options.relied_on(given.get("relies_on") or ()),
        )
    )


def _callback(fn: Callable[..., Any], callback: Any, option: str, *args: str) -> Callable[..., Any] | None:
    """Checks a function that is handed the arguments of the action `fn`, which may yet turn out to be a method."""
    by_name = options.parameters(fn)
    if looks_like_method(fn):
        with suppress(Invalid):
            return options.callback(callback, option, *args, **dict(list(by_name.items())[1:]))
    return options.callback(callback, option, *args, **by_name)


def _known(given: Any, allowed: type, decorator: str) -> None:
    if unknown := sorted(given.keys() - allowed.__annotations__.keys()):
        raise TypeError(f"@{decorator} has no option {unknown[0]!r}. It has: {', '.join(allowed.__annotations__)}.")


def _name(fn: Callable[..., Any], chosen: str | None) -> str:
    return options.name(getattr(fn, "__name__", None) if chosen is None else chosen, "name")


def _attempts(fn: Callable[..., Any], given: _AttemptOptions) -> dict[str, Any]:
    name = _name(fn, given.get("name"))
    return {
        "function": fn,
        "name": name,
        "named": given.get("name") is not None,
        "retries": options.count(given.get("retries", 0), "retries", least=0),
        "backoff": parse_duration(given.get("backoff", 1), field="backoff"),
        "timeout": options.limit(given.get("timeout"), "timeout"),
        "labels": options.labels(given.get("sensitive")),
        "rate": options.rate(given.get("rate"), given.get("rate_key"), own=f"{getattr(fn, '__module__', '')}/{name}"),
    }
