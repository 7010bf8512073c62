"""Checks values against JSON Schemas that come from outside, such as an agent's.

The `jsonschema` library judges the whole value, by the schema's own draft. A pattern or a chain of references can take
it any length of time, and Python cannot stop a thread, so it works in a child process that ends at a time limit.
"""

import atexit
import os
import pickle
import re
import signal
import subprocess
import sys
import threading
from collections.abc import Mapping
from contextlib import suppress
from functools import cache, lru_cache
from typing import Any

from jsonschema import Draft202012Validator, FormatChecker, SchemaError, validators
from jsonschema.exceptions import best_match
from referencing import Registry
from referencing.exceptions import Unresolvable

from holdshort.runs.enums import OWN_DIALECT
from holdshort.runs.errors import Invalid, TooLarge
from holdshort.runs.schemas import validation
from holdshort.runs.schemas.validation import Schema
from holdshort.runs.values import Json, dumps, loads, printable

MAX_CHARACTERS = 100_000
MAX_SECONDS = 2.0  # the processor time allowed for one check
DEFAULT_DRAFT = "https://json-schema.org/draft/2020-12/schema"

_TYPES = ((bool, "boolean"), (int | float, "number"), (str, "string"), (list, "array"), (dict, "object"))


def inferred(arguments: Mapping[str, Json]) -> Schema:
    """Returns a schema by which each argument keeps its JSON type, unless it is null, and none can be added."""
    properties = {
        name: next(({"type": word} for kind, word in _TYPES if isinstance(value, kind)), {})
        for name, value in arguments.items()
    }
    return {"type": "object", "properties": properties, "required": list(arguments), "additionalProperties": False}


def accept(schema: Schema | bool) -> Schema:
    """Returns the schema with its draft named, which marks it as untrusted. Raises `Invalid` if it is malformed."""
    if isinstance(schema, bool):
        schema = {} if schema else {"not": {}}
    if len(dumps(schema)) > MAX_CHARACTERS:
        raise TooLarge(f"may have {MAX_CHARACTERS:,} characters.", field="schema")
    accepted = {"$schema": DEFAULT_DRAFT} | schema
    _require_schema(dumps(accepted))
    return accepted


@lru_cache(maxsize=128)
def _require_schema(text: str) -> None:
    """Checks a schema. Those that pass are remembered, since an agent sends a tool's schema with each call."""
    _children.call("_check_schema", loads(text))


def is_untrusted(schema: Schema) -> bool:
    """Returns whether the schema came through `accept`. Those that workers publish name no draft."""
    return "$schema" in schema


def fit(value: Json, schema: Schema, *, field: str) -> Json:
    """Does what `validation.fit` does, for a schema that may be untrusted."""
    if not is_untrusted(schema):
        return validation.fit(value, schema, field=field)
    return _children.call("_check_value", value, schema, field)


class _Children:
    """The pool of child processes. Each is started when first needed, and kept until this process ends.

    The pool is process-wide, to bound their number, and because this package is also used without Django.
    """

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._idle: list[subprocess.Popen[bytes]] = []
        self._places = threading.Semaphore(4)

    def call(self, function: str, *arguments: Json) -> Json:
        with self._places:
            child = self._take()
            assert child.stdin is not None
            assert child.stdout is not None
            try:
                pickle.dump((function, arguments), child.stdin)
                child.stdin.flush()
                value, refusal = pickle.load(child.stdout)
            except (EOFError, OSError):
                if _end(child) != -signal.SIGPROF:
                    raise Invalid("could not be checked: its checker has ended. Try again.", field="schema") from None
                message = f"takes over {MAX_SECONDS:g} s to check this value against. Simplify the schema or the value."
                raise TooLarge(message, field="schema") from None
            self._idle.append(child)
        if refusal:
            kind, message, field = refusal
            raise kind(message, field=field)
        return value

    def close(self) -> None:
        while self._idle:
            _end(self._idle.pop())

    def _take(self) -> "subprocess.Popen[bytes]":
        with suppress(IndexError):
            while (child := self._idle.pop()).poll() is not None:
                _end(child)
            return child
        return subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
            start_new_session=True,  # so that a terminal's Ctrl-C does not reach it
        )


def _end(child: "subprocess.Popen[bytes]") -> int:
    with suppress(OSError), child:
        child.kill()
    return child.wait()


_children = _Children()
os.register_at_fork(after_in_child=_children.reset)
atexit.register(_children.close)


# What follows runs in the child process.


def _serve() -> None:
    functions: dict[str, Any] = {"_check_schema": _check_schema, "_check_value": _check_value}
    while True:
        try:
            name, arguments = pickle.load(sys.stdin.buffer)
        except EOFError:
            return
        signal.setitimer(signal.ITIMER_PROF, MAX_SECONDS)  # its signal ends the process
        answer: tuple[Json, Any]
        try:
            answer = functions[name](*arguments), None
        except Invalid as refusal:
            answer = None, (type(refusal), refusal.message, refusal.field)
        except Exception as error:  # the library assumes that a reference leads to a schema
            answer = None, (Invalid, _why_unusable(error), "schema")
        signal.setitimer(signal.ITIMER_PROF, 0)
        pickle.dump(answer, sys.stdout.buffer)
        sys.stdout.buffer.flush()


def _check_schema(schema: Schema) -> None:
    try:
        _draft(schema).check_schema(schema, format_checker=FormatChecker(formats=()))
    except SchemaError as error:
        message = printable(f"at {error.json_path}, {error.message}", 300)
        raise Invalid(f"is not a JSON Schema of its draft: {message}.", field="schema") from None


def _check_value(value: Json, schema: Schema, field: str) -> Json:
    if schema["$schema"] == OWN_DIALECT:
        return validation.fit(value, schema, field=field)
    # With `$schema` left in, a reference to the root would lose the two keywords of `_extended`.
    root = {keyword: rule for keyword, rule in schema.items() if keyword != "$schema"}
    # An empty registry fetches nothing; the default one would download remote references.
    validator = _extended(_draft(schema))(root, registry=Registry())
    if error := best_match(validator.iter_errors(value)):
        raise validation.refusal(error, field)
    return value


def _draft(schema: Schema) -> Any:
    """Returns the library's validator for the draft that the schema names, by either `http` or `https`."""
    address = re.sub("^https?", "", str(schema["$schema"]))
    known = (validators.validator_for({"$schema": scheme + address}, default=None) for scheme in ("http", "https"))  # type: ignore[arg-type]
    return next(filter(None, known), Draft202012Validator)


@cache
def _extended(draft: Any) -> Any:
    """Replaces two keywords: the library rejects 19.99 as a multiple of 0.01, and Unicode classes in patterns."""
    keywords = {name: validation.KEYWORDS[name] for name in ("multipleOf", "pattern") if name in draft.VALIDATORS}
    return validators.extend(draft, keywords)  # type: ignore[no-untyped-call]


def _why_unusable(error: Exception) -> str:
    if isinstance(error, Unresolvable):
        return f"refers to {printable(str(error.ref), 200)!r}, which is not part of it. No other document is fetched."
    if isinstance(error, RecursionError):
        return "refers to itself without end, or is nested too deep."
    return f"cannot be used: {printable(str(error), 300)}."


if __name__ == "__main__":
    _serve()
