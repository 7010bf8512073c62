"""Reads a typed form as a list of the leaves that were changed, and applies that list to the stored value.

Nothing else is ever rebuilt from the page, so a field that was not touched cannot change.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from copy import deepcopy
from datetime import datetime, tzinfo
from decimal import Decimal
from typing import NamedTuple, assert_never

from django.http import HttpRequest, QueryDict

from holdshort.console.http.params import zone
from holdshort.console.ui.schema_form import ABSENT, Editor, Field, Kind
from holdshort.runs.db.clock import clock
from holdshort.runs.errors import Conflict, Invalid
from holdshort.runs.values import ExactFloat, Json, changed_fields, read_json, same_plain
from holdshort.runs.values.moments import parse_moment
from holdshort.runs.values.numbers import parse_number
from holdshort.runs.values.origins import Origins, Tree, within
from holdshort.runs.values.text import dotted

Naming = Callable[[str], str]


class Change(NamedTuple):
    """A new value for one part. It is a leaf, unless the part had no value or is a list that has other items now."""

    path: tuple[str | int, ...]
    value: Json
    tree: Tree = None  # of a list that has other items now: where each came from


def changes(editor: Editor, request: HttpRequest) -> list[Change]:
    """Returns what was changed in the editor's fields, or in its JSON."""
    root, raw = editor.root, editor.raw
    require_current(request, root.name, editor.digest)
    reader = _Reader(request.POST, zone(request))
    in_fields, in_json = (list(reader.changes(field, field.path, str)) for field in (root, raw))
    if in_fields and in_json and not same_plain(_apply(_starting(root), in_fields), in_json[0].value):
        raise Invalid("differs from the fields, which you changed too. Change only one of the two.", field=raw.path)
    return in_json or in_fields


def value(editor: Editor, request: HttpRequest) -> Json:
    """Returns the editor's value with the form's changes applied."""
    if (given := _apply(_starting(editor.root), changes(editor, request))) is ABSENT:
        raise Invalid("is required.", field=editor.root.path)
    return given


def arguments(editor: Editor, request: HttpRequest) -> dict[str, Json]:
    """Returns those fields of an object that were changed, each whole."""
    root, given = editor.root, value(editor, request)
    if not isinstance(given, dict):
        raise Invalid("must be an object, with a value for each name.", field=root.path)
    if root.original is ABSENT:  # a default that was left alone is the code's to fill in
        defaults = {name: field.original for name, field in root.children.items() if field.original is not ABSENT}
        return changed_fields(defaults, given)
    for gone in root.original.keys() - given.keys():
        raise Invalid("cannot be left out. Give it a value.", field=dotted(root.path, gone))
    return changed_fields(root.original, given)


def tree(editor: Editor, request: HttpRequest) -> Tree:
    """Returns where the items of each list came from, so that none is taken for another that looks like it."""
    return _tree(changes(editor, request))


def origins(editor: Editor, request: HttpRequest) -> Origins:
    """Returns `tree` for each field of an object that was changed."""
    whole = tree(editor, request)
    return {name: within(whole, name) for name in arguments(editor, request)}


def require_current(request: HttpRequest, name: str, digest: str) -> None:
    """Refuses a form whose stored values have changed since it was drawn: untouched fields would read as edits."""
    if request.POST.get(f"{name}!stored", digest) != digest:
        raise Conflict("The values that this form was drawn from have changed since. Reload the page to see them.")


def words_or_json(text: str, *, field: str) -> Json:
    """Parses JSON, or takes plain words as text. Text that starts like JSON must be valid, so a typo is caught.

    A number with more digits than a float holds stays text.
    """
    try:
        read = read_json(text, field=field)
    except Invalid:
        if text.lstrip().startswith(("{", "[", '"')):
            raise
        return lines(text)
    return read.text if isinstance(read, ExactFloat) and _would_round(Decimal(read.text)) else read


def lines(text: str) -> str:
    """Normalizes line breaks, which browsers send as CRLF."""
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _would_round(number: Decimal) -> bool:
    return Decimal(repr(float(number))) != number


def _apply(stored: Json, changed: Iterable[Change]) -> Json:
    holder = [stored if stored is ABSENT else deepcopy(stored)]
    for change in changed:
        *parents, last = (0, *change.path)
        place: Json = holder
        for key in parents:
            place = place[key]
        place[last] = change.value
    return holder[0]


def _tree(changed: Iterable[Change]) -> Tree:
    holder: dict[str, Json] = {}
    for change in changed:
        if isinstance(change.value, dict | list):
            *parents, last = ("", *map(str, change.path))
            node = holder
            for key in parents:
                node = node.setdefault("in", {}).setdefault(key, {})
            node.setdefault("in", {})[last] = change.tree
    return within(holder, "")


def _starting(field: Field) -> Json:
    """Returns the value of a field that must have one, before any change."""
    return _empty(field) if field.original is ABSENT else field.original


def _empty(field: Field) -> Json:
    """Returns a new object with its defaults and the lists and objects that it must have, or a new list."""
    if field.kind != Kind.OBJECT:
        return [] if field.kind == Kind.LIST else ABSENT
    parts = {key: _starting(child) if child.required else child.original for key, child in field.children.items()}
    return {key: part for key, part in parts.items() if part is not ABSENT}


class _Reader:
    def __init__(self, sent: QueryDict, reader_zone: tzinfo) -> None:
        self._sent, self._zone = sent, reader_zone

    def changes(self, field: Field, path: str, named: Naming) -> Iterator[Change]:
        """Yields the changes inside this field, with paths that start from it."""
        name = named(field.name)
        offered = field.optional and f"{name}!optional" in self._sent
        if offered and f"{name}!null" in self._sent:
            if not field.is_null:
                yield Change((), None)
            return
        unticked = offered and field.is_null
        if field.kind == Kind.OBJECT:
            yield from self._object(field, path, named, wanted=unticked)
        elif field.kind == Kind.LIST:
            yield from self._list(field, path, named, wanted=unticked)
        elif field.kind != Kind.FIXED and name in self._sent:
            text = lines(str(self._sent[name]))
            if (unticked or text != lines(field.text)) and (leaf := self._leaf(field, text, path)) is not ABSENT:
                yield Change((), leaf)

    def _object(self, field: Field, path: str, named: Naming, *, wanted: bool) -> Iterator[Change]:
        inside = [
            change._replace(path=(key, *change.path))
            for key, child in field.children.items()
            for change in self.changes(child, dotted(path, key), named)
        ]
        if isinstance(field.original, dict):
            yield from inside
        elif inside or wanted:
            yield Change((), _apply(_empty(field), inside))

    def _list(self, field: Field, path: str, named: Naming, *, wanted: bool) -> Iterator[Change]:
        if f"{named(field.name)}!list" not in self._sent:
            return
        keys, items = self._sent.getlist(f"{named(field.name)}!item"), []
        for at, key in enumerate(keys):
            if child := field.children.get(key):
                items.append((child, list(self.changes(child, dotted(path, at), named))))
            elif child := field.blank:
                items.append((child, list(self.changes(child, dotted(path, at), _renaming(named, field.key, key)))))
        inside = [each._replace(path=(at, *each.path)) for at, (_, found) in enumerate(items) for each in found]
        same_items = keys == list(field.children)
        if same_items and isinstance(field.original, list):
            yield from inside
        elif inside or wanted or not same_items:
            values = [_apply(_starting(child), found) for child, found in items]
            for at in (at for at, item in enumerate(values) if item is ABSENT):
                raise Invalid("is empty. Fill it in, or remove it.", field=dotted(path, at))
            sources = [int(key) if key in field.children else None for key in keys]
            inner = {str(at): _tree(found) for at, (_, found) in enumerate(items)}
            yield Change((), values, {"from": sources, "in": inner})

    def _leaf(self, field: Field, text: str, path: str) -> Json:
        if field.kind == Kind.TEXT:
            return text.replace("\n", "\r\n") if "\r\n" in field.text else text
        if not text.strip():
            if field.original is ABSENT or field.name.endswith("!json"):
                return ABSENT
            raise Invalid("must not be empty.", field=path)
        match field.kind:
            case Kind.CHOICE:
                if text not in field.choices:
                    raise Invalid("is not one of the choices.", field=path)
                return field.choices[text]
            case Kind.DECIMAL:
                return format(parse_number(text, field=path), "f")
            case Kind.INTEGER:
                number = parse_number(text, field=path)
                if number != number.to_integral_value():
                    raise Invalid(f"must be a whole number, not {number}.", field=path)
                return int(number)
            case Kind.NUMBER:
                number = parse_number(text, field=path)
                read = read_json(format(number, "f"), field=path)
                if (isinstance(read, float) or isinstance(field.original, float)) and _would_round(number):
                    raise Invalid(f"would be rounded to {float(number)!r}.", field=path)
                return read
            case Kind.DATE:
                return text.strip()
            case Kind.MOMENT:
                return self._moment(text.strip(), field, path)
            case Kind.JSON | Kind.OBJECT | Kind.LIST | Kind.FIXED:
                return read_json(text, field=path) if field.needs_json else words_or_json(text.strip(), field=path)
            case _:
                assert_never(field.kind)

    def _moment(self, text: str, field: Field, path: str) -> str:
        """Parses a time. One without a zone is in the reader's, unless the time that it replaces had none either."""
        with suppress(ValueError):
            typed = datetime.fromisoformat(text)
            if typed.tzinfo or not datetime.fromisoformat(field.text).tzinfo:
                return typed.isoformat()
        return parse_moment(text, now=clock.now(), zone=self._zone, field=path).isoformat()


def _renaming(outer: Naming, placeholder: str, key: str) -> Naming:
    return lambda name: outer(name).replace(placeholder, key)
