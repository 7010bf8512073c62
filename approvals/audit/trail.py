"""Streams the whole audit trail from the database, in bounded memory."""

from array import array
from collections.abc import Iterator, Sequence

from django.db.models import QuerySet

from holdshort.approvals.access.masker import Masker
from holdshort.approvals.audit.models import KeptSeal
from holdshort.approvals.audit.records import Seal
from holdshort.runs.db import backend
from holdshort.runs.enums import SYSTEM
from holdshort.runs.journal import sql as journal_sql
from holdshort.runs.journal import store as journal
from holdshort.runs.labels import RUNS
from holdshort.runs.models import JournalEntry, Run
from holdshort.runs.state.entries import Entry

_BATCH = 2000
_INLINE = 8192  # a longer payload is fetched on its own

_SELECT = (
    "SELECT run, seq, kind, step, actor, at, CASE WHEN length(payload) <= %s THEN payload END, hash, format "
    f"FROM {RUNS}_entry"
)
_QUERY = _SELECT + " WHERE (run, seq) > (%s, %s) AND run {} %s ORDER BY run, seq LIMIT %s"


def entries(journals: Sequence[str] | None = None) -> Iterator[tuple[Entry, bool]]:
    """Yields the entries journal by journal, each with whether its run is masked.

    The system journal comes last, so that it records any run that was pruned during the scan.
    """
    if journals is None:
        yield from _scan("<>", SYSTEM)
    for name in [SYSTEM] if journals is None else journals:
        yield from _scan("=", name)


def by_time(found: QuerySet[JournalEntry]) -> Iterator[tuple[Entry, bool]]:
    """Yields the entries that match now, oldest first, each with whether its run is masked.

    No index has this order, so their ids are sorted once and kept, at 8 bytes each.
    """
    ids = array("q", found.order_by("at", "id").values_list("id", flat=True).iterator())
    batches = (backend.among(chunk, "bigint") for chunk in backend.chunks(ids, _BATCH))
    queries = ((f"{_SELECT} WHERE id {among} ORDER BY at, id", [_INLINE, batch]) for among, batch in batches)
    return (each for query in queries for each in _completed(journal_sql.read_entries(*query)))


def seals(through: int) -> Iterator[Seal]:
    for first in range(1, through + 1, 10):
        batch = KeptSeal.objects.filter(number__gte=first, number__lte=min(first + 9, through)).order_by("number")
        yield from (kept.seal for kept in batch)


def _scan(relation: str, name: str) -> Iterator[tuple[Entry, bool]]:
    place: tuple[str, int] = (name if relation == "=" else "", 0)
    while True:
        batch = journal_sql.read_entries(_QUERY.format(relation), [_INLINE, *place, name, _BATCH])
        yield from _completed(batch)
        if len(batch) < _BATCH:
            return
        place = batch[-1][:2]


def _completed(batch: Sequence[Entry]) -> Iterator[tuple[Entry, bool]]:
    """Yields each entry with its whole payload, and whether its run is masked."""
    # Checked after the entries were read, in case a run became sensitive in between.
    journals = {entry.run for entry in batch}
    masked = set(Run.objects.filter(id__in=journals, masked=True).values_list("id", flat=True))
    masked |= Masker(None).hidden_scopes(journals)
    for entry in batch:
        whole = [entry] if entry.payload else journal.read(entry.run, after=entry.seq - 1, through=entry.seq)
        for each in whole:
            yield each, entry.run in masked
