"""What is indexed, as both the indexer and the searches must understand it."""

from dataclasses import dataclass

from django.db.models import Exists, Model, OuterRef, Q

from holdshort.runs.models import Run
from holdshort.runs.payloads import Kind
from holdshort.runs.values import dumps, printable

ROUTINE = (Kind.STARTED, "signed_in", "signed_out")
"""What users do that is neither a decision nor a change."""

WITH_FACTS = (Kind.STEP_COMPLETED, Kind.STARTED, Kind.REWOUND)
FACTS_BEGIN = '[{"key":'


@dataclass(frozen=True)
class Source:
    """A table whose rows are searched. A row's texts may change only together with an entry of its run."""

    model: type[Model]
    run: str  # the column with its run's id
    texts: tuple[str, ...]

    @property
    def table(self) -> str:
        return self.model._meta.db_table


def words(query: str) -> list[str]:
    return printable(query, 500).split()[:10]


def in_json(text: str) -> str:
    """As a payload has it, within a string."""
    return dumps(text)[1:-1]


def unmasked(run: str) -> Q:
    """The rows whose run, named in this column, is not masked. A search must not confirm a guess at a masked value."""
    return Q(~Exists(Run.objects.filter(id=OuterRef(run), masked=True)))
