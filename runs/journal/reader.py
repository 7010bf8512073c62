"""The reader of runs' histories, for pages, the API and workers alike."""

import threading
from collections import OrderedDict
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache

from django.db.models import Max, QuerySet

from holdshort.runs.db import backend
from holdshort.runs.enums import MemoryKind, StepKind, StepStatus
from holdshort.runs.journal import sql, store
from holdshort.runs.models import BY_A_PERSON, JournalEntry, Run
from holdshort.runs.state import payloads
from holdshort.runs.state.entries import Entry, EntryFilter
from holdshort.runs.state.history import History, fold
from holdshort.runs.state.payloads import Kind
from holdshort.runs.state.steps import Step

_MAX_RUNS = 200
_MAX_READS = 500  # of one step. With more, folding the whole journal is quicker than looking each up

_ABOUT_THE_RUN = (
    *(Kind.STARTED, Kind.INPUT_CHECKED, Kind.REWOUND, Kind.COMPLETED, Kind.FAILED, Kind.ABORTED),
    *(Kind.UNDO_REQUESTED, Kind.UNDO_ENDED),
)
_OPENS_A_STEP = (Kind.STEP_OPENED, Kind.STEP_COMPLETED, Kind.ATTEMPT_FAILED, Kind.ACTION_PROPOSED)
_DECISIONS = (Kind.DECIDED, Kind.PAUSED, Kind.RESUMED, Kind.ABORT_REQUESTED, Kind.ABORTED, Kind.REWOUND)


@dataclass
class _Slot:
    history: History | None = None
    size: int = 0
    lock: threading.Lock = field(default_factory=threading.Lock)


class HistoryReader:
    """Folds journals and caches the histories, so that reading a long run again costs only its new entries.

    The app has one, whose histories are shared through `read`. Each worker has its own, for `take` and `keep`.
    """

    min_entries = 100  # for `keep`. A shorter journal is quickly read, so thousands of waiting runs use no memory

    def __init__(self, max_bytes: int) -> None:
        self.max_bytes = max_bytes
        self._slots: OrderedDict[tuple[str, EntryFilter | None], _Slot] = OrderedDict()
        self._lock = threading.Lock()
        self._ancestors = lru_cache(maxsize=8)(_fold_to_mark)

    @contextmanager
    def read(
        self,
        run: Run,
        *,
        through: EntryFilter | None = None,
        steps: Collection[int] | None = None,
        memory_of: int | None = None,
    ) -> Iterator[History]:
        """Yields the run's history, which is at least as new as its row. Don't change it, or use it after the block.

        `steps` says that only these steps are needed, and `memory_of` for which of them its reads and writes are too.
        The history is then right about those (in every version), the last step, and the run's state, input and outcome.
        Other steps may be blank, which spares reading a long journal.
        """
        if steps is not None and (partial := _fold_steps(run, steps, memory_of, through)):
            yield partial
            return
        with self._lock:
            slot = self._slots.setdefault((run.id, through), _Slot())
            self._slots.move_to_end((run.id, through))
            self._evict()
        with slot.lock:
            history, slot.history = slot.history, None  # so that an error leaves no half-updated history in the cache
            if history is None or history.hash != run.hash:
                history = _catch_up(run.id, history, through)
            slot.history, slot.size = history, history.size
            yield history

    def at(self, mark: payloads.Mark, through: EntryFilter | None = None) -> History:
        """Returns an ancestor's history as it was at a mark. Don't change it: the ancestor's children share it."""
        return self._ancestors(*mark, through)

    def take(self, run_id: str) -> History:
        """Returns the run's current history, and removes it from the cache so that the caller may change it."""
        with self._lock:
            slot = self._slots.pop((run_id, None), None)
        return _catch_up(run_id, slot.history if slot else None, None)

    def keep(self, history: History) -> None:
        """Caches the history of a long run that is at rest and unfinished. The caller must not use it again."""
        life = history.life
        if history.head >= self.min_entries and history.size <= self.max_bytes and not (life.claim or life.ended):
            with self._lock:
                self._slots[history.run, None] = _Slot(history, history.size)
                self._evict()

    def _evict(self) -> None:
        slots = self._slots
        while len(slots) > _MAX_RUNS or (len(slots) > 1 and sum(s.size for s in slots.values()) > self.max_bytes):
            slots.popitem(last=False)


def highest_step(run: Run) -> int:
    """Returns the highest number that a step of the run has had, counting steps that are set aside."""
    if not _entries(run).filter(kind=Kind.REWOUND).exists():
        return run.step
    return _entries(run).filter(kind__in=_OPENS_A_STEP).aggregate(last=Max("step"))["last"] or 0


def decisions(run: Run, limit: int, *, through: EntryFilter | None = None) -> list[Entry]:
    """Returns the entries that the run remembers as people's decisions, newest first."""
    return _fetch(_entries(run).filter(BY_A_PERSON, kind__in=_DECISIONS).order_by("-seq")[:limit], through)


def _catch_up(run_id: str, history: History | None, through: EntryFilter | None) -> History:
    """Applies the journal's newer entries to `history`, or folds the whole journal if there is none to build on."""
    if history:
        entries = store.read(run_id, after=history.head - 1)
        # After a restore from a backup, the journal may no longer contain the cached history's last entry.
        if (last := next(entries, None)) and last.hash == history.hash:
            for entry in map(through, entries) if through else entries:
                history.apply(entry, entry.body())
            return history
    return store.history(run_id, entry_filter=through)


def _fold_to_mark(run_id: str, seq: int, hash: str, through: EntryFilter | None) -> History:
    """`hash` is only part of the cache's key, for a database that was restored."""
    return store.history(run_id, through=seq, entry_filter=through)


def _fold_steps(run: Run, steps: Collection[int], memory_of: int | None, through: EntryFilter | None) -> History | None:
    """Folds only the entries of these steps, and the few about the whole run, up to `run.head`.

    Returns None if the reads and writes of the step `memory_of` cannot be known without the whole journal.
    """
    journal = _entries(run)

    def of_steps(numbers: set[int]) -> list[Entry]:
        # Each earlier step has at least one entry, so the bound on `seq` skips most of a long journal.
        return _fetch(journal.filter(step__in=numbers, seq__gt=min(numbers)), through) if numbers else []

    entries = of_steps({*steps, run.step})
    if memory_of is not None:
        own = [entry.body() for entry in entries if entry.step == memory_of]
        attempts = [body for body in own if isinstance(body, payloads.Attempted | payloads.Verified)]
        reads = {read for attempt in attempts for read in attempt.reads if "/" not in read}
        # A fact keeps the labels of any earlier fact with its key, and a decision counts the steps before it.
        labelled = run.masked and any(attempt.reads or getattr(attempt, "writes", ()) for attempt in attempts)
        if labelled or len(reads) > _MAX_READS or any(read.endswith(f".{MemoryKind.DECISION[0]}") for read in reads):
            return None
        writers = journal.filter(seq__in=[int(read.partition(".")[0]) for read in reads], step__isnull=False)
        entries += of_steps({number for number in writers.values_list("step", flat=True) if number})
    bodies = (entry.body() for entry in entries if '"event":' in entry.payload)
    if events := [body.event for body in bodies if isinstance(body, payloads.StepCompleted) and body.event]:
        entries += _fetch(journal.filter(seq__in=events), through)
    kinds = (*_ABOUT_THE_RUN, Kind.UNDONE) if run.life.undoing else _ABOUT_THE_RUN
    if not (about_the_run := _fetch(journal.filter(kind__in=kinds), through)):
        raise store.no_such_run(run.id)
    history = _fold_with_blanks(sorted({*about_the_run, *entries}))
    history.head, history.hash, history.life, history.entry_filter = run.head, run.hash, run.life, through
    return history


def _fold_with_blanks(entries: Iterable[Entry]) -> History:
    first, *rest = entries
    history = fold([first])
    blank = Step(0, "", StepKind.STEP, first.at, status=StepStatus.SKIPPED, end=(first.run, 0, ""))
    for entry in rest:
        if entry.step and entry.kind in (*_OPENS_A_STEP, Kind.REWOUND):
            history.steps += [blank] * (entry.step - 1 - len(history.steps))
        history.apply(entry, entry.body())
        if entry.kind == Kind.REWOUND:
            history.set_aside = [step for step in history.set_aside if step is not blank]
    return history


def _entries(run: Run) -> QuerySet[JournalEntry]:
    return JournalEntry.objects.filter(run=run.id, seq__lte=run.head)


def _fetch(rows: QuerySet[JournalEntry], through: EntryFilter | None) -> list[Entry]:
    query, values = backend.sql_of(rows.values_list(*Entry._fields))
    # Not prepared, because a generic plan could not use the partial index on `kind`.
    entries = sql.read_entries(query, [str(v) if isinstance(v, str) else v for v in values], prepare=False)
    return list(map(through, entries)) if through else entries
