"""`hs.memory`. Inside a step, reads are recorded and writes commit with the step's result.

In a workflow's body each call is a step of its own. Outside a run, memory is empty and keeps nothing.
"""

from typing import Any

from holdshort.runs.enums import MemoryKind, StepKind
from holdshort.runs.sdk import context, options
from holdshort.runs.sdk.outcomes import MemoryEntry
from holdshort.runs.sdk.shared_memory import SharedMemory
from holdshort.runs.state.memory import Memory, check_key
from holdshort.runs.state.memory_search import Index
from holdshort.runs.state.payloads import Write
from holdshort.runs.values import decode, encode

__all__ = ["SharedMemory", "get", "put", "search", "shared"]


def put(key: str, value: Any, sensitive: options.Labels = None) -> None:
    """Writes a fact."""
    check_key(key, field="key")
    if engine := context.engine():
        engine.builtin(StepKind.MEMORY, "memory.put", lambda: put(key, value, sensitive), {"key": key})
    elif here := context.inside():
        here.writes[key] = Write(key=key, value=encode(value, path=f"memory[{key!r}]"))
        if labels := options.labels(sensitive):
            here.writes[key]["labels"] = list(labels)


def get(key: str, default: Any = None) -> Any:
    """Returns the value of a fact, or of any other entry of the run's memory."""
    options.text(key, "key")
    if engine := context.engine():
        found = engine.builtin(StepKind.MEMORY, "memory.get", lambda: _found(key), {"key": key})
    else:
        found = _found(key)
    return found[0] if found else default


def search(query: str, limit: int = 5, *, kind: str | None = None) -> list[MemoryEntry]:
    """Returns the entries that match best: facts, instructions, observations, episodes and decisions, or one kind."""
    wanted = options.memory_search(query, limit, kind)
    if engine := context.engine():
        shown = {"query": query}
        return list(engine.builtin(StepKind.MEMORY, "memory.search", lambda: search(query, limit, kind=kind), shown))
    here = context.inside()
    if here is None or here.recall is None:
        return []
    unsaved = [Memory("", w["key"], MemoryKind.FACT, w["value"], "", None, 0) for w in here.writes.values()]
    found = here.recall.search(query, limit, lambda m: wanted in (None, m.kind) and m.key not in here.writes)
    if unsaved and wanted in (None, MemoryKind.FACT):
        # The step's own writes are not in the run's index yet, so they are ranked together with its results.
        found = Index([*reversed(found), *unsaved]).search(query, limit=limit)
    return [MemoryEntry(memory.key, str(memory.kind), _read(here, memory)) for memory in found]


def shared(scope: str, *, embed: context.Embed | None = None) -> SharedMemory:
    """Returns the memory of a scope, such as `customer:42`, which all runs share. `embed` is for search by meaning."""
    return SharedMemory(scope, embed)


def _found(key: str) -> list[Any]:
    """Returns the value in a list, or an empty list, so that a default never has to be stored."""
    here = context.inside()
    if here and key in here.writes:
        here.labels.update(here.writes[key].get("labels", ()))
        return [decode(here.writes[key]["value"])]
    memory = here.recall.get(key) if here and here.recall else None
    return [_read(here, memory)] if here and memory else []


def _read(here: context.StepContext, memory: Memory) -> Any:
    if memory.id:
        here.reads[memory.id] = None
    here.labels.update(memory.labels)
    return decode(memory.value)
