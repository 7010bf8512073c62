"""Checks the decorators' options, and the arguments of the calls that workflows and steps make."""

import inspect
import re
import unicodedata
from collections.abc import Callable, Iterable
from datetime import timedelta
from decimal import Decimal
from typing import Any

from holdshort.runs.enums import MemoryKind
from holdshort.runs.errors import Invalid
from holdshort.runs.sdk.definitions import Step
from holdshort.runs.sdk.outcomes import Duration
from holdshort.runs.values import printable, titles
from holdshort.runs.values.durations import parse_duration
from holdshort.runs.values.numbers import parse_number
from holdshort.runs.values.rates import Rate, parse_rate

Labels = bool | str | Iterable[str] | None
Steps = Step[..., Any] | str | Iterable[Step[..., Any] | str]

_NAME = re.compile(r"\w(?:[\w.: -]{0,98}\w)?")

_GROUP = re.compile(r"\w(?:[\w./ -]{0,98}\w)?")


def function(fn: object, decorator: str) -> None:
    if not callable(fn):
        raise TypeError(f"@{decorator} takes a function, not {fn!r}. Give options by keyword: @{decorator}(name=...).")
    if inspect.isgeneratorfunction(fn) or inspect.isasyncgenfunction(fn):
        raise TypeError(f"@{decorator} cannot take the generator {getattr(fn, '__name__', fn)}. Return a list instead.")


def name(text: object, option: str) -> str:
    if not isinstance(text, str) or not _NAME.fullmatch(text):
        raise Invalid(f"must be up to 100 letters, digits, spaces and _ . : -, not {text!r}.", field=option)
    return text


def text(value: object, option: str) -> None:
    if not isinstance(value, str):
        raise Invalid(f"must be text, not {type(value).__name__}.", field=option)


def memory_search(query: object, limit: object, kind: str | None) -> MemoryKind | None:
    """Checks the arguments of a search of memory, and returns the kind that it asks for."""
    text(query, "query")
    count(limit, "limit", least=0)
    if kind is not None and kind not in list(MemoryKind):
        raise Invalid(f"must be one of {', '.join(MemoryKind)}, not {kind!r}.", field="kind")
    return None if kind is None else MemoryKind(kind)


def count(number: object, option: str, *, least: int) -> int:
    if type(number) is not int or number < least:
        raise Invalid(f"must be a whole number, at least {least}, not {number!r}.", field=option)
    return number


def duration(value: Duration | None, option: str) -> timedelta | None:
    return None if value is None else parse_duration(value, field=option)


def limit(value: Duration | None, option: str) -> timedelta | None:
    if (parsed := duration(value, option)) is not None and not parsed:
        raise Invalid("must be longer than zero. Leave it out for no limit.", field=option)
    return parsed


def rate(value: str | None, key: str | None, *, own: str) -> Rate | None:
    """Returns a step's rate limit. `own` is its key if it shares the limit with no other step."""
    if value is None and key is not None:
        raise Invalid("names a limit that steps share, so each of them needs rate too.", field="rate_key")
    return None if value is None else parse_rate(value, key=own if key is None else name(key, "rate_key"))


def callback(fn: Callable[..., Any] | None, option: str, /, *args: str, **kwargs: str) -> Callable[..., Any] | None:
    """Checks that the engine will be able to call `fn` with arguments like these."""
    if fn is None:
        return None
    if not callable(fn):
        raise Invalid(f"must be a function, not {fn!r}.", field=option)
    try:
        signature = inspect.signature(fn)
    except ValueError:  # some built-in functions have none
        return fn
    try:
        signature.bind(*args, **kwargs) if args or kwargs else None
    except TypeError as error:
        called = ", ".join([*args, *(f"{key}=..." for key in kwargs)])
        raise Invalid(f"is called as {option}({called}), but: {error}.", field=option) from None
    return fn


def parameters(fn: Callable[..., Any]) -> dict[str, str]:
    """Returns the names by which `undo` and `reconcile` receive an action's arguments."""
    return {p.name: p.name for p in inspect.signature(fn).parameters.values() if p.kind != p.VAR_KEYWORD}


def labels(sensitive: Labels) -> tuple[str, ...]:
    if not sensitive or sensitive is True:
        return ("sensitive",) if sensitive else ()
    return tuple(name(label, "sensitive") for label in ([sensitive] if isinstance(sensitive, str) else sensitive))


def title(template: str, fn: Callable[..., Any]) -> str:
    try:
        unknown = titles.unknown_fields(template, inspect.signature(fn).parameters)
    except (TypeError, ValueError) as error:
        raise Invalid(f"is not a template such as 'Refund {{amount}}': {error}.", field="title") from None
    if unknown:
        raise Invalid(f"names {{{unknown[0]}}}, which is not a parameter of {fn.__name__}.", field="title")
    return template


def relied_on(steps: Steps) -> tuple[str, ...]:
    """Returns the names of the steps in an action's `relies_on`."""
    listed = [steps] if isinstance(steps, Step | str) or not isinstance(steps, Iterable) else list(steps)
    for step in listed:
        if not isinstance(step, str) and getattr(step, "fresh_for", None) is None:
            raise Invalid(f"takes steps that declare fresh_for, and {step!r} is not one.", field="relies_on")
    return tuple(step if isinstance(step, str) else step.name for step in listed)


def group(value: object, field: str) -> str:
    """Returns the name of a group, such as a team, in lower case."""
    lowered = unicodedata.normalize("NFKC", value).strip().lower() if isinstance(value, str) else ""
    if not _GROUP.fullmatch(lowered):
        shown = printable(lowered or str(value), 100)
        raise Invalid(f"a group is up to 100 letters, digits, spaces and _ . / -, not {shown!r}.", field=field)
    return lowered


def cost(value: object, field: str) -> Decimal:
    """Returns a limit on cost, which may be given as text."""
    is_number = isinstance(value, int | float | Decimal) and not isinstance(value, bool)
    limit = Decimal(str(value)) if is_number else parse_number(str(value), field=field)
    if not (limit.is_finite() and Decimal("1e-9") <= limit < 10**12):
        raise Invalid(f"must be a cost above zero, such as 5.00, not {printable(str(value), 40)}.", field=field)
    return limit
