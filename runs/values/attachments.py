"""The plain form of an attachment. Its id is a digest of its other fields, so an edit of those is noticed."""

import hashlib
import re
from collections.abc import Iterator
from typing import TypedDict, TypeGuard

from holdshort.runs.errors import Invalid
from holdshort.runs.values.tags import Json
from holdshort.runs.values.text import dotted, dumps

ID = re.compile(r"att_([0-9a-f]{12})[0-9a-f]{32}")
EDITED = "An attachment cannot be edited. Leave all its fields as they were."


class Reference(TypedDict):
    id: str
    name: str
    media_type: str
    size: int
    sha256: str


def reference(salt: str, name: str, media_type: str, size: int, sha256: str) -> Reference:
    """Returns the reference to a file. `salt` is 12 hex digits, which keep equal files of unrelated runs apart."""
    fields = dumps([salt, name, media_type, size, sha256]).encode(errors="backslashreplace")
    id = f"att_{salt}{hashlib.sha256(fields).hexdigest()[:32]}"
    return Reference(id=id, name=name, media_type=media_type, size=size, sha256=sha256)


def is_reference(value: Json) -> TypeGuard[Reference]:
    if not (isinstance(value, dict) and value.keys() == Reference.__required_keys__):
        return False
    id, *fields = (value[name] for name in Reference.__annotations__)
    found = ID.fullmatch(id) if isinstance(id, str) else None
    return bool(found and list(map(type, fields)) == [str, str, int, str] and reference(found[1], *fields) == value)


def require_unedited(value: Json, field: str) -> None:
    """Raises `Invalid` if a part of a plain value has an attachment's id, but not its other fields."""
    if isinstance(value, dict) and "sha256" in value and ID.fullmatch(str(value.get("id"))) and not is_reference(value):
        raise Invalid(EDITED, field=field)
    for key, part in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        if isinstance(part, dict | list):
            require_unedited(part, dotted(field, key))


def ids_in(text: str) -> Iterator[str]:
    return (found[0] for found in ID.finditer(text))


def held_in(value: Json) -> set[str]:
    """Returns the ids of the attachments that are parts of a value. A text that only names an id holds none."""
    found, parts = set[str](), [value]
    while parts:
        if isinstance(part := parts.pop(), dict):
            if "sha256" in part and isinstance(id := part.get("id"), str) and ID.fullmatch(id):
                found.add(id)
            parts += part.values()
        elif isinstance(part, list | tuple):
            parts += part
    return found
