"""A transition is one change to a run: lock it, check its state, append entries, and call the hooks after commit.

A transition locks the root of the run's tree first. So transitions never deadlock, and the tree's side effects need no
lock of their own.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from django.db.models import QuerySet

from holdshort.runs.apps import runs_app
from holdshort.runs.db import backend, statements
from holdshort.runs.db.clock import clock
from holdshort.runs.journal import sql, store
from holdshort.runs.labels import RUNS
from holdshort.runs.models import Run
from holdshort.runs.state.entries import Entry, chain, write
from holdshort.runs.state.history import History
from holdshort.runs.state.payloads import Payload

_ROOT_THEN_RUN = f"id IN (%s, (SELECT root FROM {RUNS}_run WHERE id = %s)) ORDER BY path"


class Transition:
    """One locked run. `run` is its row as it was found; `life` and `head` follow the appends."""

    def __init__(self, run: Run, tree: dict[str, "Transition"]) -> None:
        self.run = run
        self.life, self.head, self.hash, self._cost = run.life, run.head, run.hash, run.cost
        self.appended: list[tuple[Entry, Payload]] = []
        self._history: History | None = None
        self._tree = tree
        tree[run.id] = self

    def append(self, body: Payload, *, actor: str, step: int | None = None) -> Entry:
        entry = chain(self.hash, self.run.id, self.head + 1, body.kind, step, actor, clock.now(), write(body))
        life = self.life.after(entry, body)
        columns = store.columns(self.life, life, entry, body, self._cost)
        if not sql.append(entry, columns):
            raise RuntimeError(f"The head of run {self.run.id} moved while it was locked.")
        self.life, self.head, self.hash = life, entry.seq, entry.hash
        self._cost = columns.get("cost", self._cost)
        self.appended.append((entry, body))
        if self._history:
            self._history.apply(entry, body)
        return entry

    @property
    def history(self) -> History:
        if self._history is None:
            self._history = store.history(self.run.id)
        return self._history

    @contextmanager
    def read_only(self) -> Iterator[None]:
        """Makes `history` the shared, cached one, so that it is not folded again. Append nothing within the block."""
        with runs_app().histories.read(self.run) as self._history:
            try:
                yield
            finally:
                self._history = None

    def other(self, run_id: str) -> "Transition":
        """Locks and returns another run of the same tree."""
        if run_id not in self._tree:
            (row,) = statements.select(Run, "id = %s AND root = %s" + backend.row_lock(), [run_id, self.run.root])
            Transition(row, self._tree)
        return self._tree[run_id]

    def among(self, runs: QuerySet[Run]) -> list["Transition"]:
        """Locks and returns these runs of the same tree, each before its own descendants."""
        rows = runs.filter(root=self.run.root).select_for_update(no_key=True).order_by("created_at", "place")
        return [self._tree.get(row.id) or Transition(row, self._tree) for row in sorted(rows, key=_depth)]

    def _announce(self) -> None:
        for tx in self._tree.values():
            if tx.appended:
                runs_app().hooks.changed(tx.run.id)
                if tx.life.runnable and (tx.life.since != tx.run.lifecycle["since"]):
                    runs_app().hooks.wake(tx.run.id, tx.run.route, tx.life.urgent)


@contextmanager
def transition(run_id: str) -> Iterator[Transition]:
    if not run_id.isprintable():
        raise store.no_such_run(run_id)
    with backend.atomic():
        tree: dict[str, Transition] = {}
        for row in statements.select(Run, _ROOT_THEN_RUN + backend.row_lock(), [run_id] * 2):
            Transition(row, tree)
        if run_id not in tree:
            raise store.no_such_run(run_id)
        yield tree[run_id]
        backend.on_commit(tree[run_id]._announce)


def descendants(run: Run) -> QuerySet[Run]:
    if run.path and not run.children.exists():  # otherwise each leaf of a large tree would search the whole tree
        return Run.objects.none()
    below = Run.objects.filter(root=run.root, parent__isnull=False)
    return below.filter(path__startswith=run.path).exclude(id=run.id) if run.path else below


def _depth(run: Run) -> int:
    return run.path.count("/")
