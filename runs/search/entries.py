"""Searches all journals, newest entry first."""

import re
from datetime import datetime
from typing import Any, Literal

from django.db.models import BooleanField, Q, QuerySet
from django.db.models.expressions import RawSQL

from holdshort.runs.db import backend
from holdshort.runs.models import JournalEntry, SearchSegment
from holdshort.runs.search import indexer
from holdshort.runs.search.sources import containing, in_json

# The newest 30 segments are searched first, then the newest 600, then the rest, until the page is full. So a search for
# a common word does not read all the segments that have it.
_RINGS = (30, 600)
_LAST_ID = 2**63 - 1


def with_phrases(text: Literal["everything", "people", "facts"], *phrases: str) -> Q:
    """Returns a filter for the segments whose payloads of this sort may have all these phrases, in any case."""
    words = [word for phrase in phrases for word in in_json(phrase).replace('"', " ").split(" ") if word]
    tests = (containing(text, word) for word in words)
    wanted = Q(*(RawSQL(test, [value], BooleanField()) for test, value in tests)) or Q(**{f"{text}__gt": ""})
    return wanted | Q(**{f"{text}__isnull": True})


def with_entry(*, actor: str = "", kind: str = "", verdict: str = "") -> Q:
    """Returns a filter for the segments that may have an entry with all of these. A verdict needs its kind."""
    mark = (f"<{actor}|" if actor else "|") + (f"{kind}|" if kind else "") + (f"{verdict}>" if verdict else "")
    return Q(marks__iregex=re.escape(mark)) | Q(marks__isnull=True) if actor or kind else Q()


def during(since: datetime | None, until: datetime | None) -> Q:
    return (Q(latest__gte=since) if since else Q()) & (Q(earliest__lt=until) if until else Q())


def newest(entries: QuerySet[JournalEntry], within: Q, *, limit: int, before: int | None = None) -> list[JournalEntry]:
    """Returns the newest of these entries with ids below `before`. All must be in the segments that match `within`."""
    if before is not None and before <= 1:
        return []
    entries = (entries if before is None else entries.filter(id__lt=before)).order_by("-id")
    if backend.is_sqlite() or not within:
        return list(entries[:limit])
    indexed = indexer.last_indexed()
    segments = SearchSegment.objects.filter(within, last__lte=indexed)
    segments = segments if before is None else segments.filter(first__lt=before)
    possible, possible_values = _sql(segments.values("first", "last"))
    inside, inside_values = _sql(
        entries.filter(id__gte=RawSQL("segment.first", ()), id__lte=RawSQL("segment.last", ()))[:limit]
    )
    unindexed = f"SELECT {indexed + 1:d} AS first, {_LAST_ID} AS last"
    parts = [f"part0 AS (SELECT found.* FROM ({unindexed}) segment, LATERAL ({inside}) found)"]
    room, values = f"{limit:d}", [*inside_values]
    edges = [min(indexed, before or indexed) - ring * indexer.ENTRIES for ring in _RINGS]
    for number, (top, bottom) in enumerate(zip([indexed, *edges], [*edges, 0], strict=True), start=1):
        if top <= 0:
            break
        ring = f"SELECT * FROM ({possible}) possible WHERE last <= {top:d} AND last > {bottom:d}"
        room += f" - (SELECT count(*) FROM part{number - 1})"
        # OFFSET keeps the planner from walking all segments in order, in the hope of an early match. WITH TIES lets it
        # stop after a whole segment, where an order by both keys would have it read them all.
        parts.append(
            f"part{number} AS (SELECT found.* FROM (SELECT * FROM ({ring} OFFSET 0) ring ORDER BY last DESC) segment, "
            f"LATERAL ({inside}) found ORDER BY segment.last DESC FETCH FIRST (greatest({room}, 0)) ROWS WITH TIES)"
        )
        values += possible_values + inside_values
    together = " UNION ALL ".join(f"TABLE part{number}" for number in range(len(parts)))
    return list(
        JournalEntry.objects.raw(f"WITH {', '.join(parts)} {together} ORDER BY id DESC LIMIT {limit:d}", values)
    )


def _sql(rows: QuerySet[Any, Any]) -> tuple[str, list[object]]:
    query, values = backend.sql_of(rows)
    return query, list(values)
