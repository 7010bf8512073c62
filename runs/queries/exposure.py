"""Finds which runs, and which later writes, may rely on a version of a shared entry.

What a step has read may affect its run's later steps, the children that those spawn, its parent once the run has ended,
and the later runs of its chain. Those runs are one *family*, named by the first root's id.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple, TypeVar

from django.db.models import Model

from holdshort.runs.db import backend, statements
from holdshort.runs.enums import ENDED
from holdshort.runs.models import Effect, EffectState, MemoryRead, MemoryVersion, Run

M = TypeVar("M", bound=Model)

LAST_STEP = 2**31
_RUN_FIELDS = ("workflow", "status", "root", "parent_id", "parent_step", "chain", "generation", "set_aside")


class Position(NamedTuple):
    """Where in a family a step is."""

    generation: int
    path: Sequence[tuple[str, int]]  # each ancestor, from the root, with its step that spawned; then the step itself


class Cause(NamedTuple):
    """A read that reaches some step, and where a rewind must start for that step to do without it."""

    read: MemoryRead
    run: str  # empty if the read was made by an earlier run of the chain
    step: int


def position(run: Run, root: Run, step: int) -> Position:
    ids = run.path.split("/")[:-1]
    spawned_at = {run.id: run.parent_step}
    if len(ids) > 1:
        spawned_at = dict(Run.objects.filter(id__in=ids).values_list("id", "parent_step"))
    steps = [*(spawned_at[id] or 0 for id in ids), step]
    return Position(root.generation, list(zip([root.id, *ids], steps, strict=True)))


def family(root: Run) -> str:
    return root.chain or root.id


class Exposure:
    """Says which steps some reads can have affected."""

    def __init__(self, reads: Sequence[MemoryRead]) -> None:
        self._entered: dict[str, Cause] = {}  # by run: its first step that has, or may have, what was read
        self._oldest: dict[str, MemoryRead] = {}  # by family
        children = {run for read in reads for run, _ in Position(*read.position).path[1:]}
        working = {
            id
            for ids in backend.chunks(children)
            for id in Run.objects.filter(id__in=ids).exclude(status__in=ENDED).values_list("id", flat=True)
        }
        for read in sorted(reads, key=lambda read: read.position[0]):
            self._oldest.setdefault(read.family, read)
            for run, step in reversed(Position(*read.position).path):
                if run not in self._entered or step < self._entered[run].step:
                    self._entered[run] = Cause(read, run, step)
                if run in working:  # its parent has got nothing from it yet
                    break

    def cause(self, family: str, at: Position) -> Cause | None:
        if (oldest := self._oldest.get(family)) and oldest.position[0] < at.generation:
            return Cause(oldest, "", 0)
        for depth, (run, step) in enumerate(at.path, start=1):
            # The children of one spawn don't affect each other, but a step's read does affect its own write.
            if (cause := self._entered.get(run)) and cause.step < step + (depth == len(at.path)):
                return cause
        return None


@dataclass
class Spread:
    """All that relies on some versions, directly or through later writes."""

    reads: list[MemoryRead] = field(default_factory=list)
    derived: list[MemoryVersion] = field(default_factory=list)  # written by runs that such a read had reached


def spread(versions: Collection[int], *, skip: Collection[int] = ()) -> Spread:
    """Follows the versions with these ids to their readers, what those wrote since, and so on, but not into `skip`."""
    found, known, newest = Spread(), set(versions), set(versions)
    unreached: dict[str, list[MemoryVersion]] = {}  # each family's writes, which are read only once
    while newest:
        reads = _among(MemoryRead, "version_id {} AND NOT set_aside ORDER BY id", newest, "bigint")
        families = {read.family for read in reads}
        names = families - unreached.keys()
        unreached |= {name: [] for name in names}
        for written in _among(MemoryVersion, "family {} AND retracted_in IS NULL ORDER BY id", names):
            unreached[written.family].append(written)
        exposure = Exposure([read for read in reads if unreached[read.family]])
        found.reads += reads
        newest = set()
        for name in families:
            for written in unreached[name]:
                if (
                    written.pk not in known
                    and written.pk not in skip
                    and exposure.cause(name, Position(*written.position))
                ):
                    newest.add(written.pk)
                    found.derived.append(written)
            unreached[name] = [written for written in unreached[name] if written.pk not in newest]
        known |= newest
    return found


@dataclass
class Reader:
    """A run that a read has reached. The read may be its own, or that of another run of its family."""

    id: str
    run: Run | None  # None if it was pruned
    read: MemoryRead
    actions: list[Effect] = field(default_factory=list)  # see `add_actions`

    @property
    def is_unfinished(self) -> bool:
        return self.run is not None and self.run.status not in ENDED


def readers(reads: Sequence[MemoryRead]) -> list[Reader]:
    """Returns the run of each read."""
    runs = _runs("id {}", {read.run for read in reads})
    return [Reader(read.run, runs.get(read.run), read) for read in reads]


def reached(reads: Sequence[MemoryRead]) -> list[Reader]:
    """Returns every run that these reads have reached, once, with the unfinished ones first."""
    families = {read.family for read in reads}
    runs = _runs("id {}", families) | _runs("chain {} AND chain > ''", families)
    runs |= _runs("root {} AND parent_id IS NOT NULL AND NOT set_aside", runs)
    found = {read.run: Reader(read.run, runs.get(read.run), read) for read in reversed(reads)}
    others = [run for run in runs.values() if run.id not in found]
    exposure = Exposure(reads if others else ())
    for run in others:
        path, below = [(run.id, LAST_STEP)], run
        while below.parent_id:
            path.insert(0, (below.parent_id, below.parent_step or 0))
            below = runs[below.parent_id]
        if cause := exposure.cause(family(below), Position(below.generation, path)):
            found[run.id] = Reader(run.id, run, cause.read)
    return sorted(found.values(), key=lambda reader: (not reader.is_unfinished, -reader.read.pk))


def add_actions(found: Sequence[Reader]) -> None:
    """Gives each reader the side effects that its run made after the read, oldest first."""
    by_run: defaultdict[str, list[tuple[datetime, Reader]]] = defaultdict(list)
    for reader in found:
        by_run[reader.id].append((reader.read.at, reader))
    made = Effect.objects.exclude(state=EffectState.NOT_DONE).only("run", "step", "action", "title", "state", "at")
    for ids in backend.chunks(by_run):
        for effect in made.filter(run__in=ids).order_by("at", "step"):
            for since, reader in by_run[effect.run_id]:
                if effect.at >= since:
                    reader.actions.append(effect)


def _runs(where: str, keys: Collection[str]) -> dict[str, Run]:
    return {run.id: run for run in _among(Run, where, keys, only=_RUN_FIELDS)}


def _among(
    model: type[M], where: str, keys: Collection[str | int], type: str = "text", only: tuple[str, ...] = ()
) -> list[M]:
    """Returns the matching rows. `{}` in `where` stands for "is one of the keys", of which there may be thousands."""
    among, values = backend.among(keys, type)
    return statements.select(model, where.format(among), [values], only=only) if keys else []
