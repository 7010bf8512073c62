"""Readings across the newest entries of all journals. Nothing indexes payloads, so each looks back a fixed way."""

from collections.abc import Iterator
from datetime import datetime
from decimal import Decimal
from typing import NamedTuple

from django.db.models import Exists, Max, OuterRef, QuerySet

from holdshort.runs import payloads as p
from holdshort.runs.models import JournalEntry, Run
from holdshort.runs.values import Json, dumps, loads, plain, printable

ENTRIES = 50_000


class Fact(NamedTuple):
    run: str
    id: str  # of the memory entry
    key: str
    value: Json  # plain
    at: datetime


def costs(since: datetime) -> Iterator[tuple[datetime, Decimal]]:
    """What steps gave to `hs.report`."""
    attempts = _newest().filter(kind__in=(p.Kind.STEP_COMPLETED, p.Kind.ATTEMPT_FAILED), at__gte=since)
    for at, payload in attempts.filter(payload__contains='"cost":').values_list("at", "payload").iterator(200):
        if cost := loads(payload).get("report", {}).get("cost"):
            yield at, Decimal(str(cost))


def facts(query: str, limit: int) -> list[Fact]:
    """Facts whose key or value has each word of `query`, newest first. Masked runs are left out."""
    words = printable(query, 500).split()[:10]
    found = _newest().filter(kind__in=(p.Kind.STEP_COMPLETED, p.Kind.STARTED, p.Kind.REWOUND))
    found = found.filter(~Exists(Run.objects.filter(id=OuterRef("run"), masked=True)))
    for word in ('[{"key":', *(dumps(word)[1:-1] for word in words)):
        found = found.filter(payload__icontains=word)
    matches = []
    for run, seq, at, payload in found.order_by("-id").values_list("run", "seq", "at", "payload")[: limit * 5]:
        said = loads(payload)
        for place, write in enumerate(said.get("writes") or said.get("memory") or ()):
            text = f"{write['key']} {dumps(value := plain(write['value']))}".casefold()
            if all(dumps(word)[1:-1].casefold() in text for word in words):
                matches.append(Fact(run, f"{seq}.{place}", write["key"], value, at))
    return matches[:limit]


def is_all_since(moment: datetime) -> bool:
    """Whether the newest entries reach back that far."""
    last_left_out = JournalEntry.objects.filter(id__lte=_end() - ENTRIES).order_by("-id").values_list("at").first()
    return last_left_out is None or last_left_out[0] < moment


def _newest() -> QuerySet[JournalEntry]:
    return JournalEntry.objects.filter(id__gt=_end() - ENTRIES)


def _end() -> int:
    return JournalEntry.objects.aggregate(last=Max("id"))["last"] or 0
