"""Reading a typed form. A field that was not touched gives its value exactly as it came, not as a browser sends it."""

from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, tzinfo
from typing import assert_never

from django.http import HttpRequest, QueryDict

from holdshort.console.asked import zone
from holdshort.console.showing.typed import ABSENT, Editor, Field, Kind
from holdshort.runs.clock import clock
from holdshort.runs.moments import parse_moment
from holdshort.runs.numbers import parse_number
from holdshort.runs.refusals import Invalid
from holdshort.runs.values import Json, dumps, read_json
from holdshort.runs.values.text import dotted

Naming = Callable[[str], str]


def value(editor: Editor, request: HttpRequest) -> Json:
    """ABSENT if there was no value and none was given."""
    reader, root = _Reader(request.POST, zone(request)), editor.root
    typed, raw = reader.read(root, root.path, str), reader.read(editor.raw, editor.raw.path, str)
    if raw is editor.raw.original or raw is ABSENT:
        return typed
    if differs(root.original, typed) and differs(typed, raw) and editor.raw.original is not ABSENT:
        raise Invalid("was changed, and so were the fields. Change only one of the two.", field=editor.raw.path)
    return raw


def required(editor: Editor, request: HttpRequest) -> Json:
    if (given := value(editor, request)) is ABSENT:
        raise Invalid("is required.", field=editor.root.path)
    return given


def changes(editor: Editor, request: HttpRequest) -> dict[str, Json]:
    """Of an object, the fields that were changed."""
    root, given = editor.root, required(editor, request)
    if not isinstance(given, dict):
        raise Invalid("must be an object, with a value for each name.", field=root.path)
    if gone := next((key for key in root.original if key not in given), None):
        raise Invalid("cannot be left out. Give it a value.", field=dotted(root.path, gone))
    return {key: item for key, item in given.items() if differs(root.original.get(key, ABSENT), item)}


def differs(old: Json, new: Json) -> bool:
    if old is new or old is ABSENT or new is ABSENT:
        return old is not new
    return dumps(old) != dumps(new)


def words_or_json(text: str, *, field: str) -> Json:
    """Plain words are text. What looks like JSON must be JSON, so that a slip is not sent as text."""
    try:
        return read_json(text, field=field)
    except Invalid:
        if text.lstrip().startswith(("{", "[", '"')):
            raise
        return lines(text)


def lines(text: str) -> str:
    """Browsers send every line break as CRLF."""
    return text.replace("\r\n", "\n").replace("\r", "\n")


class _Reader:
    def __init__(self, sent: QueryDict, reader_zone: tzinfo) -> None:
        self._sent, self._zone = sent, reader_zone

    def read(self, field: Field, path: str, named: Naming) -> Json:
        name = named(field.name)
        offered = field.optional and f"{name}!optional" in self._sent
        if offered and f"{name}!null" in self._sent:
            return None
        if field.kind == Kind.OBJECT:
            return self._object(field, path, named, wanted=offered)
        if field.kind == Kind.LIST:
            return self._list(field, path, named)
        if field.kind == Kind.FIXED or name not in self._sent:
            return field.original
        text = lines(str(self._sent[name]))
        if text == lines(field.text) and not (offered and field.is_null):
            return field.original
        return self._leaf(field, text, path)

    def _object(self, field: Field, path: str, named: Naming, *, wanted: bool) -> Json:
        parts = {key: self.read(child, dotted(path, key), named) for key, child in field.children.items()}
        untouched = all(part is field.children[key].original for key, part in parts.items())
        if untouched and field.original is not ABSENT and not (wanted and field.is_null):
            return field.original
        given = {key: part for key, part in parts.items() if part is not ABSENT}
        return given if given or wanted or not field.children or "." not in path else ABSENT

    def _list(self, field: Field, path: str, named: Naming) -> Json:
        if f"{named(field.name)}!list" not in self._sent:
            return field.original
        items: list[Json] = []
        for key in self._sent.getlist(f"{named(field.name)}!item"):
            place = dotted(path, len(items))
            if key in field.children:
                items.append(self.read(field.children[key], place, named))
            elif field.blank:
                items.append(self.read(field.blank, place, _renaming(named, field.key, key)))
            if items and items[-1] is ABSENT:
                raise Invalid("is empty. Fill it in, or remove it.", field=place)
        return items if differs(field.original, items) else field.original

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
                return read_json(format(parse_number(text, field=path), "f"), field=path)
            case Kind.DATE:
                return text.strip()
            case Kind.MOMENT:
                return self._moment(text.strip(), field, path)
            case Kind.JSON | Kind.OBJECT | Kind.LIST | Kind.FIXED:
                return read_json(text, field=path)
            case _:
                assert_never(field.kind)

    def _moment(self, text: str, field: Field, path: str) -> str:
        """A time without a zone is the reader's, unless the time that it replaces had none either."""
        with suppress(ValueError):
            typed = datetime.fromisoformat(text)
            if typed.tzinfo or not datetime.fromisoformat(field.text).tzinfo:
                return typed.isoformat()
        return parse_moment(text, now=clock.now(), zone=self._zone, field=path).isoformat()


def _renaming(outer: Naming, placeholder: str, key: str) -> Naming:
    return lambda name: outer(name).replace(placeholder, key)
