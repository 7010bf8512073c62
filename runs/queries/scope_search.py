"""Searches a scope, by words or by meaning.

Each process keeps an index of the scopes that it searched last, and before each search adds what has been written
since. So the results are the same on either database, and a write costs nothing for the search.
"""

import threading
from collections import OrderedDict
from collections.abc import Callable, Collection, Sequence
from itertools import islice
from typing import TYPE_CHECKING

from holdshort.runs.db import backend, statements
from holdshort.runs.models import JournalEntry, MemoryVersion, Scope
from holdshort.runs.queries import scopes
from holdshort.runs.sdk.context import Embed
from holdshort.runs.sdk.outcomes import UsageError
from holdshort.runs.state.memory_search import WordIndex
from holdshort.runs.state.shared_memory import Version

if TYPE_CHECKING:
    from holdshort.runs.queries.vectors import VectorIndex

MAX_SCOPES = 64
MAX_ENTRIES = 300_000  # of all indexes together, unless one alone has more
_MAX_OUTDATED = 1000  # an index is built again when it has this many more outdated versions than current ones


class _Index:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.clear()

    def clear(self) -> None:
        self.head, self.hash, self.outdated = 0, "", 0
        self.current: set[int] = set()
        self.sensitive: set[int] = set()
        self.teams: dict[int, str] = {}  # of the versions that have one
        self.words, self.worded, self.worded_at = WordIndex(), set[int](), 0
        self.vectors: dict[int, VectorIndex] = {}  # by embedding model

    def catch_up(self, scope: Scope) -> None:
        if scope.hash == self.hash:
            return
        # The scope may have been pruned, or the database restored from a backup.
        continues = JournalEntry.objects.filter(run=scope.journal, seq=self.head, hash=self.hash).exists()
        if not continues or self.outdated > len(self.current) + _MAX_OUTDATED:
            self.clear()
        changed = MemoryVersion.objects.filter(scope=scope, changed_in__gt=self.head)
        changed = changed if self.head else changed.filter(current=True)
        for id, current, labels, team in changed.values_list("id", "current", "labels", "team"):
            self.outdated += not current and id in self.current
            (self.current.add if current else self.current.discard)(id)
            if labels:
                self.sensitive.add(id)
            if team:
                self.teams[id] = team
        self.head, self.hash = scope.head, scope.hash

    def of_other_teams(self, teams: Collection[str] | None) -> set[int]:
        return set() if teams is None else {id for id, team in self.teams.items() if team not in teams}

    def by_words(self, query: str, limit: int, counts: Callable[[int], bool]) -> list[int]:
        missing = sorted(self.current - self.worded) if self.worded_at != self.head else []
        for ids in backend.chunks(missing):
            self.words.add([(each.id, each.key, each.value) for each in scopes.by_id(ids)])
            self.worded.update(ids)
        self.worded_at = self.head
        return self.words.search(query, limit=limit, counts=lambda id: id in self.current and counts(id), bounded=True)


class ScopeSearch:
    """The app has one, as `runs_app().scope_search`."""

    def __init__(self) -> None:
        self._indexes: OrderedDict[str, _Index] = OrderedDict()
        self._lock = threading.Lock()

    def by_words(
        self, scope: str, query: str, limit: int, *, sensitive: bool = True, teams: Collection[str] | None = None
    ) -> list[int]:
        """Returns the ids of the current versions that match best. Without `sensitive`, none has labels."""
        index = self._index(scope)
        with index.lock:
            if not self._catch_up(index, scope):
                return []
            hidden = index.of_other_teams(teams) | (set() if sensitive else index.sensitive)
            return index.by_words(query, limit, lambda id: id not in hidden)

    def for_step(
        self, scope: str, query: str, limit: int, embed: Embed | None, unsaved: Sequence[Version], team: str = ""
    ) -> list[Version]:
        """Returns the best matches among the current versions and `unsaved`, which replace those of their keys."""
        replaced, wanted = {each.key for each in unsaved}, limit + len(unsaved)
        if embed:
            return self._by_meaning(scope, query, limit, embed, unsaved, team)
        ids = self.by_words(scope, query, wanted, teams=["", team])
        found = [each for each in scopes.by_id(ids) if each.key not in replaced]
        if not unsaved:
            return found
        together, ranker = [*reversed(found), *unsaved], WordIndex()
        ranker.add((place, each.key, each.value) for place, each in enumerate(together))
        return [together[place] for place in ranker.search(query, limit=limit, counts=lambda _: True)]

    def _by_meaning(
        self, scope: str, query: str, limit: int, embed: Embed, unsaved: Sequence[Version], team: str
    ) -> list[Version]:
        try:
            from holdshort.runs.queries import vectors
        except ModuleNotFoundError:
            raise UsageError(
                "A search by meaning needs NumPy. Install Holdshort with the extra `embeddings`."
            ) from None
        asked, index = vectors.Query(embed, query, unsaved), self._index(scope)
        backend.release()  # another thread may be embedding the scope, which can take minutes
        with index.lock:
            scores: dict[int, float] = {}
            if self._catch_up(index, scope):
                known = index.vectors.setdefault(asked.model, vectors.VectorIndex())
                hidden = index.of_other_teams(["", team])
                best = known.search(asked, index.current, index.head, limit + len(unsaved) + len(hidden))
                scores = dict(islice((pair for pair in best.items() if pair[0] not in hidden), limit + len(unsaved)))
        replaced = {each.key for each in unsaved}
        found = [(scores[each.id], each) for each in scopes.by_id(list(scores)) if each.key not in replaced]
        return [each for _, each in sorted([*asked.unsaved, *found], key=lambda pair: -pair[0])[:limit]]

    def _catch_up(self, index: _Index, name: str) -> bool:
        """Brings the index up to date, and returns whether the scope exists."""
        for scope in statements.select(Scope, "name = %s", [name]):
            index.catch_up(scope)
            return True
        index.clear()
        return False

    def _index(self, scope: str) -> _Index:
        with self._lock:
            indexes = self._indexes
            indexes[scope] = index = indexes.pop(scope, None) or _Index()
            while len(indexes) > MAX_SCOPES or (
                len(indexes) > 1 and sum(len(each.current) for each in indexes.values()) > MAX_ENTRIES
            ):
                indexes.popitem(last=False)
            return index
