"""The API's routes for maintenance windows."""

from datetime import datetime
from typing import Any, Self

from ninja import Status
from pydantic import BaseModel, Field

from holdshort.approvals import run_operations, run_queries
from holdshort.console.api.router import Id, Limit, Paginated, Request, RequestBody, Router, Version, listed
from holdshort.runs import models
from holdshort.runs.db.clock import clock
from holdshort.runs.queries import pagination
from holdshort.runs.values.moments import parse_period

router = Router()


class MaintenanceWindowInput(RequestBody):
    workflow: str | None = None
    start: str = Field(alias="from")
    until: str
    reason: str | None = None


class MaintenanceWindow(BaseModel):
    id: int
    version: int
    workflow: str | None
    start: datetime = Field(serialization_alias="from")
    until: datetime
    reason: str
    by: str

    @classmethod
    def of(cls, window: models.MaintenanceWindow) -> Self:
        return cls(
            id=window.pk,
            version=run_operations.WINDOW_VERSION,
            workflow=window.workflow or None,
            start=window.starts_at,
            until=window.ends_at,
            reason=window.reason,
            by=window.created_by,
        )


@router.get("/maintenance", response=Paginated[MaintenanceWindow], by_alias=True)
def list_windows(request: Request, cursor: str | None = None, limit: Limit = 100) -> dict[str, Any]:
    """Lists the windows that are open or still to come."""
    windows = run_queries.maintenance_windows(request.auth)
    return listed(pagination.page(windows, ("starts_at", "id"), cursor=cursor, limit=limit), MaintenanceWindow.of)


@router.post("/maintenance", response={201: MaintenanceWindow}, by_alias=True)
def schedule_window(request: Request, body: MaintenanceWindowInput) -> Status[MaintenanceWindow]:
    """Schedules a window. Matching runs pause while it is open, and resume after it."""
    starts_at, ends_at = parse_period(body.start, body.until, now=clock.now())
    window = run_operations.schedule_maintenance(
        request.auth, workflow=body.workflow, starts_at=starts_at, ends_at=ends_at, reason=body.reason
    )
    return Status(201, MaintenanceWindow.of(window))


@router.delete("/maintenance/{id}", response={204: None})
def delete_window(request: Request, id: Id, version: Version = None) -> Status[None]:
    run_operations.cancel_maintenance(request.auth, id, version=version)
    return Status(204, None)
