"""Routes that start runs, and read their steps, memory and journals."""

from contextlib import AbstractContextManager
from typing import Annotated, Any

from ninja import Query, Status
from pydantic import BaseModel, Field

from holdshort.approvals import run_operations, run_queries
from holdshort.console.api import schemas
from holdshort.console.api.router import Limit, Paginated, ReasonRequest, Request, RequestBody, Router, listed, moment
from holdshort.runs import enums
from holdshort.runs.enums import MemoryKind
from holdshort.runs.queries import memory as memory_queries
from holdshort.runs.queries import pagination
from holdshort.runs.state.history import History
from holdshort.runs.values import Json

router = Router()

Place = Annotated[int, Query(), Field(ge=0, lt=2**31)]


class StartRequest(RequestBody):
    workflow: str
    input: dict[str, Json] = {}
    id: str | None = None
    memory: dict[str, Json] | None = None
    start_at: str | None = None


class Workflow(BaseModel):
    name: str
    description: str
    input_schema: Json
    options: Json


class MemoryDifference(BaseModel):
    key: str
    before: schemas.Memory | None
    after: schemas.Memory | None


class MemoryLineage(BaseModel):
    entry: schemas.Memory
    written_by: int | None
    read_by: list[int]
    earlier: list[schemas.Memory]


@router.get("/workflows", response=Paginated[Workflow])
def list_workflows(request: Request, cursor: str | None = None, limit: Limit = 100) -> dict[str, Any]:
    return listed(
        pagination.part(run_queries.startable(request.auth), cursor=cursor, limit=limit),
        lambda row: Workflow(name=row.name, description=row.description, input_schema=row.schema, options=row.options),
    )


@router.post("/runs", response={200: schemas.Run, 201: schemas.Run})
def start_run(request: Request, body: StartRequest) -> Status[schemas.Run]:
    """Starts a run, with 201. The same `id` and input return the existing run with 200; other input gives 409.

    With `start_at`, the run waits until then.
    """
    start_at = None if body.start_at is None else moment(body.start_at, "start_at")
    run, new = run_operations.start(
        request.auth, body.workflow, body.input, id=body.id, memory=body.memory, start_at=start_at
    )
    return Status(201 if new else 200, schemas.Run.of(*run_queries.details(request.auth, [run])))


@router.get("/runs", response=Paginated[schemas.Run])
def list_runs(
    request: Request,
    status: enums.Status | None = None,
    workflow: str = "",
    parent: str = "",
    chain: str = "",
    team: str = "",
    q: str = "",
    cursor: str | None = None,
    limit: Limit = 50,
) -> dict[str, Any]:
    """Lists runs, newest first."""
    found = run_queries.search(
        request.auth, status=status, workflow=workflow, parent=parent, chain=chain, team=team, query=q
    )
    page = found.details(cursor=cursor, limit=limit)
    return {"items": [schemas.Run.of(detail) for detail in page.items], "next": page.next}


@router.get("/runs/{id}", response=schemas.RunWithCost)
def get_run(request: Request, id: str) -> schemas.Run:
    run = run_queries.get(request.auth, id)
    shown = schemas.RunWithCost.of(*run_queries.details(request.auth, [run]))
    shown.total_cost = run_queries.total_cost(run)
    return shown


@router.get("/runs/{id}/steps", response=Paginated[schemas.Step])
def list_steps(
    request: Request, id: str, all: bool = False, cursor: str | None = None, limit: Limit = 500
) -> dict[str, Any]:
    """Lists a run's steps in order. With `all`, steps that were set aside come before their replacements."""
    with _history(request, id) as history:
        steps = sorted([*history.set_aside, *history.steps], key=lambda step: step.number) if all else history.steps
        recall = memory_queries.recall_of(history)
        return listed(pagination.part(steps, cursor=cursor, limit=limit), lambda step: schemas.Step.of(recall, step))


@router.get("/runs/{id}/memory", response=Paginated[schemas.Memory])
def list_memory(
    request: Request,
    id: str,
    at: int | None = None,
    q: str = "",
    kind: MemoryKind | None = None,
    cursor: str | None = None,
    limit: Limit = 500,
) -> dict[str, Any]:
    """Lists a run's memory after step `at`, or now. Oldest first; with `q`, best match first."""
    with _history(request, id) as history:
        known = memory_queries.memory_at(history, at, query=q, kind=kind)
        return listed(pagination.part(known, cursor=cursor, limit=limit), schemas.Memory.of)


@router.get("/runs/{id}/memory/difference", response=Paginated[MemoryDifference])
def compare_memory(
    request: Request,
    id: str,
    since: int,
    at: int | None = None,
    kind: MemoryKind | None = None,
    cursor: str | None = None,
    limit: Limit = 500,
) -> dict[str, Any]:
    """Lists the memory that was added, changed or removed between two checkpoints."""

    def show(found: memory_queries.Difference) -> MemoryDifference:
        before, after = (schemas.Memory.of(side) if side else None for side in (found.before, found.after))
        return MemoryDifference(key=found.key, before=before, after=after)

    with _history(request, id) as history:
        changed = memory_queries.difference(history, since, at, kind=kind)
        return listed(pagination.part(changed, cursor=cursor, limit=limit), show)


@router.get("/runs/{id}/memory/lineage", response=MemoryLineage)
def trace_memory(request: Request, id: str, entry: str) -> MemoryLineage:
    """Says which step wrote the memory entry with this id, which steps read it, and what its key held before."""
    with _history(request, id) as history:
        found = memory_queries.lineage(history, entry)
    return MemoryLineage(
        entry=schemas.Memory.of(found.memory),
        written_by=found.writer.number if found.writer else None,
        read_by=sorted({step.number for step in found.readers}),
        earlier=[schemas.Memory.of(earlier) for earlier in found.earlier],
    )


@router.get("/runs/{id}/journal", response=Paginated[schemas.Entry])
def list_entries(
    request: Request, id: str, after: Place = 0, cursor: str | None = None, limit: Limit = 500
) -> dict[str, Any]:
    """Lists a run's entries in order, from the one after seq `after`."""
    run = run_queries.get(request.auth, id)
    return schemas.Entry.page(run_queries.journal(request.auth, run, after=after, cursor=cursor, limit=limit))


@router.post("/runs/{id}/reveal", response={200: schemas.Run, 204: None})
def reveal_run(request: Request, id: str, body: ReasonRequest) -> schemas.Run | Status[None]:
    """Shows the caller the sensitive values of this run's tree for half an hour. This is recorded.

    A caller who may see only one of the run's gates gets 204, and not the run.
    """
    run_operations.reveal(request.auth, id, reason=body.reason)
    return get_run(request, id) if run_queries.among(request.auth, [id]) else Status(204, None)


def _history(request: Request, id: str) -> AbstractContextManager[History]:
    return run_queries.history(request.auth, run_queries.get(request.auth, id))
