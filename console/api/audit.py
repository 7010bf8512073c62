"""The audit trail."""

from typing import Any, Literal

from django.http import StreamingHttpResponse
from pydantic import BaseModel

from holdshort.approvals.access.sight import Sight
from holdshort.approvals.audit import listing, watching
from holdshort.console import downloads
from holdshort.console.api import shapes
from holdshort.console.api.routing import Flag, Limit, Listed, Request, Router, Sent, moment
from holdshort.runs.vocabulary import Verdict

router = Router()


@router.get("/audit", response=Listed[shapes.Entry])
def list_audit(
    request: Request,
    run: str = "",
    actor: str = "",
    kind: str = "",
    action: str = "",
    verdict: Verdict | None = None,
    since: str = "",
    until: str = "",
    q: str = "",
    people: bool = False,
    cursor: str | None = None,
    limit: Limit = 100,
) -> dict[str, Any]:
    """Entries of all journals, newest first. `people` keeps only what users decided and changed."""
    wanted = listing.Filter(
        run=run,
        actor=actor,
        kind=kind,
        action=action,
        verdict=verdict,
        since=moment(since, "since") if since else None,
        until=moment(until, "until", end=True) if until else None,
        query=q,
        people=people,
    )
    return shapes.Entry.page(Sight(request.auth), listing.page(request.auth, wanted, cursor=cursor, limit=limit))


class Export(Sent):
    format: Literal["jsonl", "csv"] = "jsonl"
    reveal: Flag = False


class Verification(BaseModel):
    problem: str
    run: str
    seq: int | None
    entries: int
    journals: int
    seals: int
    notes: list[str]


_FILE = {"description": "The trail", "content": {media: {} for media in ("application/jsonl", "text/csv")}}


@router.post("/audit/export", openapi_extra={"responses": {200: _FILE}})
def export_audit(request: Request, body: Export) -> StreamingHttpResponse:
    """The whole trail, ending in a fresh seal. The export is itself recorded."""
    return downloads.audit_trail(request, request.auth, body.format, reveal=body.reveal)


@router.post("/audit/verify", response=Verification)
def verify_audit(request: Request) -> dict[str, Any]:
    """`problem` is empty if the trail is intact. Otherwise it names the first bad entry, and an alert is raised."""
    return vars(watching.verify_as(request.auth))
