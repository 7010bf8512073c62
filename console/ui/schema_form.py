"""Builds a form's fields from a JSON schema and the current value. `form_changes` reads them back."""

import hashlib
import json
import re
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date
from enum import StrEnum
from itertools import islice
from typing import Any

from holdshort.console.ui.text import hides
from holdshort.runs.enums import OWN_DIALECT
from holdshort.runs.errors import Invalid
from holdshort.runs.schemas.untrusted import is_untrusted
from holdshort.runs.schemas.validation import BOUNDS, Guide, Schema, resolve
from holdshort.runs.values import Json, digest, dumps, printable
from holdshort.runs.values.attachments import is_reference
from holdshort.runs.values.plain_form import tags_by_path
from holdshort.runs.values.text import dotted

ABSENT: Any = object()
"""No value at all, which is not the same as null."""

_MAX_FIELDS, _MAX_ITEMS, _DEEPEST, _MAX_CHARACTERS = 400, 30, 5, 300_000
_SIMPLE = re.compile(r"[A-Za-z0-9_]{1,60}")
_HINTS = {
    "base64": "in base64",
    "date-time": "such as 2030-01-31 09:00, in your own time zone unless you give an offset",
    "duration": "such as 90s or 1h 30m",
    "time": "such as 09:30",
}
_FORMATS = {"decimal": "decimal", "date": "date", "datetime": "date-time", "timedelta": "duration"}
_OF_VALUE = {bool: "boolean", int: "number", float: "number", str: "string", dict: "object", list: "array"}


class Kind(StrEnum):
    TEXT = "text"
    DATE = "date"
    MOMENT = "moment"
    INTEGER = "integer"
    NUMBER = "number"
    DECIMAL = "decimal"
    CHOICE = "choice"
    OBJECT = "object"
    LIST = "list"
    JSON = "json"
    FIXED = "fixed"  # there is nothing to choose, or it is too large for a form


@dataclass(kw_only=True)
class Field:
    kind: Kind
    name: str  # its name in the form
    path: str  # its path in an error
    label: str
    original: Json
    text: str = ""  # the value as shown. If the same text comes back, the field was not edited
    hint: str = ""
    rows: int = 0
    optional: bool = False  # it may be null
    required: bool = False  # the object that holds it must have it
    choices: dict[str, Json] = field(default_factory=dict)
    children: dict[str, "Field"] = field(default_factory=dict)
    blank: "Field | None" = None  # what a list adds. The browser replaces `key` in its names
    key: str = ""

    @property
    def is_null(self) -> bool:
        return self.original is None

    @property
    def needs_json(self) -> bool:
        """Says whether text typed into this JSON field must be JSON. Otherwise plain words are taken as text."""
        return self.name.endswith("!json") or isinstance(self.original, dict | list)

    @property
    def digest(self) -> str:
        return "" if self.original is ABSENT else digest(self.original)


@dataclass
class Editor:
    """The fields for a whole value, and one field for editing it as JSON instead."""

    root: Field
    raw: Field
    digest: str  # of the schema and the value that the fields were made from


def editor(schema: Schema, value: Json = ABSENT, *, name: str, label: str = "", stored: Json = None) -> Editor:
    """Returns an editor for the value. The types in `stored`, its encoded form, fill in what the schema leaves open."""
    tags = dict(islice(tags_by_path(stored, name), _MAX_FIELDS))
    root = _Builder(schema, tags).field(schema, value, name, name, label, 0)
    raw = _Builder({}, {}).as_json(Field(kind=Kind.JSON, **_about(f"{name}!json", f"{name}!json", "JSON", value)))
    return Editor(root, raw, digest([schema, [] if value is ABSENT else [value]]))


def fixed(name: str, label: str, why: str) -> Field:
    """Returns a field that only says why it cannot be edited."""
    return Field(kind=Kind.FIXED, text=why, **_about(name, name, label, ABSENT))


def _about(name: str, path: str, label: str, original: Json) -> dict[str, Any]:
    return {"name": name, "path": path, "label": label, "original": original}


class _Builder:
    def __init__(self, root: Schema, tags: dict[str, str]) -> None:
        self._tags = tags
        self._root, self._guide = root, Guide(root if isinstance(root, dict) else {})
        self._own = root.get("$schema", OWN_DIALECT) == OWN_DIALECT
        self._fields, self._characters = _MAX_FIELDS, _MAX_CHARACTERS

    def field(self, node: Schema, value: Json, name: str, path: str, label: str, depth: int) -> Field:
        self._fields -= 1
        made = Field(kind=Kind.JSON, **_about(name, path, label, value))
        if is_reference(value):
            made.kind, made.text = Kind.FIXED, f"{printable(value['name'], 255)}. An attachment stays as it is."
            return made
        try:
            return self._typed(made, node, depth)
        except (AttributeError, Invalid, LookupError, RecursionError, TypeError):  # an agent may send any schema
            return self.as_json(Field(kind=Kind.JSON, **_about(name, path, label, value)))

    def as_json(self, made: Field) -> Field:
        made.kind, made.optional, made.hint = (
            Kind.JSON,
            False,
            made.hint or ("as JSON" if made.needs_json else "plain words, a number or any JSON"),
        )
        return self._with_text(made, "" if made.original is ABSENT else _indented(made.original), rows=2)

    def _typed(self, made: Field, node: Schema, depth: int) -> Field:
        node = resolve(node, self._root)
        if made.original is ABSENT:
            made.original = node.get("const", node.get("default", ABSENT))
        if isinstance(made.original, str) and not node.keys() & {"type", "enum", "const", "anyOf", "oneOf"}:
            node = {"format": _FORMATS.get(self._tags.get(made.path, ""), "")} | node
        made.optional, node = self._without_null(node, made.original)
        # in an outside schema, this format does not make text a number
        if node.get("format") == "decimal" and not self._own:
            node = node | {"format": ""}
        value, kind = made.original, _kind(node, made.original)
        made.hint = _hint(node, kind)
        if kind == Kind.FIXED:
            made.kind, made.optional = kind, False
            made.original = node.get("const") if value is ABSENT else value
            made.text = printable(dumps(made.original), 200)
            return made
        if kind == Kind.JSON or (kind in (Kind.OBJECT, Kind.LIST) and (depth >= _DEEPEST or self._fields <= 0)):
            return self.as_json(made)
        made.kind = kind
        if kind == Kind.OBJECT:
            return self._object(made, node, depth)
        if kind == Kind.LIST:
            return self._list(made, node, depth)
        if kind == Kind.CHOICE:
            choices = node.get("enum", [True, False])
            spell = (lambda each: each) if all(_is_tidy(each) for each in choices) else dumps
            made.choices = {spell(each): each for each in choices}
            made.text = next(
                (text for text, each in made.choices.items() if value is not ABSENT and dumps(each) == dumps(value)), ""
            )
            return made
        text = "" if value is ABSENT or value is None else printable(value) if isinstance(value, str) else dumps(value)
        if hides(text):
            made.hint = "has invisible characters"
        # A one-line input would turn line breaks into spaces.
        multiline = (kind == Kind.TEXT and (len(text) > 60 or not node.get("format"))) or "\n" in text or "\r" in text
        return self._with_text(made, text, rows=int(multiline))

    def _without_null(self, node: Schema, value: Json) -> tuple[bool, Schema]:
        branches = [resolve(branch, self._root) for branch in node.get("anyOf") or node.get("oneOf") or ()]
        if not branches:
            return isinstance(node.get("type"), list) and "null" in node["type"], node
        beside = {keyword: each for keyword, each in node.items() if keyword not in ("anyOf", "oneOf")}
        others = [branch for branch in branches if branch.get("type") != "null"]
        if len(others) == 1:
            return len(branches) > 1, others[0] | beside
        known = value is not ABSENT and value is not None
        if is_untrusted(self._root):  # finding the branch would check the value against it, with no time limit
            return len(others) < len(branches), beside
        return len(others) < len(branches), self._guide.describing(value, node) if known else {}

    def _object(self, made: Field, node: Schema, depth: int) -> Field:
        given = made.original if isinstance(made.original, dict) else {}
        keys = list(dict.fromkeys([*given, *node.get("properties", ())]))
        if len(keys) > max(self._fields, 0) or not (keys or "properties" in node):
            made.hint = made.hint or ('as JSON, such as {"name": …}' if not keys else "")
            return self.as_json(made)
        for key in keys:
            token = key if _SIMPLE.fullmatch(key) else "~" + hashlib.sha256(dumps(key).encode()).hexdigest()[:16]
            child = self._guide.child(node, key)
            if key not in given and isinstance(made.original, dict):  # or its default would look like an edit
                child = {keyword: each for keyword, each in resolve(child, self._root).items() if keyword != "default"}
                if "const" in child:
                    child["enum"] = [child.pop("const")]
            value = given.get(key, ABSENT)
            made.children[key] = self.field(
                child, value, f"{made.name}.{token}", dotted(made.path, key), key, depth + 1
            )
            made.children[key].required = key in (node.get("required") or ())
        return made

    def _list(self, made: Field, node: Schema, depth: int) -> Field:
        given = made.original if isinstance(made.original, list) else [ABSENT] * len(node.get("prefixItems", ()))
        if len(given) > _MAX_ITEMS:
            return self.as_json(made)

        def item(key: str, place: int, value: Json, schema: Schema) -> Field:
            return self.field(schema, value, f"{made.name}.{key}", f"{made.path}.{place}", "", depth + 1)

        made.children = {str(n): item(str(n), n, value, self._guide.child(node, n)) for n, value in enumerate(given)}
        if "prefixItems" not in node:
            like = self._guide.child(node, 0) or _like(given[0] if given else None)
            made.key = f"@{depth}@"
            made.blank = item(made.key, len(given), ABSENT, like)
        return made

    def _with_text(self, made: Field, text: str, *, rows: int) -> Field:
        if len(text) > self._characters:
            made.kind, made.optional, made.text = Kind.FIXED, False, "Too large to edit in a form. It stays as it is."
            return made
        self._characters -= len(text)
        made.text, made.rows = text, rows and min(max(rows, text.count("\n") + 1 + len(text) // 70), 14)
        return made


def _kind(node: Schema, value: Json) -> Kind:
    known, held = value is not ABSENT and value is not None, _OF_VALUE.get(type(value))
    listed = node.get("type", [held] if held else [])
    types = [name for name in ([listed] if isinstance(listed, str) else listed) if name != "null"]
    if ("const" in node and value == node["const"]) or (listed == "null" and not known):
        return Kind.FIXED
    if "enum" in node or types == ["boolean"]:
        return Kind.CHOICE
    if node.get("format") == "decimal" and held in (None, "string", "number"):
        return Kind.DECIMAL
    if len(types) > 1 and known:
        types = [name for name in types if name == held]
    if len(types) != 1 or (known and held != types[0].replace("integer", "number")):
        return Kind.JSON
    if types == ["string"]:
        if node.get("format") == "date" and (not known or _is_date(value)):
            return Kind.DATE
        return Kind.MOMENT if node.get("format") == "date-time" else Kind.TEXT
    kinds = {"integer": Kind.INTEGER, "number": Kind.NUMBER, "object": Kind.OBJECT, "array": Kind.LIST}
    return kinds.get(types[0], Kind.JSON)


def _like(value: Json) -> Schema:
    """Infers the schema of a list's new item from its first item."""
    if isinstance(value, dict):
        return {"type": "object", "properties": {key: _like(item) for key, item in value.items()}}
    return {"type": _OF_VALUE[type(value)]} if type(value) in _OF_VALUE else {}


def _hint(node: Schema, kind: Kind) -> str:
    what = {Kind.INTEGER: "a whole number", Kind.NUMBER: "a number", Kind.DECIMAL: "a number"}.get(kind)
    bounds = (f"{words} {node[keyword]}" for keyword, (_, words) in BOUNDS.items() if keyword in node)
    described = printable(str(node.get("description", "")), 200) if kind != Kind.OBJECT else ""
    return ", ".join(filter(None, (described, what, *bounds, _HINTS.get(node.get("format", "")))))


def _is_date(text: str) -> bool:
    """Says whether a date input can show this text. A browser empties the input otherwise."""
    with suppress(ValueError):
        return date.fromisoformat(text).isoformat() == text
    return False


def _is_tidy(choice: Json) -> bool:
    return isinstance(choice, str) and bool(choice) and choice.isprintable()


def _indented(value: Json) -> str:
    return printable(json.dumps(value, indent=2, ensure_ascii=False))
