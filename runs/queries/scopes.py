"""Reads shared memory: the versions of entries, with their values from the scopes' journals."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from django.db.models import Exists, OuterRef, Q, QuerySet

from holdshort.runs.db import backend
from holdshort.runs.db.backend import ByteLength
from holdshort.runs.enums import OF_TEAM
from holdshort.runs.errors import NotFound
from holdshort.runs.labels import RUNS
from holdshort.runs.models import JournalEntry, MemoryVersion, Scope
from holdshort.runs.state.shared_memory import Version
from holdshort.runs.values import Json, loads, printable

# With a join for the payload, PostgreSQL takes the scope's journal to be as short as a run's, and reads all of it.
_VERSIONS = (
    f"SELECT v.id, v.key, v.version, (SELECT payload FROM {RUNS}_entry e WHERE e.run = s.journal AND e.seq = v.seq) "
    f"FROM {RUNS}_memoryversion v JOIN {RUNS}_scope s ON s.name = v.scope_id WHERE "
)


def among(*visible: Q) -> QuerySet[Scope]:
    """Returns the scopes that have a version which passes these filters."""
    versions = MemoryVersion.objects.filter(*visible, scope=OuterRef("name"))
    return Scope.objects.filter(Exists(versions)) if any(visible) else Scope.objects.all()


def get(name: str, *visible: Q) -> Scope:
    if found := among(*visible).filter(name=printable(name)).first():
        return found
    raise NotFound(f"There is no scope {printable(name, 200)!r}.")


def version(scope: str, key: str, number: int | None, *visible: Q) -> MemoryVersion:
    """Returns one version of an entry. By default that is the current one, or the newest if all are retracted."""
    versions = get(scope, *visible).versions.filter(*visible, key=printable(key)).order_by("-version")
    wanted = versions.filter(current=True) if number is None else versions.filter(version=number)
    if found := wanted.first() or (number is None and versions.first()):
        return found
    what = "no entry" if number is None else f"no version {number} of"
    raise NotFound(f"The scope {scope!r} has {what} {printable(key, 200)!r}.")


def current(scope: str, key: str) -> Version | None:
    """Returns the version that a step gets for this key. Steps call this often, so it bypasses the ORM."""
    return next(iter(_versions("v.scope_id = %s AND v.key = %s AND v.current", [scope, key])), None)


def by_id(ids: Sequence[int]) -> list[Version]:
    """Returns these versions in this order, without any whose scope was pruned."""
    found: dict[int, Version] = {}
    for chunk in backend.chunks(ids):
        among, values = backend.among(chunk, "bigint")
        found |= {each.id: each for each in _versions(f"v.id {among}", [values])}
    return [found[id] for id in ids if id in found]


def entries(places: Iterable[tuple[Scope, int]]) -> dict[tuple[str, int], JournalEntry]:
    """Returns the entries at these seqs of these scopes' journals, by scope name and seq."""
    return {(scope.name, entry.seq): entry for scope, rows in _at(places) for entry in rows}


def sizes(versions: Sequence[MemoryVersion]) -> list[int]:
    """Returns how many bytes `entries` would read for each version."""
    measured = _at((version.scope, version.seq) for version in versions)
    found = {
        (scope, seq): size for scope, rows in measured for seq, size in rows.values_list("seq", ByteLength("payload"))
    }
    return [found[version.scope, version.seq] for version in versions]


def _at(places: Iterable[tuple[Scope, int]]) -> list[tuple[Scope, QuerySet[JournalEntry]]]:
    wanted: defaultdict[Scope, set[int]] = defaultdict(set)
    for scope, seq in places:
        wanted[scope].add(seq)
    return [(scope, JournalEntry.objects.filter(run=scope.journal, seq__in=seqs)) for scope, seqs in wanted.items()]


def retraction_of(version: MemoryVersion) -> dict[str, Json]:
    """Returns who retracted a version, and why."""
    entry = JournalEntry.objects.get(run=version.scope.journal, seq=version.retracted_in or 0)
    return {"by": entry.actor, "reason": loads(entry.payload)["reason"]}


def _versions(where: str, values: list[object]) -> list[Version]:
    rows = ((*row, loads(payload)) for *row, payload in backend.execute(_VERSIONS + where, values).fetchall())
    return [
        Version(id, key, number, said["value"], said.get("labels", ()), said.get(OF_TEAM, ""))
        for id, key, number, said in rows
    ]
