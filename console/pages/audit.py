"""Who did what, and why."""

from typing import Any

from holdshort.approvals.audit import listing, sentences
from holdshort.console.screens import Request, Screen, choice, moment, page
from holdshort.runs import paging
from holdshort.runs.entries import Entry
from holdshort.runs.models import JournalEntry
from holdshort.runs.refusals import Invalid
from holdshort.runs.values import loads
from holdshort.runs.vocabulary import Verdict

_FILTERS = ("q", "actor", "action", "verdict", "run", "kind", "since", "until")


@page()
def show(request: Request) -> Screen:
    asked = request.GET
    context: dict[str, Any] = {
        "verdicts": [("", "Any"), *((verdict, verdict.capitalize()) for verdict in Verdict)],
        "filtered": any(asked.get(name) for name in _FILTERS),
    }
    try:
        found = listing.entries(request.user, wanted(request))
        shown = paging.page(found, listing.NEWEST_FIRST, cursor=asked.get("cursor"))
    except Invalid as problem:
        return Screen("audit.html", context | {"problem": problem}, watches=(), status=422)
    return Screen("audit.html", context | {"page": shown, "rows": list(map(_row, shown.items))}, personal=False)


def wanted(request: Request) -> listing.Filter:
    typed = {name: request.GET.get(name, "").strip() for name in _FILTERS}
    return listing.Filter(
        run=typed["run"],
        actor=typed["actor"],
        kind=typed["kind"],
        action=typed["action"],
        query=typed["q"],
        verdict=choice(request.GET, "verdict", Verdict),
        since=moment(request, typed["since"], field="since"),
        until=moment(request, typed["until"], field="until", end=True),
        people=not (request.GET.get("all") or typed["actor"] or typed["kind"]),
    )


def _row(row: JournalEntry) -> dict[str, Any]:
    entry, said = Entry._make(getattr(row, name) for name in Entry._fields), loads(row.payload)
    return {"id": row.pk, "entry": entry, "deed": sentences.deed(entry), "said": said, "gate": said.get("gate")}
