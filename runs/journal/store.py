"""Reads and appends entries."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from typing import Any

from holdshort.runs.db import backend
from holdshort.runs.db.clock import clock
from holdshort.runs.enums import MASK, OF_TEAM, SYSTEM, scope_of
from holdshort.runs.errors import NotFound
from holdshort.runs.journal import sql
from holdshort.runs.journal.hooks import announce_change
from holdshort.runs.labels import RUNS
from holdshort.runs.models import JournalEntry, SystemJournal
from holdshort.runs.state import payloads
from holdshort.runs.state.entries import Entry, EntryFilter, chain
from holdshort.runs.state.history import History, fold
from holdshort.runs.state.lifecycle import Lifecycle
from holdshort.runs.values import Json, dumps, printable

_BATCH = 5000


def read(run_id: str, *, after: int = 0, through: int | None = None) -> Iterator[Entry]:
    """Yields a journal's entries in order. They are fetched in batches, so that no cursor stays open."""
    while True:
        batch = sql.entries(run_id, after=after, through=through, limit=_BATCH)
        yield from batch
        if len(batch) < _BATCH:
            return
        after = batch[-1].seq


def history(run_id: str, *, through: int | None = None, entry_filter: EntryFilter | None = None) -> History:
    """Folds a run's journal, up to the entry `through`, with no cache. Raises `NotFound` if there is no such run."""
    if run_id != SYSTEM and run_id.isprintable() and not scope_of(run_id):
        entries = read(run_id, through=through)
        with suppress(StopIteration):
            folded = fold(map(entry_filter, entries) if entry_filter else entries)
            folded.entry_filter = entry_filter
            return folded
    raise no_such_run(run_id)


def last_entry() -> int:
    """Returns the id of the newest entry of all journals."""
    return backend.execute(f"SELECT max(id) FROM {RUNS}_entry", []).fetchall()[0][0] or 0


def no_such_run(run_id: str) -> NotFound:
    return NotFound(f"There is no run {printable(run_id, 200)!r}.")


def holds(entry: Entry) -> bool:
    """Returns whether this exact entry was committed."""
    return JournalEntry.objects.filter(run=entry.run, seq=entry.seq, hash=entry.hash).exists()


def columns(
    before: Lifecycle, after: Lifecycle, entry: Entry, body: payloads.Payload, cost: float = 0
) -> dict[str, Any]:
    """Returns the columns of the run's row that an entry changes, with their values. `cost` is the run's so far."""
    changed: dict[str, Any] = {}
    if isinstance(body, payloads.OPENING):
        if body.call or not after.concurrent:  # only a first entry has `call`, so the column stays the highest number
            changed = {"step": entry.step, "step_name": body.name}
    elif isinstance(body, payloads.Failed):
        changed = {"error": printable(f"{body.error['type']}: {MASK if after.masked else body.error['message']}", 300)}
    elif isinstance(body, payloads.Completed) and body.continued_as:
        changed = {"continued_as": body.continued_as}
    elif isinstance(body, payloads.Aborted):
        changed = {"error": ""}
    elif isinstance(body, payloads.Rewound):
        changed = {"step": (entry.step or 1) - 1, "step_name": "", "error": ""}
    if more := payloads.cost_of(body):
        changed["cost"] = payloads.add_costs(cost, more)
    if after.masked and not before.masked:  # lists and searches show these columns to every reader
        changed |= {"summary": MASK, "error": ""}
    if after is not before:
        changed |= status_columns(after) | {"lifecycle": dumps(after.stored())}
    return changed


def status_columns(life: Lifecycle) -> dict[str, Any]:
    """Returns the columns that lists and workers filter on."""
    since = datetime.fromisoformat(life.since)
    return {
        "status": str(life.status),
        "since": since,
        "worker": life.worker,
        "waits_on": str(life.wait["kind"]) if life.wait else "",
        "paused_by": life.pause.get("origin", "") if life.pause else "",
        "queued_at": since if life.runnable else None,
        "urgent": life.urgent,
        "masked": life.masked,
        "wake_at": life.wake_at,
    }


def for_team(team: str, payload: dict[str, Json]) -> dict[str, Json]:
    """Returns the payload of an entry outside a run's journal, marked so that only this team sees it."""
    return {OF_TEAM: team, **payload} if team else payload


def append_system_entry(kind: str, payload: dict[str, Json], *, actor: str) -> Entry:
    """Appends to the system journal. Call it in the transaction that makes the change."""
    with backend.atomic():
        tip = SystemJournal.objects.select_for_update().get()
        entry = chain(tip.hash, SYSTEM, tip.head + 1, kind, None, actor, clock.now(), dumps(payload))
        JournalEntry.objects.create(**entry._asdict())
        SystemJournal.objects.update(head=entry.seq, hash=entry.hash)
        announce_change(SYSTEM)
        return entry
