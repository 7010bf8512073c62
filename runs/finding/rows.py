"""Searching a table of runs or gates."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from django.db.models import Max, Model, Q, QuerySet, Value
from django.db.models.expressions import RawSQL
from django.db.models.functions import Upper

from holdshort.runs import database
from holdshort.runs.finding import indexing
from holdshort.runs.finding.sources import Source
from holdshort.runs.journal import last_entry
from holdshort.runs.models import JournalEntry, Wording

M = TypeVar("M", bound=Model)

FEW = 1000
_FAR_BEHIND = 50_000  # entries


@dataclass(frozen=True)
class Found(Generic[M]):
    rows: QuerySet[M]
    many: bool = False  # a page of them is quick to get, but counting them would read the whole table


def matching(rows: QuerySet[M], source: Source, words: Sequence[str], condition: Q) -> Found[M]:
    """`rows.filter(condition)`, for a condition that holds only where each word is in one of the source's texts."""
    rows = rows.filter(condition)
    if not words or database.is_sqlite():
        return Found(rows)
    reach = indexing.reach()  # first: what is indexed meanwhile is then found twice, and never missed
    if last_entry() - reach > _FAR_BEHIND:
        return Found(rows)
    runs = list(JournalEntry.objects.filter(id__gt=reach).values_list("run", flat=True))
    moved = Q(**{f"{source.run}__in": _listed(runs)})
    late = dict(rows.filter(moved).order_by().values_list("pk", source.at))
    indexed = Wording.objects.filter(*(Q(text__contains=Upper(Value(word))) for word in words), source=source.table)
    found = late | dict(indexed.values_list("key", "at")[: FEW + 1])
    if len(found) > FEW and runs:  # what a row said before it was masked must not tip `many`, and so confirm a guess
        current = indexed.exclude(key__in=source.model._default_manager.filter(moved).values("pk"))
        found = late | dict(current.values_list("key", "at")[: FEW + 1])
    if len(found) <= FEW:
        return Found(rows.filter(pk__in=_listed(list(found))))
    newest = max(filter(None, (indexed.aggregate(newest=Max("at"))["newest"], *found.values())))
    return Found(rows.filter(**{f"{source.at}__lte": newest}), many=True)


def _listed(keys: list[str]) -> RawSQL:
    """As one parameter: the ORM would take longer over a thousand than the database does."""
    return RawSQL("SELECT unnest(%s::text[])", [list(set(keys))])
