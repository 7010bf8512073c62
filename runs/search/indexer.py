"""Builds the index, a few segments at a time. Any number of servers may do so at once."""

import time
from collections.abc import Sequence
from typing import Any

from django.db.models import QuerySet

from holdshort.runs.db import backend
from holdshort.runs.enums import SYSTEM
from holdshort.runs.journal.store import last_entry
from holdshort.runs.labels import RUNS
from holdshort.runs.models import JournalEntry, SearchDocument, SearchSegment
from holdshort.runs.search.sources import FACTS_BEGIN, ROUTINE, WITH_FACTS, Source

ENTRIES = 200  # in a segment
_AT_ONCE = 25  # segments in a transaction
_LOCK = "search index"


def _words_of(text: str, where: str) -> str:
    """Returns the SQL for the distinct words of some payloads. Quotes separate words, so a JSON key is kept once."""
    return f"""
        CASE WHEN (SELECT coalesce(sum(octet_length(payload)), 0) FROM entry WHERE {where}) <= %(most_bytes)s THEN (
            SELECT CASE WHEN length(joined) <= %(most_kept)s THEN upper(joined) END FROM (
                SELECT coalesce(string_agg(word, ' '), '') AS joined FROM (
                    SELECT DISTINCT unnest(string_to_array(replace({text}, '"', ' '), ' ')) AS word
                    FROM entry WHERE {where}
                ) words
            ) whole
        ) END"""


_BY_PEOPLE = "actor <> %(system)s AND strpos(actor, ':') = 0 AND kind <> ALL(%(routine)s)"
_FACTS = "kind = ANY(%(with_facts)s) AND strpos(payload, %(facts_begin)s) > 0"
# This is the text from the first fact to the last end of a list of objects: all the facts, and seldom more.
_FACTS_PART = "substr(left(payload, -strpos(reverse(payload), ']}')), strpos(payload, %(facts_begin)s))"
_SEGMENT = f"""
    WITH entry AS (SELECT kind, actor, at, payload FROM {RUNS}_entry WHERE id BETWEEN %(first)s AND %(last)s)
    INSERT INTO {RUNS}_stretch (last, first, stale, earliest, latest, marks, everything, people, facts) VALUES (
        %(last)s, %(first)s, false, (SELECT min(at) FROM entry), (SELECT max(at) FROM entry),
        (
            SELECT coalesce(string_agg('<' || actor || '|' || kind || '|' || verdict || '>', ''), '') FROM (
                SELECT DISTINCT actor, kind, coalesce(
                    CASE WHEN kind = 'decided' THEN substring(payload FROM '"verdict":"([a-z]+)"') END, ''
                ) AS verdict FROM entry
            ) marks
        ),
        {_words_of("payload", "true")}, {_words_of("payload", _BY_PEOPLE)}, {_words_of(_FACTS_PART, _FACTS)}
    )"""
_CONSTANTS: dict[str, Any] = {
    "system": SYSTEM,
    "routine": list(map(str, ROUTINE)),
    "with_facts": list(map(str, WITH_FACTS)),
    "facts_begin": FACTS_BEGIN,
    "most_bytes": 4_000_000,  # the limit on the payloads that are split into words for one text
    "most_kept": 200_000,  # the limit on the characters of those words
}


class Indexer:
    """The job by which a server extends the index, on PostgreSQL."""

    def __init__(self, sources: Sequence[Source], *, rests: bool = True) -> None:
        self._sources, self._rests = sources, rests
        self._settled = 0  # no entry with this id or a lower one is still to be committed
        self._noted: tuple[int, int] | None = None  # a later id, and the transaction before which it was drawn

    def __call__(self) -> bool:
        began = time.monotonic()
        try:
            self._settle()
            with backend.atomic():
                backend.serialize(_LOCK)
                more = self._renew() | self._extend()
        except BaseException:
            self._settled, self._noted = 0, None  # the database may be restored to an earlier state
            raise
        if more and self._rests:  # catching up takes at most half of one of the database's cores
            time.sleep(time.monotonic() - began)
        return more

    def _settle(self) -> None:
        """Advances `_settled` to an id up to which all entries are committed.

        Entries commit out of the order of their ids, and one that the index had passed would never be found. A writer
        locks its journal's head before it draws an id, and so has a transaction number by then.
        """
        if self._noted is None and (end := last_entry()) >= max(self._settled + 1, last_indexed() + ENTRIES):
            self._noted = end, backend.scalar("SELECT txid_current()")
        if self._noted and backend.scalar("SELECT txid_snapshot_xmin(txid_current_snapshot())") > self._noted[1]:
            self._settled, self._noted = self._noted[0], None

    def _extend(self) -> bool:
        start = last_indexed()
        ahead = JournalEntry.objects.filter(id__gt=start, id__lte=self._settled).order_by("id")
        lasts = list(ahead.values_list("id", flat=True)[: ENTRIES * _AT_ONCE])[ENTRIES - 1 :: ENTRIES]
        for before, last in zip([start, *lasts], lasts, strict=False):
            _index_entries(before + 1, last)
        for source in self._sources if lasts else ():
            _index_rows(source, start + 1, lasts[-1])
        return len(lasts) == _AT_ONCE

    def _renew(self) -> bool:
        stale = list(SearchSegment.objects.filter(stale=True).values_list("first", "last")[:_AT_ONCE])
        for first, last in stale:
            SearchSegment.objects.filter(last=last).delete()
            _index_entries(first, last)
        return len(stale) == _AT_ONCE


def last_indexed() -> int:
    """Returns the id of the last entry that is indexed."""
    return backend.execute(f"SELECT max(last) FROM {RUNS}_stretch", []).fetchall()[0][0] or 0


def forget(ids: QuerySet[Any, Any], sources: Sequence[Source]) -> None:
    """Removes the words of the journals with these ids from the index. Call it in the transaction that deletes them."""
    backend.serialize(_LOCK)
    for source in sources:
        rows = source.model._default_manager.filter(**{f"{source.run}__in": ids})
        SearchDocument.objects.filter(source=source.table, key__in=rows.values("pk")).delete()
    entries, values = backend.sql_of(JournalEntry.objects.filter(run__in=ids).values("id"))
    with backend.get_connection().cursor() as cursor:
        cursor.execute(
            f"UPDATE {RUNS}_stretch SET stale = true, marks = NULL, everything = NULL, people = NULL, facts = NULL "
            f"WHERE last IN (SELECT (SELECT min(last) FROM {RUNS}_stretch WHERE last >= gone.id) "
            f"FROM ({entries}) gone)",
            values,
        )


def _index_entries(first: int, last: int) -> None:
    with backend.get_connection().cursor() as cursor:
        cursor.execute(_SEGMENT, _CONSTANTS | {"first": first, "last": last})


def _index_rows(source: Source, first: int, last: int) -> None:
    with backend.get_connection().cursor() as cursor:
        cursor.execute(
            f"INSERT INTO {RUNS}_wording (source, key, text) "
            f"SELECT %s, id, upper(concat_ws(' ', {', '.join(source.texts)})) FROM {source.table} "
            f"WHERE {source.run} = ANY(ARRAY(SELECT DISTINCT run FROM {RUNS}_entry WHERE id BETWEEN %s AND %s)) "
            f"ON CONFLICT (key, source) DO UPDATE SET text = excluded.text WHERE {RUNS}_wording.text <> excluded.text",
            [source.table, first, last],
        )
