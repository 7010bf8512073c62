"""The memory that a step can read: its run's own, and the facts that the run inherited."""

import copy
import threading
from collections.abc import Callable
from dataclasses import replace

from holdshort.runs.enums import MemoryKind, StepKind
from holdshort.runs.state.history import History
from holdshort.runs.state.memory import Memory, derived, episode, observation
from holdshort.runs.state.memory_search import Index
from holdshort.runs.values import Json, brief, plain

MAX_CITED = 20


def facts_for_child(history: History) -> dict[str, Memory]:
    """Returns this run's facts as a child inherits them."""
    return {
        key: replace(memory, id=f"{history.run}/{memory.id}", replaces=None)
        for key, memory in history.written.current.items()
        if memory.kind == MemoryKind.FACT
    }


class MemoryReader:
    def __init__(self, history: History, inherited: dict[str, Memory]) -> None:
        self.history = history
        self._inherited = inherited
        self._inherited_by_id = {memory.id: memory for memory in inherited.values()}
        self._index: Index | None = None
        self._indexed = (0, 0)  # how many written entries, and how many steps, are in the index
        self._indexing = threading.Lock()
        self._live: MemoryReader | None = None  # set in the copies that `as_of` makes, which share its index
        self._through = 0

    def as_of(self, seq: int) -> "MemoryReader":
        """Returns a reader that does not see what other branches write after this entry. It does see decisions."""
        reader = copy.copy(self)
        reader._live, reader._through = self._live or self, seq
        return reader

    def get(self, key: str) -> Memory | None:
        kind, _, rest = key.partition(":")
        number = rest.partition(":")[0]
        if kind in (MemoryKind.OBSERVATION, MemoryKind.EPISODE) and number.isdecimal():
            step = self.history.step(int(number))
            found = (observation if kind == MemoryKind.OBSERVATION else episode)(step) if step else None
            return found if found and self._sees(found) else None
        memory = self.history.written.current.get(key)
        while memory and not (self._sees(memory) and not (memory.set_aside and memory.kind == MemoryKind.FACT)):
            memory = self.history.written.by_id.get(memory.replaces or "")
        memory = memory or self._inherited.get(key)
        return None if memory is None or memory.forgotten else memory

    def find(self, memory_id: str) -> Memory | None:
        return self._inherited_by_id.get(memory_id) or self.history.recall(memory_id)

    def at(self, checkpoint: int | None = None, *, edited: bool = True) -> list[Memory]:
        """Returns all that was known once that many steps were done, oldest first."""
        return self._with_inherited(self.history.memory(checkpoint, edited=edited))

    def facts_at(self, checkpoint: int) -> list[Memory]:
        """Returns the facts among what `at` returns, without making two entries for every step."""
        own = (memory for memory in self.history.written.at(checkpoint).values() if memory.kind == MemoryKind.FACT)
        return self._with_inherited(sorted(own, key=lambda memory: memory.checkpoint))

    def _with_inherited(self, own: list[Memory]) -> list[Memory]:
        shadowed = {memory.key for memory in own} if self._inherited else ()
        inherited = [memory for key, memory in self._inherited.items() if key not in shadowed]
        return [memory for memory in (*inherited, *own) if not memory.forgotten]

    def search(self, query: str, limit: int, wanted: Callable[[Memory], bool]) -> list[Memory]:
        def counts(memory: Memory) -> bool:
            lasting = memory.kind in (MemoryKind.OBSERVATION, MemoryKind.EPISODE)
            return (self._sees(memory) if lasting else self.get(memory.key) is memory) and wanted(memory)

        with self._indexing:
            return (self._live or self)._updated_index().search(query, limit=limit, counts=counts)

    def read_before(self, number: int) -> list[dict[str, Json]]:
        """Returns the memory that led to a step: what was read since the previous action, then the earlier reads."""
        shown: dict[str, dict[str, Json]] = {}
        recent = True
        for index in reversed(range(min(number, len(self.history.steps)))):
            step = self.history.steps[index]
            recent = recent and (step.number == number or step.kind != StepKind.ACTION)
            for memory in filter(None, map(self.find, step.reads if step.attempts else ())):
                if len(shown) == MAX_CITED:
                    return list(shown.values())
                if memory.id not in shown:
                    shown[memory.id] = self._cite(memory) | {"read_by": step.number, "recent": recent}
        return list(shown.values())

    def shared_before(self, number: int) -> list[dict[str, Json]]:
        """Returns the reads of shared memory that led to a step, in the order of `read_before`."""
        shown: dict[int, dict[str, Json]] = {}
        recent = True
        for step in reversed(self.history.steps[:number] if self.history.shared.has_read else ()):
            recent = recent and (step.number == number or step.kind != StepKind.ACTION)
            for read in step.shared_reads:
                if len(shown) == MAX_CITED:
                    return list(shown.values())
                shown.setdefault(read["id"], {**read, "read_by": step.number, "recent": recent})
        return list(shown.values())

    def _cite(self, memory: Memory) -> dict[str, Json]:
        return {
            "id": memory.id,
            "run": memory.id.rpartition("/")[0] or self.history.run,
            "key": memory.key,
            "kind": str(memory.kind),
            "value": brief({"value": plain(memory.value)})["value"],
            "step": memory.step,
            "author": memory.author,
            "labels": list(memory.labels),
        }

    def _sees(self, memory: Memory) -> bool:
        return (
            not self._through or memory.kind == MemoryKind.DECISION or int(memory.id.partition(".")[0]) <= self._through
        )

    def _updated_index(self) -> Index:
        if self._index is None:
            self._index = Index(self._inherited.values())
        history, (written, steps) = self.history, self._indexed
        log = history.written.log[written:]
        finished = history.outcomes[steps:] if history.calls else history.steps[steps : history.next_step - 1]
        self._index.add([*log, *derived(finished)])
        self._indexed = (written + len(log), steps + len(finished))
        return self._index
