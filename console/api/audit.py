"""The audit trail."""

from typing import Any

from holdshort.approvals.audit import listing
from holdshort.console.api import shapes
from holdshort.console.api.routing import Limit, Listed, Request, Router, listed, moment
from holdshort.runs import paging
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
    entries = listing.entries(request.auth, wanted)
    return listed(paging.page(entries, listing.NEWEST_FIRST, cursor=cursor, limit=limit), shapes.Entry.of)
