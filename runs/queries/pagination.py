"""Keyset pagination: a late page costs no more than the first, and new rows do not shift the pages."""

import base64
import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Generic, Self, TypeVar, cast

from django.core.exceptions import ValidationError
from django.db.models import Model, Q, QuerySet

from holdshort.runs.db.backend import ByteLength
from holdshort.runs.errors import Invalid

T = TypeVar("T")
M = TypeVar("M", bound=Model)

MAX_LIMIT = 500
MAX_BYTES = 4 * 2**20  # the limit for a page's items, unless the first alone is larger


@dataclass(frozen=True)
class Page(Generic[T]):
    items: list[T]
    next: str | None  # the cursor of the page that follows
    cursor_after: Callable[[int], str] | None = field(default=None, compare=False)  # takes a count of items

    def within_budget(self, sizes: Iterable[int]) -> Self:
        """Returns the page, cut before the item that would take it past `MAX_BYTES`. Later sizes are not read."""
        total = 0
        for count, size in enumerate(sizes):
            total += size
            if total > MAX_BYTES and count and self.cursor_after:
                return replace(self, items=self.items[:count], next=self.cursor_after(count))
        return self


def page(rows: QuerySet[M], order: Sequence[str], *, cursor: str | None = None, limit: int = 50) -> Page[M]:
    """Returns the page after `cursor`. `order` is as for `order_by`, and must end in a unique field."""
    _require_limit(limit)
    if cursor:
        fields = [rows.model._meta.get_field(name.lstrip("-")) for name in order]
        rows = rows.filter(_beyond(order, _read(cursor, fields)))
    return cut(list(rows.order_by(*order)[: limit + 1]), order, limit=limit)


def cut(found: list[M], order: Sequence[str], *, limit: int = 50) -> Page[M]:
    """Returns the first page of rows that are already in this order. An extra row means that there is a next page."""

    def cursor_after(count: int) -> str:
        return _write([getattr(found[count - 1], name.lstrip("-")) for name in order])

    return Page(found[:limit], cursor_after(limit) if len(found) > limit else None, cursor_after)


def measured(rows: QuerySet[M], *large: str) -> QuerySet[M]:
    """Returns the rows with the size of these columns in place of their content. `loaded` completes a page of them."""
    first, *others = map(ByteLength, large)
    return cast(QuerySet[M], rows.prefetch_related(None).defer(*large).annotate(large_bytes=sum(others, first)))


def loaded(page: Page[M], rows: QuerySet[M]) -> Page[M]:
    """Cuts a page of `measured` rows to `MAX_BYTES`, and reads the remaining ones in full from `rows`."""
    page = page.within_budget(vars(row)["large_bytes"] for row in page.items)
    whole = {row.pk: row for row in rows.filter(pk__in=[row.pk for row in page.items])}
    if len(whole) < len(page.items):  # some were just deleted, so `cursor_after` would count wrongly
        page = replace(page, cursor_after=None)
    return replace(page, items=[whole[row.pk] for row in page.items if row.pk in whole])


def fetched(
    model: type[M], fetch: Callable[[int | None, int], list[M]], *, cursor: str | None = None, limit: int = 50
) -> Page[M]:
    """Returns a page in the order `-id`. `fetch(before, count)` returns rows below an id, or from the newest."""
    _require_limit(limit)
    return cut(fetch(_read(cursor, [model._meta.pk])[0] if cursor else None, limit + 1), ("-id",), limit=limit)


def part(items: Sequence[T], *, cursor: str | None = None, limit: int = 50) -> Page[T]:
    """Returns a page of a sequence in memory, such as a history's steps."""
    start, end = span(cursor, limit)
    return Page(list(items[start:end]), str(end) if end < len(items) else None, lambda count: str(start + count))


def span(cursor: str | None, limit: int) -> tuple[int, int]:
    """Returns the start and the end of the slice that `part` takes."""
    _require_limit(limit)
    if cursor and not (cursor.isascii() and cursor.isdecimal() and len(cursor) < 10):
        raise _bad_cursor()
    return int(cursor or 0), int(cursor or 0) + limit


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
