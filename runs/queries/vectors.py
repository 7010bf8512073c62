"""Ranks a scope's entries by meaning: by the cosine between vectors from a function that the user names."""

import inspect
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from holdshort.runs.db import backend
from holdshort.runs.models import EmbeddingModel, MemoryVector
from holdshort.runs.queries import scopes
from holdshort.runs.sdk.context import Embed
from holdshort.runs.sdk.outcomes import UsageError
from holdshort.runs.state.memory_search import text_of
from holdshort.runs.state.shared_memory import Version

Matrix = NDArray[np.float32]

BATCH = 256  # the most texts in one call of the function
MAX_TEXT = 8000  # characters of an entry that are embedded
_PROBE = "Which model made this vector? Refunds, deploys and 42 other things."  # stored vectors depend on this text
_SAME_MODEL = 0.999  # a hosted model does not give exactly the same vector twice
_MAX_BLOCKS = 32


class Query:
    """A query's vector, the id of the model that made it, and the scores of a step's own unsaved writes."""

    def __init__(self, embed: Embed, text: str, unsaved: Sequence[Version]) -> None:
        probe, self.vector, *own = _embedded(embed, [_PROBE, text[:MAX_TEXT], *map(_text, unsaved)])
        self.embed, self.model = embed, _known_model(probe) or _new_model(probe)
        self.unsaved = [(float(vector @ self.vector), each) for vector, each in zip(own, unsaved, strict=True)]


class VectorIndex:
    """The vectors of one scope by one model. Rows are never removed, so each search says which still count."""

    def __init__(self) -> None:
        self._ids: list[int] = []
        self._blocks: list[Matrix] = []
        self._head = 0

    def search(self, query: Query, current: set[int], head: int, limit: int) -> dict[int, float]:
        """Returns the scores of the nearest current versions, by id. `head` is the scope's."""
        if head != self._head:
            for missing in backend.chunks(sorted(current.difference(self._ids)), BATCH):
                self._add(query, missing)
            self._head = head
        if not self._ids:
            return {}
        # With `@`, the work would be split among threads, which wait for each other on a busy machine.
        scores = np.concatenate([np.einsum("ij,j", block, query.vector) for block in self._blocks])
        count = min(limit + max(len(self._ids) - len(current), 0), len(scores))
        best = sorted(np.argpartition(-scores, count - 1)[:count], key=lambda row: (-scores[row], -row))
        return dict([(self._ids[row], float(scores[row])) for row in best if self._ids[row] in current][:limit])

    def _add(self, query: Query, ids: list[int]) -> None:
        stored = MemoryVector.objects.filter(model=query.model, version__in=ids).values_list("version", "vector")
        found = {id: np.frombuffer(vector, "<f4") for id, vector in stored}
        if new := scopes.by_id([id for id in ids if id not in found]):
            vectors = _embedded(query.embed, list(map(_text, new)), len(query.vector))
            made = dict(zip((each.id for each in new), vectors, strict=True))
            rows = [MemoryVector(model_id=query.model, version_id=id, vector=v.tobytes()) for id, v in made.items()]
            with backend.atomic():
                MemoryVector.objects.bulk_create(rows, ignore_conflicts=True)
            found |= made
        if found:
            self._ids += found
            self._blocks.append(np.stack(list(found.values())))
        # Small blocks are joined, since each costs a call. Joining all of them would copy the whole index each time.
        last = self._blocks[-_MAX_BLOCKS:]
        if len(last) == _MAX_BLOCKS and max(map(len, last)) <= BATCH:
            self._blocks[-_MAX_BLOCKS:] = [np.concatenate(last)]


def _text(version: Version) -> str:
    return f"{version.key}: {text_of(version.value)}"[:MAX_TEXT]


def _embedded(embed: Embed, texts: list[str], length: int | None = None) -> Matrix:
    """Calls the user's function, and returns its vectors scaled to length 1."""
    backend.release()
    if inspect.iscoroutine(given := embed(texts)):
        given.close()  # it is refused below
    try:
        vectors = np.array(list(given), "<f4")
    except (TypeError, ValueError):
        vectors = np.empty(0, "<f4")
    fits = vectors.ndim == 2 and vectors.shape == (len(texts), length or vectors.shape[1])
    if not (fits and vectors.size and np.isfinite(vectors).all()):
        raise UsageError(
            f"embed was given a list of {len(texts)} texts, and must return one vector for each: as many lists of "
            f"finite numbers, all of one length in every call. It must be a plain def. It returned {repr(given)[:100]}."
        )
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    vectors /= np.where(lengths, lengths, 1)
    return vectors


def _known_model(probe: Matrix) -> int | None:
    for id, stored in EmbeddingModel.objects.order_by("id").values_list("id", "probe"):
        other = np.frombuffer(stored, "<f4")
        if other.shape == probe.shape and (other @ probe > _SAME_MODEL or (other == probe).all()):
            return id
    return None


def _new_model(probe: Matrix) -> int:
    with backend.atomic():
        backend.serialize("embedding models")
        return _known_model(probe) or EmbeddingModel.objects.create(probe=probe.tobytes()).pk
