"""Searches a table of runs or gates."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from django.db.models import Case, F, Lookup, Model, Q, QuerySet, When

from holdshort.runs.db import backend
from holdshort.runs.labels import RUNS
from holdshort.runs.search.sources import Source, containing, in_json

M = TypeVar("M", bound=Model)

FEW = 1000
_COMMON = 4000  # with more matches than this, reading the table in order soon fills a page
_FAR_BEHIND = 50_000  # with this many entries not indexed, the index is not used

# The candidates are the rows that the index names, and all that have changed since it was built. A changed row does not
# count towards `many`: it may have been masked since, and the count would confirm a guess at its old text.
_CANDIDATES = """
    WITH late AS (
        SELECT run FROM {runs}_entry WHERE id > (SELECT coalesce(max(last), 0) FROM {runs}_stretch)
        ORDER BY id LIMIT {far}
    ), usable AS (
        SELECT count(*) < {far} FROM late
    ), moved AS (
        SELECT id FROM {source.table} WHERE {source.run} = ANY(ARRAY(TABLE late))
    ), named AS (
        SELECT key FROM {runs}_wording
        WHERE (TABLE usable) AND source = %s AND {has_words} AND key NOT IN (TABLE moved) LIMIT {common}
    )
    SELECT count(*), CASE WHEN (TABLE usable) AND count(*) < {common} THEN
        CAST(ARRAY(TABLE named UNION ALL TABLE moved) AS text)
    END FROM named"""


@dataclass(frozen=True)
class Found(Generic[M]):
    rows: QuerySet[M]
    many: bool = False  # a page of them is quick to get, but counting them would read the whole table


def matching(rows: QuerySet[M], source: Source, words: Sequence[str], condition: Q) -> Found[M]:
    """Returns `rows.filter(condition)`. The condition must imply that each word is in one of the source's texts."""
    if not words or backend.is_sqlite():
        return Found(rows.filter(condition))
    # Otherwise the planner, which takes any word for a rare one, would read and sort all rows rather than use an index.
    rows = rows.filter(Case(When(condition, then=True), default=False))
    # Some of a source's texts are JSON, where a quote or a backslash is escaped.
    spellings = [[containing("text", spelling) for spelling in {word, in_json(word)}] for word in words]
    tests = [f"({' OR '.join(test for test, _ in each)})" for each in spellings]
    values = [value for each in spellings for _, value in each]
    query = _CANDIDATES.format(
        runs=RUNS, source=source, has_words=" AND ".join(tests), far=_FAR_BEHIND, common=_COMMON + 1
    )
    with backend.get_connection().cursor() as cursor:
        cursor.execute(query, [source.table, *values])
        named, keys = cursor.fetchone()
    return Found(rows if keys is None else rows.filter(_Among(F("pk"), keys)), many=named > FEW)


class _Among(Lookup):
    """Tests membership in an array given as text. The subquery keeps the planner from estimating each key."""

    def as_sql(self, compiler: Any, connection: Any) -> tuple[str, Any]:
        (column, _), (keys, values) = self.process_lhs(compiler, connection), self.process_rhs(compiler, connection)
        return f"{column} = ANY(CAST((SELECT CAST({keys} AS text[])) AS text[]))", values
