"""Queries over a run's memory: its content at a checkpoint, its differences, and who wrote and read each entry."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from holdshort.runs.apps import runs_app
from holdshort.runs.enums import MemoryKind
from holdshort.runs.errors import Invalid, NotFound
from holdshort.runs.state.history import History
from holdshort.runs.state.memory import Memory
from holdshort.runs.state.memory_search import Index
from holdshort.runs.state.recall import MemoryReader, facts_for_child
from holdshort.runs.state.steps import Step
from holdshort.runs.values import same

T = TypeVar("T")

_OF_STEPS = frozenset((MemoryKind.OBSERVATION, MemoryKind.EPISODE))


class Difference(NamedTuple):
    before: Memory | None
    after: Memory | None

    @property
    def memory(self) -> Memory:
        memory = self.after or self.before
        assert memory is not None
        return memory

    @property
    def key(self) -> str:
        return self.memory.key


@dataclass(frozen=True)
class Lineage:
    memory: Memory
    writer: Step | None
    readers: list[Step]  # also those set aside
    earlier: list[Memory]  # what the key held before, newest first


def recall_of(history: History) -> MemoryReader:
    inherited: dict[str, Memory] = {}
    for mark in history.started.origin["facts"] if history.started.origin else ():
        inherited |= facts_for_child(runs_app().histories.at(mark, history.entry_filter))
    return MemoryReader(history, inherited)


def memory_at(
    history: History, checkpoint: int | None = None, *, query: str = "", kind: MemoryKind | None = None
) -> Sequence[Memory]:
    """Returns the memory as that step left it, or as it is now: oldest first, or with a query, best match first."""
    _require_checkpoint(history, checkpoint, "at")
    known = _last(history, "known", (checkpoint, kind), lambda: _known(history, checkpoint, kind))
    if not query.strip():
        return known
    index = _last(history, "index", (checkpoint, kind), lambda: Index(known))
    return _last(history, "found", (checkpoint, kind, query), lambda: index.search(query, limit=len(known)))


def edits_after(history: History, checkpoint: int) -> list[Memory]:
    """Returns what operators changed in a retry between this step and the next."""
    return [m for m in history.written.at(checkpoint).values() if m.edit and m.checkpoint == checkpoint]


def difference(
    history: History, first: int, second: int | None, *, kind: MemoryKind | None = None
) -> Sequence[Difference]:
    """Returns what was added, changed or removed between two checkpoints."""
    _require_checkpoint(history, first, "since")
    _require_checkpoint(history, second, "at")

    def by_name(checkpoint: int | None) -> dict[Hashable, Memory]:
        known = _known(history, checkpoint, kind)
        # Reading the `key` of a step's observation or episode would compute the whole entry.
        return {(m.kind, m.checkpoint) if m.kind in _OF_STEPS else m.key: m for m in known}

    def compare() -> list[Difference]:
        before, after = by_name(first), by_name(second)
        pairs = ((before.get(name), after.get(name)) for name in before | after)
        return [Difference(a, b) for a, b in pairs if not (a and b and (a.kind in _OF_STEPS or same(a.value, b.value)))]

    return _last(history, "difference", (first, second, kind), compare)


def reads(recall: MemoryReader, step: Step) -> list[Memory]:
    """Returns what a step read in any attempt, including instructions that it was the first to ask for."""
    asked = (f"{attempt.seq}.i{index}" for attempt in step.attempts for index in range(len(attempt.body.asked)))
    return list(filter(None, map(recall.find, dict.fromkeys([*asked, *step.reads]))))


def lineage(history: History, memory_id: str) -> Lineage:
    """Returns who wrote a memory entry, and which of this run's steps read it."""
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
    reading = {id(step) for step in steps for attempt in step.attempts if memory_id in attempt.body.reads}
    readers = [s for s in steps if id(s) in reading or (s is writer and memory.kind == MemoryKind.INSTRUCTION)]
    earlier = [memory]
    while earlier[-1].replaces and (before := history.recall(earlier[-1].replaces)):
        earlier.append(before)
    return Lineage(memory, writer, readers, earlier[1:])


def _known(history: History, checkpoint: int | None, kind: MemoryKind | None) -> list[Memory]:
    known = recall_of(history).at(checkpoint, edited=False)
    return [memory for memory in known if memory.kind == kind] if kind else known


def _last(history: History, name: str, asked: Hashable, find: Callable[[], T]) -> T:
    """Caches the last result of each sort on the history, since a reader pages through it and a tab asks again."""
    if history.answers.get(name, (None,))[0] != (history.hash, asked):
        history.answers[name] = ((history.hash, asked), find())
    found: T = history.answers[name][1]
    return found


def _require_checkpoint(history: History, checkpoint: int | None, field: str) -> None:
    if checkpoint is not None and not 0 <= checkpoint <= len(history.steps):
        raise Invalid(
            f"this run has no checkpoint {checkpoint}. Choose one from 0 to {len(history.steps)}.",
            field=field,
        )
