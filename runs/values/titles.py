"""Renders an action's `title` template from its plain arguments. No user code runs here."""

import re
import string
from collections.abc import Collection, Mapping
from decimal import Decimal, InvalidOperation

from holdshort.runs.values import Json, dumps, printable
from holdshort.runs.values.attachments import is_reference

_PATH = re.compile(r"[^.\[\]]+")
_MAX_PART = 120
_SHORT_FORMAT = re.compile(r",?(\.[0-9])?f?")  # a width could make a title of any length
# An argument must not break a title's line, nor reorder the words that an operator reads.
_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def unknown_fields(template: str, parameters: Collection[str]) -> list[str]:
    """Returns the placeholders that name no parameter. Raises ValueError for unbalanced braces."""
    names = (name for _, name, _, _ in string.Formatter().parse(template) if name is not None)
    return [name for name in names if next(iter(_PATH.findall(name)), "") not in parameters]


def render(template: str, arguments: Mapping[str, Json]) -> str:
    parts = []
    for literal, name, spec, _ in string.Formatter().parse(template):
        parts.append(literal)
        if name is not None:
            shown = printable(_show(lookup(arguments, name), spec or ""), _MAX_PART)
            parts.append(_CONTROLS.sub(" ", shown))
    return "".join(parts)


def literal(text: str) -> str:
    """Returns a template that renders as this text."""
    return text.replace("{", "{{").replace("}", "}}")


def from_outside(title: str, arguments: Collection[str]) -> str:
    """Returns the template for an outside agent's title. It is plain text unless each placeholder names an argument."""
    title = _CONTROLS.sub(" ", printable(title))
    try:
        specs = [spec or "" for _, _, spec, _ in string.Formatter().parse(title)]
        is_template = not unknown_fields(title, arguments) and all(map(_SHORT_FORMAT.fullmatch, specs))
    except ValueError:
        is_template = False
    return title if is_template else literal(title)


def default(name: str) -> str:
    """Returns the default title for a name: "Send email" for `send_email`."""
    words = name.replace("_", " ").strip()
    return literal(words[:1].upper() + words[1:])


def lookup(value: Json, path: str, default: Json = None) -> Json:
    """Returns the value at a path such as `order.items[0].price`."""
    for key in _PATH.findall(path):
        if isinstance(value, list) and key.isdecimal() and int(key) < len(value):
            value = value[int(key)]
        elif isinstance(value, Mapping) and key in value:
            value = value[key]
        else:
            return default
    return value


def _show(value: Json, spec: str) -> str:
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        return ", ".join(value)
    if is_reference(value):
        return value["name"]
    text = value if isinstance(value, str) else dumps(value)
    try:
        if spec and abs((number := Decimal(text)).adjusted()) < _MAX_PART:
            formatted = format(number, spec)
            # A format may pad and group, but an operator must never read a rounded number.
            if Decimal(formatted.replace(",", "")) == number:
                return formatted
    except (InvalidOperation, ValueError):
        pass
    return text
