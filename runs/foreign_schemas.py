"""Schemas that no worker of ours made. Checking an edit against one must fetch nothing, and end soon."""

from collections.abc import Iterator, Mapping

from jsonschema import Draft202012Validator, FormatChecker, SchemaError

from holdshort.runs.refusals import Invalid, TooLarge
from holdshort.runs.schemas import KEYS, Schema, linear_pattern, resolve
from holdshort.runs.values import Json, dumps, printable

MAX_CHARACTERS = 100_000
MAX_PARTS = 1000  # with its references written out
MAX_DEPTH = 20
MAX_PATTERNS = 20
MAX_CHECKS = 200_000  # of one value against one part

_ONE = ("additionalProperties", "contains", "else", "if", "items", "not", "propertyNames", "then", KEYS)
_LISTED = ("allOf", "anyOf", "oneOf", "prefixItems")
_NAMED = ("dependentSchemas", "properties")
_DROPPED = ("$anchor", "$defs", "$dynamicAnchor", "$id", "$schema", "definitions", "discriminator")
_REFUSED = ("$dynamicRef", "patternProperties", "unevaluatedItems", "unevaluatedProperties")
_TYPES = ((bool, "boolean"), (int | float, "number"), (str, "string"), (list, "array"), (dict, "object"))


def inferred(arguments: Mapping[str, Json]) -> Schema:
    """Each argument keeps its JSON type, and none can be added. A null says nothing of its type."""
    properties = {
        name: next(({"type": word} for kind, word in _TYPES if isinstance(value, kind)), {})
        for name, value in arguments.items()
    }
    return {"type": "object", "properties": properties, "required": list(arguments), "additionalProperties": False}


def tamed(schema: Schema) -> Schema:
    """The schema with its references written out.

    Two things go unchecked: a type where it recurs within itself, and a pattern that needs backtracking.
    """
    _require_size(len(dumps(schema)))
    _require_schema(schema)
    written: Schema = _Writer(schema).write(schema, (), 0)
    _require_schema(written)  # a reference may have led to something that is no schema
    return written


def require_affordable(schema: Schema, arguments: Mapping[str, Json]) -> None:
    """Each value may be held against every branch and choice of a tamed schema, so those two counts multiply."""
    choices = 1.0
    for part in _within(schema):
        if isinstance(part, dict):
            listed = (part.get(keyword) for keyword in ("allOf", "anyOf", "oneOf", "dependentSchemas"))
            choices += sum(len(branches) for branches in listed if isinstance(branches, list | dict))
            choices += len(part.keys() & {"contains", "else", "if", "not", "then", "propertyNames", KEYS})
            choices += len(part["enum"]) / 20 if isinstance(part.get("enum"), list) else 0
    values = sum(1 + (len(part) / 1000 if isinstance(part, str) else 0) for part in _within(dict(arguments)))
    if choices * values > MAX_CHECKS:
        raise TooLarge("would take too long to check these arguments against. Simplify it, or omit it.", field="schema")


def _within(value: Json) -> Iterator[Json]:
    waiting = [value]
    while waiting:
        yield (part := waiting.pop())
        waiting += part.values() if isinstance(part, dict) else part if isinstance(part, list) else ()


class _Writer:
    def __init__(self, root: Schema) -> None:
        self._root, self._parts, self._characters = root, 0, 0
        self._patterns: set[str] = set()

    def write(self, node: Json, within: tuple[str, ...], depth: int) -> Json:
        self._parts += 1
        if self._parts > MAX_PARTS or depth > MAX_DEPTH:
            raise TooLarge(f"may have {MAX_PARTS:,} parts, nested {MAX_DEPTH} deep.", field="schema")
        if not isinstance(node, dict):
            return node
        if isinstance(reference := node.get("$ref"), str):
            if reference in within:
                return {}
            try:
                node, within = resolve(node, self._root), (*within, reference)
            except Invalid as error:
                raise Invalid(error.message, field="schema") from None
        written: Schema = {}
        for keyword, value in node.items():
            if keyword in _REFUSED:
                raise Invalid(f"uses {keyword}, which is not supported.", field="schema")
            if keyword in _ONE:
                written[keyword] = self.write(value, within, depth + 1)
            elif keyword in _LISTED and isinstance(value, list):
                written[keyword] = [self._whole(part, within, depth) for part in value]
            elif keyword in _NAMED and isinstance(value, dict):
                written[keyword] = {name: self._whole(part, within, depth) for name, part in value.items()}
            elif keyword not in _DROPPED:
                self._characters += len(dumps(value))
                _require_size(self._characters)
                written["x-unchecked-pattern" if keyword == "pattern" and self._slow(value) else keyword] = value
        if KEYS in written:
            _require_schema(written[KEYS])
        return written

    def _whole(self, node: Json, within: tuple[str, ...], depth: int) -> Json:
        """`true` and `false` as objects, which is what forms expect of a field."""
        written = self.write(node, within, depth + 1)
        return ({} if written else {"not": {}}) if isinstance(written, bool) else written

    def _slow(self, pattern: Json) -> bool:
        self._patterns.add(str(pattern))
        if len(self._patterns) > MAX_PATTERNS:
            raise TooLarge(f"may have {MAX_PATTERNS} patterns.", field="schema")
        return not isinstance(pattern, str) or linear_pattern(pattern) is None


def _require_size(characters: int) -> None:
    if characters > MAX_CHARACTERS:
        raise TooLarge(f"may have {MAX_CHARACTERS:,} characters, with its references written out.", field="schema")


def _require_schema(schema: Json) -> None:
    try:
        Draft202012Validator.check_schema(schema, format_checker=FormatChecker(formats=()))
    except SchemaError as error:
        said = printable(f"at {error.json_path}, {error.message}", 300)
        raise Invalid(f"is not a JSON Schema (draft 2020-12): {said}.", field="schema") from None
    except RecursionError:
        raise TooLarge(f"may be nested {MAX_DEPTH} deep.", field="schema") from None
