"""Finding runs, and reading what they began and ended with, without folding their journals."""

from collections.abc import Sequence
from dataclasses import dataclass

from django.db.models import Q, QuerySet

from holdshort.runs import payloads as p
from holdshort.runs.entries import Entry
from holdshort.runs.finding import rows
from holdshort.runs.finding.sources import Source, words
from holdshort.runs.models import JournalEntry, Run
from holdshort.runs.values import Json, plain, printable
from holdshort.runs.vocabulary import Status

NEWEST_FIRST = ("-created_at", "-id")
SEARCHED = Source(Run, run="id", texts=("id", "workflow", "summary", "error"))
_CHUNK = 200


@dataclass
class Ends:
    """Plain values."""

    input: Json = None
    output: Json = None
    error: p.Error | None = None


def matching(
    runs: QuerySet[Run], *, status: Status | None = None, workflow: str = "", parent: str = "", query: str = ""
) -> QuerySet[Run]:
    exact = {"status": status, "workflow": workflow, "parent": parent}
    runs = runs.filter(**{name: printable(value) for name, value in exact.items() if value})
    return search(runs, query).rows


def search(runs: QuerySet[Run], query: str) -> rows.Found[Run]:
    """Each word of `query` must occur in the run's id, workflow, input or error."""
    wanted = words(query)
    each = (Q(*((f"{name}__icontains", word) for name in SEARCHED.texts), _connector=Q.OR) for word in wanted)
    return rows.matching(runs, SEARCHED, wanted, Q(*each))


def ends(runs: Sequence[Run]) -> dict[str, Ends]:
    """By run id."""
    found = {run.id: Ends() for run in runs}
    for first in range(0, len(runs), _CHUNK):
        places = (Q(run=run.id, seq__in=(1, run.life.end_seq or 1)) for run in runs[first : first + _CHUNK])
        for row in JournalEntry.objects.filter(Q(*places, _connector=Q.OR)).values_list(*Entry._fields):
            entry = Entry._make(row)
            match entry.body():
                case p.Started(input=input):
                    found[entry.run].input = plain(input)
                case p.Completed(output=output):
                    found[entry.run].output = plain(output)
                case p.Failed(error=error):
                    found[entry.run].error = error
                case _:
                    pass
    return found
