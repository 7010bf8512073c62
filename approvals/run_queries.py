"""Reads runs for a user: only those that the user may see, with their values masked.

A `Run` row needs no masking here, since its `summary` and `error` are blanked when the run becomes sensitive.
"""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from django.db.models import Count, Min, Q, QuerySet

from holdshort.approvals.access import masks, permissions
from holdshort.approvals.access.masker import Masker
from holdshort.approvals.access.models import User
from holdshort.runs.apps import runs_app
from holdshort.runs.db import backend
from holdshort.runs.enums import MASK, Status
from holdshort.runs.journal import reader
from holdshort.runs.journal.transitions import descendants
from holdshort.runs.models import (
    CatalogueEntry,
    Effect,
    JournalEntry,
    LiveOutput,
    MaintenanceWindow,
    Run,
    WorkerProcess,
)
from holdshort.runs.operations import budgets, catalogue, continuation, maintenance
from holdshort.runs.queries import counts, pagination, runs
from holdshort.runs.queries.pagination import Page
from holdshort.runs.queries.runs import RunIO
from holdshort.runs.search import facts
from holdshort.runs.state.entries import Entry
from holdshort.runs.state.history import History
from holdshort.runs.values import Json, printable
from holdshort.runs.workers import heartbeat

get = permissions.run
highest_step = reader.highest_step
total_cost = budgets.total


@dataclass(frozen=True)
class RunDetail:
    run: Run
    io: RunIO
    masked: bool


def search(
    user: User,
    *,
    status: Status | None = None,
    workflow: str = "",
    parent: str = "",
    chain: str = "",
    team: str = "",
    query: str = "",
    chains_as_one: bool = False,
) -> "RunList":
    """Finds runs. Each word of `query` must be in a run's id or workflow, or in its input or error if not masked.

    `chains_as_one` leaves out the runs that have continued as others, unless `chain` or `query` asks for them.
    """
    rows = runs.matching(permissions.runs(user), workflow=workflow, parent=parent)
    rows = rows.filter(team=printable(team.strip().lower()), team__gt="") if team.strip() else rows
    found = runs.search(rows.filter(chain=printable(chain), chain__gt="") if chain else rows, query)
    return RunList(user, found.rows, status, found.many, chains_as_one and not (chain or query.strip()))


def current_id(user: User, run_id: str) -> str:
    """Returns the id of the run that this one has since continued as, or else the same id."""
    return get(user, continuation.current_id(run_id)).id


@dataclass(frozen=True)
class RunList:
    """The result of `search`. Nothing is read until a method is called."""

    _user: User
    _rows: QuerySet[Run]  # of any status
    _status: Status | None
    too_many_to_count: bool
    _chains_as_one: bool

    def page(self, *, cursor: str | None = None, limit: int = 50) -> Page[Run]:
        """Returns a page of the runs, newest first."""
        rows = runs.matching(self._rows, status=self._status)
        rows = rows.filter(continued_as="") if self._chains_as_one else rows
        return pagination.page(rows, runs.NEWEST_FIRST, cursor=cursor, limit=limit)

    def details(self, *, cursor: str | None = None, limit: int = 50) -> Page[RunDetail]:
        """Returns a page of the runs with their input and outcome. It ends early if those are large."""
        page = self.page(cursor=cursor, limit=limit)
        page = page.within_budget(runs.sizes_of_ends(page.items))
        return Page(details(self._user, page.items), page.next)

    def count_by_status(self) -> dict[Status, int]:
        """Counts the matches of every status, not only of the one that was asked for."""
        found = dict.fromkeys(Status, 0) if self.too_many_to_count else counts.by_status(self._rows)
        if self._chains_as_one:  # subtracted, so that the others are still counted from an index alone
            found[Status.COMPLETED] -= self._rows.filter(chain__gt="", continued_as__gt="").count()
        return found


def details(user: User, rows: Sequence[Run]) -> list[RunDetail]:
    """Returns each run with its input, output and error."""
    io, hidden = runs.ends(rows), Masker(user).hidden([run.id for run in rows])
    io |= {id: RunIO(**masks.fields(vars(io[id]))) for id in hidden}
    return [RunDetail(run, io[run.id], run.id in hidden) for run in rows]


def live_output(user: User, run: Run) -> list[dict[str, Json]]:
    """Returns what the run's steps in flight have printed.

    A step's labels reach its run only with its result. Until then nobody can reveal the run, so the text is masked.
    """
    rows = LiveOutput.objects.filter(run=run.id, worker=run.worker) if run.worker else ()
    steps = [step for row in rows for step in row.steps]
    if not steps:
        return []
    # The run may have become sensitive since its row was read, and the page of one that was not is shared by a role.
    hidden = Masker(user if run.masked else None).hidden([run.id])
    return [step | {"text": MASK} if hidden or (step["sensitive"] and not run.masked) else step for step in steps]


def among(user: User, ids: Collection[str]) -> dict[str, Run]:
    return permissions.runs(user).in_bulk(ids)


def running(user: User, limit: int) -> list[Run]:
    """Returns the newest runs that a worker holds."""
    return list(permissions.runs(user).filter(worker__gt="").order_by(*runs.NEWEST_FIRST)[:limit])


def teams(user: User) -> list[str]:
    """Returns the teams that the user may see and that a workflow names, for a list's filter."""
    named = {row.options.get("team", "") for row in catalogue.listed("workflow")}
    return sorted(team for team in named if team and permissions.is_in(user, team))


def startable(user: User) -> list[CatalogueEntry]:
    """Returns the workflows but those of other teams. An agent may start any."""
    rows = catalogue.listed("workflow")
    return (
        [row for row in rows if permissions.is_in(user, row.options.get("team", ""))]
        if permissions.may_read(user)
        else rows
    )


def workflow_to_start(user: User, name: str) -> CatalogueEntry:
    """Returns the workflow of this name. Raises `Forbidden` if it is of a team that the user is not in."""
    found = catalogue.workflow(name)
    permissions.require_may_start(user, found.options.get("team", ""))
    return found


def unserved(user: User, served: set[str], limit: int) -> list[str]:
    """Returns workflows that have queued runs, and are not among those that live workers serve."""
    return heartbeat.unserved(served, permissions.of_teams(user), limit=limit)


def live_workers(user: User) -> list[WorkerProcess]:
    """Returns the live workers, without the runs that the user may not see in what they report."""
    workers = heartbeat.alive()
    if permissions.teams(user) is None:
        return workers
    for worker in workers:
        state = worker.state
        stalled, left = state.get("stalled", []), state.get("left_behind", [])
        blocker = state["blocked_loop"]["task"].rpartition(" of run ")[2] if state.get("blocked_loop") else ""
        seen = among(user, [*worker.doing, *stalled, *(each["run"] for each in left), blocker])
        worker.doing = {run: step for run, step in worker.doing.items() if run in seen}
        state["stalled"] = [run for run in stalled if run in seen]
        state["left_behind"] = [each for each in left if each["run"] in seen]
        if blocker and blocker not in seen:
            state["blocked_loop"]["task"] = "a step"
    return workers


def silent_workers(user: User, alive: Sequence[WorkerProcess], limit: int) -> list[dict[str, Any]]:
    """Returns the `id`, `host` and `beat_at` of the workers that are not among `alive`, last heard first."""
    permissions.require(user, permissions.Permission.READ)
    silent = WorkerProcess.objects.exclude(id__in=[worker.id for worker in alive]).order_by("-beat_at")
    return [dict(row) for row in silent.values("id", "host", "beat_at")[:limit]]


def maintenance_windows(user: User) -> QuerySet[MaintenanceWindow]:
    """Returns the windows that are open or still to come. All teams see them."""
    permissions.require(user, permissions.Permission.READ)
    return maintenance.windows()


def queues(user: User) -> dict[str, Any]:
    """Returns the `count` of queued runs, and the time that the `oldest` was queued, by workflow."""
    queued = permissions.runs(user).filter(queued_at__isnull=False).values("route")
    return {row["route"]: row for row in queued.annotate(count=Count("*"), oldest=Min("queued_at"))}


def busy_descendants(user: User, run: Run) -> list[Run]:
    """Returns one descendant that is running or undoing, if there is any."""
    return list((descendants(run) & permissions.runs(user)).filter(Q(worker__gt="") | Q(status=Status.UNDOING))[:1])


def is_tree_masked(user: User, run: Run) -> bool:
    return Masker(user).hides_tree(run)


@contextmanager
def history(
    user: User, run: Run, *, steps: Collection[int] | None = None, memory_of: int | None = None
) -> Iterator[History]:
    """Yields the run's history. `steps` and `memory_of` are as for `HistoryReader.read`."""
    masker, read = Masker(user), partial(runs_app().histories.read, run, steps=steps, memory_of=memory_of)
    if not masker.hides(run):
        with read() as found:
            # The history may be newer than the row, and have met a label since.
            if not (found.life.masked and masker.hidden([run.id])):
                yield found
                return
    with read(through=masks.entry) as found:
        yield found


def journal(user: User, run: Run, *, after: int, cursor: str | None, limit: int) -> Page[Entry]:
    """Returns a page of the run's entries, from the one after seq `after`."""
    rows = JournalEntry.objects.filter(run=run.id, seq__gt=after)
    page = pagination.page(pagination.measured(rows, "payload"), ("seq",), cursor=cursor, limit=limit)
    page = pagination.loaded(page, rows)
    return Page(Masker(user).entries(page.items), page.next)


def decisions(user: User, run: Run, limit: int) -> list[Entry]:
    """Returns the entries of people's decisions and interventions, newest first."""
    return reader.decisions(run, limit, through=masks.entry if Masker(user).hides(run) else None)


def effects(user: User, run: Run, limit: int, *, mask_all: bool = False) -> list[dict[str, object]]:
    """Returns the run, step, title and state of each side effect of the run and its descendants, newest first."""
    ours = Q(run=run) | Q(run__in=descendants(run))
    # A run that continues as another hands over the effects that no step accounts for. Both list them.
    rows = Effect.objects.filter(ours | Q(root=run.id) if run.chain else ours & Q(root=run.root)).order_by(
        "-at", "-step"
    )
    found = list(rows.values("run", "step", "title", "action", "state", "undo_started")[:limit])
    hidden = Masker(user, mask_all=mask_all).hidden({effect["run"] for effect in found})
    return [{**e, "title": masks.title(e["action"]) if e["run"] in hidden else e["title"]} for e in found]


def search_facts(user: User, query: str, limit: int) -> list[facts.Fact]:
    """Finds facts in the memory of all runs that are not sensitive, newest first."""
    permissions.require(user, permissions.Permission.READ)
    return facts.matching(query, limit, permissions.entries(user))


def heads(run_ids: list[str]) -> list[tuple[str, int]]:
    """Returns each run's id and head. It takes no user, since it only tells a long poll when to ask its view again."""
    chunks = backend.chunks(run_ids, 5000)
    return [row for chunk in chunks for row in Run.objects.filter(id__in=chunk).values_list("id", "head")]
