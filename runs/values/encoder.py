"""Encodes a Python value into the exact form that the journal stores."""

import inspect
import re
from collections.abc import Iterable, Iterator
from enum import Enum, Flag
from math import isfinite
from typing import Any

from holdshort.runs.conf import tuning
from holdshort.runs.values.classes import name_class, name_model
from holdshort.runs.values.errors import Unstorable, a_or_an
from holdshort.runs.values.json_input import TOO_BIG_REMEDY, ExactFloat
from holdshort.runs.values.records import field_names, field_values, other_attributes, record_tag
from holdshort.runs.values.scalars import encode_scalar, scalar_tag
from holdshort.runs.values.tags import MAPPINGS, MAX_INT_BITS, SEQUENCES, SETS, TAG, Json
from holdshort.runs.values.text import dumps, printable, quote

_CONTAINER_TAGS = {cls: tag for tag, cls in (SEQUENCES | MAPPINGS).items()}
_SIZED = frozenset({list, *_CONTAINER_TAGS})
# JSON would read two such neighbours back as one character.
_BETWEEN_SURROGATES = re.compile("(?<=[\ud800-\udbff])(?=[\udc00-\udfff])")
# The encoder's count is at most a value's true size, and at least that size divided by this.
_UNDERCOUNT = 32
_WORTH_REMEMBERING = 1024


def encode(value: object, *, path: str = "value") -> Json:
    """Returns the encoded form of `value`. Raises `Unstorable`, which names the faulty part starting from `path`."""
    encoder = _Encoder()
    try:
        encoded = encoder.encode(value, 0)
    except Unstorable as error:
        raise encoder.locate(error, path) from None
    except RecursionError:
        raise Unstorable("a value nested deeper than Python can follow", path, "Flatten it.") from None
    if encoder.size * _UNDERCOUNT > encoder.max_size and len(dumps(encoded).encode()) > encoder.max_size:
        raise _TooBig.at(path)
    return encoded


class _TooBig(Unstorable):
    """A limit was exceeded. No single part is at fault, so the error names the whole value."""

    @classmethod
    def at(cls, path: str = "") -> Unstorable:
        return cls(f"a value of more than {tuning().max_value_bytes:,} bytes", path, TOO_BIG_REMEDY)


class _Encoder:
    __slots__ = ("classes", "done", "max_depth", "max_size", "size", "trail")

    def __init__(self) -> None:
        limits = tuning()
        self.max_size = limits.max_value_bytes
        self.max_depth = limits.max_value_depth
        self.size = 0
        # A large container met again is counted but not walked, so a list doubled fifty times fails at once.
        # Holding the container keeps its id from being reused.
        self.done: dict[tuple[int, int], tuple[Json, int, object]] = {}
        self.classes: dict[str, type] = {}
        # The path is built only for an error, from the (container, key) pairs collected as it propagates.
        self.trail: list[tuple[object, object]] = []

    def encode(self, value: Any, depth: int) -> Json:
        cls = type(value)
        if cls is str:
            self.size += len(value) + 2
            if self.size > self.max_size:
                raise _TooBig.at()
            return value if value.isascii() or _survives(value) else _split(value)
        if cls is int and (bits := value.bit_length()) <= MAX_INT_BITS:
            self.size += 1 + (bits - 1) * 3 // 10
            return value
        if value is None or cls is bool or (cls is float and isfinite(value)):
            self.size += len(repr(value))
            return value
        if cls is ExactFloat:
            return self.encode(float(value), depth)
        if cls is not dict and cls is not list and (tag := scalar_tag(cls)):
            return self._scalar(tag, value)

        place = (id(value), depth)
        if place in self.done:
            encoded, size, _ = self.done[place]
            self.size += size
        else:
            if depth >= self.max_depth:
                remedy = "Flatten it, or raise HOLDSHORT_MAX_VALUE_DEPTH."
                raise _TooBig(f"a value nested more than {self.max_depth} levels deep", "", remedy)
            before = self.size
            self.size += 2
            if cls in _SIZED and value:
                self.size += len(value) - 1  # The commas.
                if self.size + len(value) > self.max_size:
                    raise _TooBig.at()
            if cls is list:
                encoded = self._items(value, depth + 1)
            elif cls is dict and _has_plain_keys(value):
                encoded = self._fields(value, value, depth + 1)
            else:
                encoded = self._tagged(value, depth + 1)
            if self.size - before > _WORTH_REMEMBERING:
                self.done[place] = (encoded, self.size - before, value)
        if self.size > self.max_size:
            raise _TooBig.at()
        return encoded

    def locate(self, error: Unstorable, root: str) -> Unstorable:
        path = root
        above: set[int] = set()
        for container, key in reversed(self.trail):
            if id(container) in above:
                return Unstorable("a value that contains itself", path, "Remove the circular reference.")
            above.add(id(container))
            is_name = type(key) is str and key.isidentifier()
            path += f".{printable(str(key), 60)}" if is_name else f"[{quote(key)}]"
        return Unstorable(error.what, root if isinstance(error, _TooBig) else path, error.remedy)

    def _scalar(self, tag: str, value: Any) -> Json:
        if tag == "bytes" and len(value) > self.max_size:
            raise _TooBig.at()
        try:
            node = encode_scalar(tag, value)
        except ValueError:
            raise Unstorable(f"{a_or_an(type(value))} with too many digits", remedy="Round it.") from None
        self.size += len(node["v"]) + 14
        if self.size > self.max_size:
            raise _TooBig.at()
        return node

    def _items(self, container: Any, depth: int) -> list[Json]:
        items: list[Json] = []
        try:
            for item in container:
                items.append(self.encode(item, depth))
        except Unstorable:
            self.trail.append((container, len(items)))
            raise
        return items

    def _fields(self, container: object, fields: dict[str, Any], depth: int) -> dict[str, Json]:
        encoded = {}
        for name, item in fields.items():
            self.size += len(name) + 3
            try:
                encoded[name] = self.encode(item, depth)
            except Unstorable:
                self.trail.append((container, name))
                raise
        return encoded

    def _pairs(self, mapping: dict[Any, Any], depth: int) -> Iterator[Json]:
        for key, item in mapping.items():
            try:
                yield [self.encode(key, depth), self.encode(item, depth)]
            except Unstorable:
                self.trail.append((mapping, key))
                raise

    def _tagged(self, value: Any, depth: int) -> Json:
        cls = type(value)
        self.size += 12
        tag = _CONTAINER_TAGS.get(cls)
        if tag in MAPPINGS:
            return {TAG: tag, "v": list(self._pairs(value, depth))}
        if tag in SEQUENCES:
            items = self._items(value, depth)
            node: dict[str, Json] = {TAG: tag, "v": in_stable_order(items) if tag in SETS else items}
            if tag == "deque" and value.maxlen is not None:
                node["maxlen"] = value.maxlen
            return node
        if issubclass(cls, Enum):
            if not issubclass(cls, Flag) and cls.__members__.get(value._name_) is not value:
                raise Unstorable(f"{a_or_an(cls)} that is not one of its members", remedy="Use its .value.")
            return {TAG: "enum", **self._named(cls, "enum"), "v": self.encode(value._value_, depth)}
        if tag := record_tag(cls):
            return self._record(tag, value, depth)
        raise Unstorable(a_or_an(cls), remedy=_remedy(value))

    def _record(self, tag: str, record: Any, depth: int) -> Json:
        cls = type(record)
        fields = field_values(tag, record)
        node = {TAG: tag, **self._named(cls, tag), "v": self._fields(record, fields, depth)}
        if absent := [name for name in field_names(tag, cls) if name not in fields]:
            node["absent"] = absent
        if attributes := other_attributes(tag, record, fields):
            node["attrs"] = self._fields(record, attributes, depth)
        if tag == "model":
            extra = record.__pydantic_extra__ or {}
            if not all(type(name) is str for name in extra):
                raise Unstorable(f"{a_or_an(cls)} with an extra field whose name is not text")
            if extra:
                node["extra"] = self._fields(record, extra, depth)
            if private := getattr(record, "__pydantic_private__", None):
                node["private"] = self._fields(record, private, depth)
            if unset := [name for name in (*fields, *extra) if name not in record.__pydantic_fields_set__]:
                node["unset"] = unset
            if cls.__pydantic_root_model__:
                node["root"] = True
        return node

    def _named(self, cls: type, tag: str) -> dict[str, Json]:
        named = name_model(cls) if tag == "model" else {"type": name_class(cls)}
        if "args" not in named and self.classes.setdefault(named["type"], cls) is not cls:
            remedy = "Define each class at the top of its module."
            raise Unstorable(f"a second class named {cls.__name__}", remedy=remedy)
        self.size += len(named["type"])
        return named


def in_stable_order(items: Iterable[Json]) -> list[Json]:
    """Sorts a set's encoded items into an order that does not depend on this process's hash seed."""
    return sorted(items, key=lambda item: (0, item) if isinstance(item, int | float) else (1, dumps(item)))


def encode_mapping(pairs: list[list[Json]]) -> Json:
    """Returns the encoded dict of these already encoded keys and values."""
    if all(isinstance(key, str) and key != TAG for key, _ in pairs):
        return dict(pairs)
    return {TAG: "dict", "v": pairs}


def _has_plain_keys(mapping: dict[Any, Any]) -> bool:
    for key in mapping:
        if type(key) is not str or not (key.isascii() or _survives(key)):
            return False
    return TAG not in mapping


def _survives(text: str) -> bool:
    try:
        text.encode()
    except UnicodeEncodeError:
        return not _BETWEEN_SURROGATES.search(text)
    return True


def _split(text: str) -> Json:
    return {TAG: "text", "v": _BETWEEN_SURROGATES.split(text)}


def _remedy(value: object) -> str:
    if inspect.iscoroutine(value):
        return "Await it, and return its result."
    if inspect.isgenerator(value) or type(value) in (map, filter, zip, range):
        return "Collect it with list()."
    if hasattr(type(value), "get_secret_value"):
        return "The journal keeps everything for good, so read the secret inside the step that needs it."
    if issubclass(type(value), str) and type(value).__str__ is not str.__str__:  # str() leaves a SafeString as it is
        return 'Convert it with "".join(text).'
    for base in (dict, list, tuple, set, frozenset, str, bytes, int, float):
        if issubclass(type(value), base):
            return f"Convert it with {base.__name__}()."
    return "Return plain data."
