"""Deciding several gates together. A mixed selection is split into sets of like gates, which are decided in turn."""

from collections.abc import Iterable
from urllib.parse import urlencode

from django.http import HttpResponse

from holdshort.approvals.access import rights
from holdshort.approvals.access.rights import Right
from holdshort.approvals.access.sight import Sight
from holdshort.approvals.gates import batches, kinds, listing, standing
from holdshort.approvals.gates.models import Gate
from holdshort.console.asked import choice
from holdshort.console.screens import Request, Screen, form, page, tally
from holdshort.runs.clock import clock
from holdshort.runs.refusals import Invalid
from holdshort.runs.values import printable
from holdshort.runs.vocabulary import GateKind, Verdict

MOST = 50
_DID = {Verdict.APPROVE: "Approved", Verdict.SKIP: "Skipped", Verdict.ABORT: "Aborted the runs of"}


@page(Right.DECIDE)
def show(request: Request) -> Screen:
    """Each gate is shown whole, and the form names the versions that were shown. `like` picks the set."""
    if request.live:
        return Screen("base.html", watches=())
    ids = [printable(id) for id in request.GET.getlist("id")]
    if not 0 < len(ids) <= MOST:
        raise Invalid(f"Choose from 1 to {MOST} gates in the inbox to decide together.")
    found = rights.gates(request.user).filter(id__in=ids).prefetch_related("decisions")
    chosen = Sight(request.user).gates(found.order_by(*listing.MOST_URGENT_FIRST))
    sets, alone = _split(gate for gate in chosen if gate.is_open)
    gates = next((each for each in sets if each[0].id == request.GET.get("like")), sets[0] if sets else [])
    later = [gate for each in sets if each is not gates for gate in each]
    context = {
        "sets": sets,
        "alone": alone,
        "now": clock.now(),
        "gates": [(gate, standing.needs(gate)) for gate in gates],
        "first": gates[0] if gates else None,
        "later": [gate.id for gate in (*later, *alone)] if later else [],
        "settled": [standing.outcome_of(gate) for gate in chosen if not gate.is_open],
        "verdicts": [
            {"verdict": verdict, "words": words, "needs_reason": kinds.needs_reason(gates[0], verdict)}
            for verdict, words in (kinds.verdicts(gates[0]) if gates else {}).items()
            if verdict != Verdict.EDIT
        ],
    }
    return Screen("gates/together.html", context)


@form()  # `batches` checks the right, and records a refusal
def decide(request: Request) -> HttpResponse:
    if not (verdict := choice(request.POST, "verdict", Verdict)):
        raise Invalid("choose one.", field="verdict")
    seen = (text.rpartition("@") for text in request.POST.getlist("gate"))
    versions = {id: int(version) if version.isdecimal() and len(version) < 10 else None for id, _, version in seen}
    outcomes = batches.decide(request.user, versions, verdict, request.POST.get("reason"), revealed=True)
    later = [("id", printable(id, 200)) for id in request.POST.getlist("later")[:MOST]]
    following = f"/selected/gates/?{urlencode(later)}" if later else "/gates/"
    return tally(request, outcomes, _DID[verdict], "gate", following)


def _split(gates: Iterable[Gate]) -> tuple[list[list[Gate]], list[Gate]]:
    """The sets, and the gates that must be opened one by one. Questions come last: a batch cannot answer them."""
    sets: list[list[Gate]] = []
    alone = []
    for gate in gates:
        if gate.masked or batches.why_not_together([gate]):
            alone.append(gate)
        elif like := next((each for each in sets if not batches.why_not_together([each[0], gate])), None):
            like.append(gate)
        else:
            sets.append([gate])
    return sorted(sets, key=lambda each: (each[0].kind == GateKind.QUESTION, -len(each))), alone
