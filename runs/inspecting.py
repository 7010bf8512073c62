"""A run at a checkpoint: what was done, what came next, and what it knew."""

from dataclasses import dataclass
from functools import lru_cache

from holdshort.runs import journal
from holdshort.runs.fold.history import History, fold
from holdshort.runs.fold.memory import Memory
from holdshort.runs.fold.steps import Step
from holdshort.runs.histories import Lens
from holdshort.runs.payloads import Mark
from holdshort.runs.recall import Recall, bequeath
from holdshort.runs.refusals import Invalid, NotFound
from holdshort.runs.search import Index
from holdshort.runs.values import same
from holdshort.runs.vocabulary import MemoryKind


@dataclass(frozen=True)
class Difference:
    key: str
    before: Memory | None
    after: Memory | None


@dataclass(frozen=True)
class Lineage:
    memory: Memory
    writer: Step | None
    readers: list[Step]  # also those set aside
    earlier: list[Memory]  # what the key held before, newest first


def ancestor(mark: Mark, lens: Lens | None = None) -> History:
    """An ancestor's state at a mark. Siblings share it, so it must not be changed."""
    return _ancestor(*mark, lens)


@lru_cache(maxsize=8)
def _ancestor(run_id: str, seq: int, hash: str, lens: Lens | None) -> History:
    entries = journal.read(run_id, through=seq)
    return fold(map(lens, entries) if lens else entries)


def recall_of(history: History) -> Recall:
    inherited: dict[str, Memory] = {}
    for mark in history.started.origin["facts"] if history.started.origin else ():
        inherited |= bequeath(ancestor(mark, history.lens))
    return Recall(history, inherited)


def memory_at(
    history: History, checkpoint: int | None = None, *, query: str = "", kind: MemoryKind | None = None
) -> list[Memory]:
    """Memory once that many steps were done, or now. Oldest first; with a query, best match first."""
    _require_checkpoint(history, checkpoint, "at")
    known = [memory for memory in recall_of(history).at(checkpoint) if kind in (None, memory.kind)]
    if not query.strip():
        return known
    index = Index()
    index.add(known)
    return index.search(query, limit=len(known))


def difference(history: History, first: int, second: int | None, *, kind: MemoryKind | None = None) -> list[Difference]:
    """What was added, changed or removed between two checkpoints."""
    _require_checkpoint(history, first, "since")
    before, after = ({m.key: m for m in memory_at(history, at, kind=kind)} for at in (first, second))
    pairs = (Difference(key, before.get(key), after.get(key)) for key in before | after)
    return [d for d in pairs if not (d.before and d.after and same(d.before.value, d.after.value))]


def reads(recall: Recall, step: Step) -> list[Memory]:
    """What a step read, in any of its attempts. Instructions that it was the first to ask for count too."""
    asked = (f"{attempt.seq}.i{index}" for attempt in step.attempts for index in range(len(attempt.body.asked)))
    return list(filter(None, map(recall.find, dict.fromkeys([*asked, *step.reads]))))


def lineage(history: History, memory_id: str) -> Lineage:
    """Who wrote an entry, and which of this run's steps read it."""
    recall = recall_of(history)
    memory = recall.find(memory_id)
    if memory is None:
        raise NotFound(f"Run {history.run} has no memory entry {memory_id[:200]!r}.")
    steps = [*history.steps, *history.set_aside]
    seq = memory_id.partition(".")[0]

    def wrote(step: Step) -> bool:
        return seq in (str(step.end and step.end[1]), *(str(attempt.seq) for attempt in step.attempts))

    writer = next((step for step in steps if step.number == memory.step and wrote(step)), None)
    if memory.kind == MemoryKind.DECISION:
        writer = None
    readers = [s for s in steps if memory_id in s.reads or (s is writer and memory.kind == MemoryKind.INSTRUCTION)]
    earlier = [memory]
    while earlier[-1].replaces and (before := history.recall(earlier[-1].replaces)):
        earlier.append(before)
    return Lineage(memory, writer, readers, earlier[1:])


def _require_checkpoint(history: History, checkpoint: int | None, field: str) -> None:
    if checkpoint is not None and not 0 <= checkpoint <= len(history.steps):
        raise Invalid(
            f"this run has no checkpoint {checkpoint}. Choose one from 0 to {len(history.steps)}.",
            field=field,
        )
