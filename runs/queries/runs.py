"""Finds runs, and reads their input and outcome without folding their journals."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from django.db.models import OuterRef, Q, QuerySet, Subquery
from django.db.models.lookups import IsNull

from holdshort.runs.db.backend import ByteLength, JsonPart, chunks
from holdshort.runs.enums import Status
from holdshort.runs.labels import RUNS
from holdshort.runs.models import JournalEntry, Run
from holdshort.runs.search import rows
from holdshort.runs.search.sources import Source, in_json, words
from holdshort.runs.state import payloads
from holdshort.runs.state.entries import Entry
from holdshort.runs.values import Json, plain, printable

NEWEST_FIRST = ("-created_at", "-id")
_COLUMNS = ("id", "workflow", "summary", "error")
# A run's row has only the start and end of a long input or error, so the journal is searched too.
_PAYLOADS = (
    f"(SELECT string_agg(payload, ' ') FROM {RUNS}_entry WHERE run = {RUNS}_run.id AND NOT {RUNS}_run.masked "
    f"AND (kind = 'started' OR kind = 'failed' AND {RUNS}_run.error <> ''))"
)
SEARCHED = Source(Run, run="id", texts=(*_COLUMNS, _PAYLOADS))


@dataclass
class RunIO:
    """A run's input and outcome, as plain values."""

    input: Json = None
    output: Json = None
    error: payloads.Error | None = None


def matching(
    runs: QuerySet[Run], *, status: Status | None = None, workflow: str = "", parent: str = "", query: str = ""
) -> QuerySet[Run]:
    exact = {"status": status, "workflow": workflow, "parent": parent}
    runs = runs.filter(**{name: printable(value) for name, value in exact.items() if value})
    return search(runs, query).rows


def search(runs: QuerySet[Run], query: str) -> rows.Found[Run]:
    """Returns the runs that have each word of `query` in their id, workflow, input or error."""
    wanted = words(query)
    return rows.matching(runs, SEARCHED, wanted, Q(*map(_has_word, wanted)))


def _has_word(word: str) -> Q:
    own = JournalEntry.objects.filter(run=OuterRef("id"))
    failures = JournalEntry.objects.filter(run=OuterRef("run"), kind=payloads.Kind.FAILED)
    last_failure = own.filter(seq=Subquery(failures.order_by("-seq").values("seq")[:1]))

    def contains(entries: QuerySet[JournalEntry], *path: str) -> Q:
        entries = entries.filter(payload__icontains=in_json(word))  # so that few payloads are parsed
        entries = entries.alias(part=JsonPart("payload", *path)).filter(part__icontains=in_json(word))
        # Not `Exists`, which PostgreSQL may answer for all runs at once, by reading the whole journal.
        return Q(IsNull(Subquery(entries.values("seq")), False))

    in_journal = contains(own.filter(seq=1), "input") | (
        Q(error__contains="…") & contains(last_failure, "error", "message")
    )
    return Q(*((f"{name}__icontains", word) for name in _COLUMNS), _connector=Q.OR) | (Q(masked=False) & in_journal)


def ends(runs: Sequence[Run]) -> dict[str, RunIO]:
    """Returns the input and outcome of each run, by its id."""
    found = {run.id: RunIO() for run in runs}
    for entries in _end_entries(runs):
        for row in entries.values_list(*Entry._fields):
            entry = Entry._make(row)
            match entry.body():
                case payloads.Started(input=input):
                    found[entry.run].input = plain(input)
                case payloads.Completed(output=output):
                    found[entry.run].output = plain(output)
                case payloads.Failed(error=error):
                    found[entry.run].error = error
                case _:
                    pass
    return found


def sizes_of_ends(runs: Sequence[Run]) -> list[int]:
    """Returns how many bytes `ends` would read for each run."""
    sizes = Counter[str]()
    for entries in _end_entries(runs):
        for run, size in entries.values_list("run", ByteLength("payload")):
            sizes[run] += size
    return [sizes[run.id] for run in runs]


def _end_entries(runs: Sequence[Run]) -> Iterator[QuerySet[JournalEntry]]:
    for chunk in chunks(runs, 200):
        places = (Q(run=run.id, seq__in=(1, run.life.end_seq or 1)) for run in chunk)
        yield JournalEntry.objects.filter(Q(*places, _connector=Q.OR))
