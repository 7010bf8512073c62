"""The whole trail from the database, in flat memory however long it is or its entries are."""

from collections.abc import Iterator, Sequence
from datetime import UTC

from django.db import connections

from holdshort.approvals.audit.models import KeptSeal
from holdshort.approvals.audit.records import Seal
from holdshort.runs import database, journal
from holdshort.runs.entries import Entry
from holdshort.runs.vocabulary import SYSTEM

_BATCH = 2000
_INLINE = 8192  # a longer payload is fetched on its own

_QUERY = (
    "SELECT run, seq, kind, step, actor, at, CASE WHEN length(payload) <= %s THEN payload END, hash, format, "
    "(SELECT masked FROM runs_run WHERE runs_run.id = run) "
    "FROM runs_entry WHERE (run, seq) > (%s, %s) AND run {} %s ORDER BY run, seq LIMIT %s"
)


def entries(journals: Sequence[str] | None = None) -> Iterator[tuple[Entry, bool]]:
    """Journal by journal, each entry with whether its run is masked.

    The system's journal comes last, so that it tells of any that was pruned meanwhile.
    """
    if journals is None:
        yield from _scan("<>", SYSTEM)
    for name in [SYSTEM] if journals is None else journals:
        yield from _scan("=", name)


def seals(through: int) -> Iterator[Seal]:
    for first in range(1, through + 1, 10):
        batch = KeptSeal.objects.filter(number__gte=first, number__lte=min(first + 9, through)).order_by("number")
        yield from (kept.seal for kept in batch)


def _scan(relation: str, name: str) -> Iterator[tuple[Entry, bool]]:
    place: tuple[str, int] = (name if relation == "=" else "", 0)
    naive = database.is_sqlite()
    while True:
        with connections["default"].cursor() as cursor:
            cursor.execute(_QUERY.format(relation), [_INLINE, *place, name, _BATCH])
            rows = cursor.fetchall()
        for *row, masked in rows:
            if row[6] is None:
                yield from ((entry, bool(masked)) for entry in journal.read(row[0], after=row[1] - 1, through=row[1]))
            else:
                row[5] = row[5].replace(tzinfo=UTC) if naive else row[5]
                yield Entry._make(row), bool(masked)
        if len(rows) < _BATCH:
            return
        place = rows[-1][:2]
