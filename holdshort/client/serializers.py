"""Serializes Python values as the JSON that the API takes, with no digit lost."""

import dataclasses
from collections.abc import Mapping
from datetime import date, datetime
from enum import Enum
from typing import Any

from pydantic import BaseModel, RootModel

from holdshort.runs.errors import Invalid
from holdshort.runs.values import ExactFloat, Unstorable, dumps, encode, plain
from holdshort.runs.values.json_input import too_deep
from holdshort.runs.values.plain_form import key_text
from holdshort.runs.values.text import dotted

Moment = datetime | date | str
"""A time. Text is parsed as people type it: `in 90m`, `2030-01-31 09:00`. A time with no zone is in UTC."""

UNSET: Any = object()
"""The default of an argument for which None is a value."""


def given(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def maybe(name: str, value: Any) -> dict[str, Any]:
    return {} if value is UNSET else {name: value}


def body(fields: Mapping[str, Any]) -> bytes:
    try:
        return _text(fields, "").encode()
    except RecursionError:
        raise too_deep("body") from None


def query(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {name: _parameter(value) for name, value in given(**fields).items()}


def _parameter(value: Any) -> Any:
    if isinstance(value, str):  # a command's argument that is not UTF-8 has lone surrogates, which no URL can hold
        return value.encode(errors="backslashreplace").decode()
    return value.isoformat() if isinstance(value, date) else value


def _text(value: Any, at: str) -> str:
    # Models and dataclasses are unpacked here, since `encode` accepts only classes that a worker can import.
    if isinstance(value, ExactFloat):
        return value.text
    if isinstance(value, Enum):
        return _text(value.value, at)
    if isinstance(value, RootModel):
        return _text(value.root, at)
    if isinstance(value, BaseModel):
        return _text(dict(value), at)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return _text({field.name: getattr(value, field.name) for field in dataclasses.fields(value)}, at)
    if isinstance(value, Mapping):
        named = ((key_text(_plain(key, at)), item) for key, item in value.items())
        return "{" + ",".join(f"{dumps(name)}:{_text(item, dotted(at, name))}" for name, item in named) + "}"
    if isinstance(value, set | frozenset):  # a set's order differs from one process to the next
        value = sorted(value, key=lambda item: (0, item) if isinstance(item, int | float) else (1, _text(item, at)))
    if isinstance(value, list) or type(value) is tuple:
        return "[" + ",".join(_text(item, dotted(at, place)) for place, item in enumerate(value)) + "]"
    return dumps(_plain(value, at))


def _plain(value: Any, at: str) -> Any:
    if value is None or type(value) in (str, int, bool):
        return value
    try:
        return plain(encode(value.value if isinstance(value, Enum) else value))
    except Unstorable:
        raise Invalid(f"is a {type(value).__name__}, which cannot be sent. Send plain data.", field=at) from None
