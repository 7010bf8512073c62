"""The API's routes for schedules."""

from datetime import datetime
from typing import Any, Self

from ninja import Status
from pydantic import BaseModel

from holdshort.approvals.schedules import operations, queries
from holdshort.approvals.schedules.models import Overlap
from holdshort.console.api import schemas
from holdshort.console.api.router import (
    Limit,
    Paginated,
    ReasonRequest,
    Request,
    RequestBody,
    Router,
    Version,
    Whole,
    listed,
)
from holdshort.console.api.runs import get_run
from holdshort.runs import enums
from holdshort.runs.values import Json

router = Router()

_NO_REASON = ReasonRequest()


class ScheduleInput(RequestBody):
    name: str | None = None
    workflow: str | None = None
    input: dict[str, Json] | None = None
    cron: str | None = None
    every: Json = None
    timezone: str | None = None
    overlap: Overlap | None = None
    catch_up: Json = None

    def parts(self) -> dict[str, Json]:
        return {name: getattr(self, name) for name in self.model_fields_set - {"version"}}


class ScheduleUpdate(ScheduleInput):
    """A change to a schedule. With `version`, it gives 409 if someone has changed the schedule since."""

    version: Whole | None = None


class ScheduledRun(BaseModel):
    id: str
    status: enums.Status
    created_at: datetime


class MissedTime(BaseModel):
    at: datetime
    why: str


class Schedule(BaseModel):
    id: int
    name: str
    version: int
    sentence: str
    workflow: str
    team: str | None
    input: dict[str, Json]
    masked: bool
    cron: str | None
    every: str | None
    timezone: str
    overlap: Overlap
    catch_up: str | None
    paused: bool
    next_times: list[datetime]
    last_runs: list[ScheduledRun]
    last_missed: MissedTime | None
    starters: list[str]
    changed_by: str
    changed_at: datetime

    @classmethod
    def of(cls, detail: queries.ScheduleDetail) -> Self:
        row, columns = detail.schedule, ("id", "version", "input", "paused", "starters", "changed_by", "changed_at")
        return cls(
            **row.written(),
            **{name: getattr(row, name) for name in columns},
            sentence=detail.sentence,
            team=row.team or None,
            masked=detail.masked,
            next_times=detail.coming,
            last_runs=[ScheduledRun.model_validate(run, from_attributes=True) for run in detail.runs],
            last_missed=MissedTime(at=row.missed_at, why=row.missed_why) if row.missed_at else None,
        )


@router.get("/schedules", response=Paginated[Schedule])
def list_schedules(request: Request, cursor: str | None = None, limit: Limit = 100) -> dict[str, Any]:
    return listed(queries.page(request.auth, cursor=cursor, limit=limit), Schedule.of)


@router.post("/schedules", response={201: Schedule})
def add_schedule(request: Request, body: ScheduleInput) -> Status[Schedule]:
    """Adds a schedule. It needs `name`, `workflow`, and either `cron` or `every`."""
    return Status(201, get_schedule(request, str(operations.add(request.auth, body.parts()).pk)))


@router.get("/schedules/{id}", response=Schedule)
def get_schedule(request: Request, id: str) -> Schedule:
    """Returns the schedule with this id or name."""
    return Schedule.of(queries.get(request.auth, id))


@router.patch("/schedules/{id}", response=Schedule)
def change_schedule(request: Request, id: str, body: ScheduleUpdate) -> Schedule:
    """Changes the given fields. Null resets a field to its default."""
    return get_schedule(request, str(operations.change(request.auth, id, body.parts(), version=body.version).pk))


@router.delete("/schedules/{id}", response={204: None})
def delete_schedule(request: Request, id: str, version: Version = None) -> Status[None]:
    """Deletes a schedule, and aborts the runs that it has queued."""
    operations.delete(request.auth, id, version=version)
    return Status(204, None)


@router.post("/schedules/{id}/pause", response=Schedule)
def pause_schedule(request: Request, id: str, body: ReasonRequest = _NO_REASON) -> Schedule:
    operations.pause(request.auth, id, reason=body.reason)
    return get_schedule(request, id)


@router.post("/schedules/{id}/resume", response=Schedule)
def resume_schedule(request: Request, id: str, body: ReasonRequest = _NO_REASON) -> Schedule:
    operations.resume(request.auth, id, reason=body.reason)
    return get_schedule(request, id)


@router.post("/schedules/{id}/run", response={201: schemas.Run})
def run_schedule(request: Request, id: str, body: ReasonRequest = _NO_REASON) -> Status[schemas.Run]:
    """Starts one more run now. It gives 409 if the schedule skips overlaps, and an earlier run has not ended."""
    return Status(201, get_run(request, operations.run_now(request.auth, id, reason=body.reason).id))
