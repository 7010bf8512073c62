"""`hs.memory.shared`: memory that outlives runs. Its calls act as those of `hs.memory` do."""

from dataclasses import dataclass
from typing import Any

from holdshort.runs.enums import MemoryKind, StepKind
from holdshort.runs.errors import Invalid
from holdshort.runs.sdk import context, options
from holdshort.runs.sdk.outcomes import MemoryEntry, UsageError
from holdshort.runs.state.memory import check_key
from holdshort.runs.state.payloads import SharedRead, SharedWrite
from holdshort.runs.state.shared_memory import Version, check_scope
from holdshort.runs.values import decode, encode


@dataclass(frozen=True)
class SharedMemory:
    scope: str
    embed: context.Embed | None = None

    def __post_init__(self) -> None:
        check_scope(self.scope)
        if not (self.embed is None or callable(self.embed)):
            raise Invalid(f"must be a function from a list of texts to vectors, not {self.embed!r}.", field="embed")

    def put(self, key: str, value: Any, sensitive: options.Labels = None) -> None:
        """Writes a new version of the entry, with the step's result."""
        check_key(key, field="key")
        if engine := context.engine():
            shown = {"scope": self.scope, "key": key}
            engine.builtin(StepKind.MEMORY, "shared.put", lambda: self.put(key, value, sensitive), shown)
        elif here := context.inside():
            self._current(here, key)
            stored = encode(value, path=f"memory[{key!r}]")
            here.shared_writes[self.scope, key] = SharedWrite(scope=self.scope, key=key, value=stored)
            here.labels.update(options.labels(sensitive))  # an entry gets all the labels of its writer

    def get(self, key: str, default: Any = None) -> Any:
        """Returns the entry's current value, and records which version that is."""
        check_key(key, field="key")
        if engine := context.engine():
            shown = {"scope": self.scope, "key": key}
            found = engine.builtin(StepKind.MEMORY, "shared.get", lambda: self._found(key), shown)
        else:
            found = self._found(key)
        return found[0] if found else default

    def search(self, query: str, limit: int = 5, *, kind: str | None = None) -> list[MemoryEntry]:
        """Returns the entries that match best, and records each as read. A scope has only facts."""
        if options.memory_search(query, limit, kind) not in (None, MemoryKind.FACT):
            return []
        if engine := context.engine():
            shown = {"scope": self.scope, "query": query}
            return list(engine.builtin(StepKind.MEMORY, "shared.search", lambda: self.search(query, limit), shown))
        here = context.inside()
        if here is None or here.scopes is None or not (limit and query.strip()):
            return []
        own = (write for write in here.shared_writes.values() if write["scope"] == self.scope)
        unsaved = [Version(0, write["key"], 0, write["value"], ()) for write in own]
        found = here.scopes.search(self.scope, query, limit, self.embed, unsaved, _team(here))
        return [MemoryEntry(each.key, str(MemoryKind.FACT), self._read(here, each)) for each in found]

    def _found(self, key: str) -> list[Any]:
        """Returns the value in a list, or an empty list, so that a default never has to be stored."""
        here = context.inside()
        if here and (own := here.shared_writes.get((self.scope, key))):
            return [decode(own["value"])]
        if here is None or here.scopes is None:
            return []
        if found := self._current(here, key):
            return [self._read(here, found)]
        here.shared_reads[self.scope, key, 0] = SharedRead(scope=self.scope, key=key, version=0, id=0)
        return []

    def _current(self, here: context.StepContext, key: str) -> Version | None:
        """Returns the key's current version. Raises if it is another team's, which a default must not stand in for."""
        found = here.scopes.get(self.scope, key) if here.scopes else None
        if found and found.team not in ("", _team(here)):
            raise UsageError(f"{key!r} in {self.scope} belongs to another team. Use a scope or a key of your own.")
        return found

    def _read(self, here: context.StepContext, found: Version) -> Any:
        if found.id:
            read = SharedRead(scope=self.scope, key=found.key, version=found.version, id=found.id)
            here.shared_reads[self.scope, found.key, found.id] = read
        here.labels.update(found.labels)
        return decode(found.value)


def _team(here: context.StepContext) -> str:
    return here.recall.history.started.team if here.recall else ""
