"""Searching a table of runs or gates."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from django.db.models import Model, Q, QuerySet, Value
from django.db.models.expressions import RawSQL
from django.db.models.functions import Upper

from holdshort.runs import database
from holdshort.runs.finding import indexing
from holdshort.runs.finding.sources import Source
from holdshort.runs.journal import last_entry
from holdshort.runs.models import JournalEntry, Wording

M = TypeVar("M", bound=Model)

FEW = 1000
_COMMON = 4000  # matches. With more, walking the table in order soon fills a page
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
    late = rows.filter(moved).order_by().values_list("pk", flat=True)
    indexed = Wording.objects.filter(*(Q(text__contains=Upper(Value(word))) for word in words), source=source.table)
    # What a row said before it was masked must not tip `many`, and so confirm a guess.
    current = indexed.exclude(key__in=source.model._default_manager.filter(moved).values("pk"))
    found = [*late, *current.values_list("key", flat=True)[: _COMMON + 1]]
    return Found(rows if len(found) > _COMMON else rows.filter(pk__in=_listed(found)), many=len(found) > FEW)


def _listed(keys: list[str]) -> RawSQL:
    """As one parameter: the ORM would take longer over a thousand than the database does."""
    return RawSQL("SELECT unnest(%s::text[])", [list(set(keys))])
