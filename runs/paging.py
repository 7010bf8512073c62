"""Lists a page at a time, by key: a late page costs what the first does, and new rows shift nothing."""

import base64
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from django.core.exceptions import ValidationError
from django.db.models import Model, Q, QuerySet

from holdshort.runs.refusals import Invalid

T = TypeVar("T")
M = TypeVar("M", bound=Model)

MAX_LIMIT = 500


@dataclass(frozen=True)
class Page(Generic[T]):
    items: list[T]
    next: str | None  # the cursor of the page that follows


def page(rows: QuerySet[M], order: Sequence[str], *, cursor: str | None = None, limit: int = 50) -> Page[M]:
    """`order` is as for `order_by`, and ends in a unique field."""
    _require_limit(limit)
    if cursor:
        fields = [rows.model._meta.get_field(name.lstrip("-")) for name in order]
        rows = rows.filter(_beyond(order, _read(cursor, fields)))
    return cut(list(rows.order_by(*order)[: limit + 1]), order, limit=limit)


def cut(found: list[M], order: Sequence[str], *, limit: int = 50) -> Page[M]:
    """A page from the start of rows that are in this order already. A row beyond it shows that there is a next."""
    if len(found) <= limit:
        return Page(found, None)
    return Page(found[:limit], _write([getattr(found[limit - 1], name.lstrip("-")) for name in order]))


def fetched(
    model: type[M], fetch: Callable[[int | None, int], list[M]], *, cursor: str | None = None, limit: int = 50
) -> Page[M]:
    """As `page` in the order `-id`. `fetch` gives so many rows from below an id, or from the newest."""
    _require_limit(limit)
    return cut(fetch(_read(cursor, [model._meta.pk])[0] if cursor else None, limit + 1), ("-id",), limit=limit)


def part(items: Sequence[T], *, cursor: str | None = None, limit: int = 50) -> Page[T]:
    """A page of what the fold gave, such as steps or memory."""
    _require_limit(limit)
    if cursor and not (cursor.isascii() and cursor.isdecimal() and len(cursor) < 10):
        raise _bad_cursor()
    end = int(cursor or 0) + limit
    return Page(list(items[end - limit : end]), str(end) if end < len(items) else None)


def _beyond(order: Sequence[str], keys: list[Any]) -> Q:
    name, side = order[0].lstrip("-"), "lt" if order[0].startswith("-") else "gt"
    strictly = Q(**{f"{name}__{side}": keys[0]})
    if len(order) == 1:
        return strictly
    # The outer bound is what lets an index serve the query.
    return Q(**{f"{name}__{side}e": keys[0]}) & (strictly | _beyond(order[1:], keys[1:]))


def _write(keys: list[Any]) -> str:
    return base64.urlsafe_b64encode(json.dumps(list(map(str, keys))).encode()).decode().rstrip("=")


def _read(cursor: str, fields: list[Any]) -> list[Any]:
    try:
        keys = json.loads(base64.urlsafe_b64decode(cursor[:2000] + "=="))
        if all(key.isprintable() for key in keys):
            return [field.to_python(key) for field, key in zip(fields, keys, strict=True)]
    except (AttributeError, RecursionError, TypeError, ValidationError, ValueError):
        pass
    raise _bad_cursor()


def _bad_cursor() -> Invalid:
    return Invalid("is not one that this list gave. Start again without it.", field="cursor")


def _require_limit(limit: int) -> None:
    if not 1 <= limit <= MAX_LIMIT:
        raise Invalid(f"must be from 1 to {MAX_LIMIT}.", field="limit")
