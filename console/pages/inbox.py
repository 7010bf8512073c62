"""The inbox: what to decide next, and doing one thing to several gates."""

from django.db.models import QuerySet
from django.http import HttpResponse

from holdshort.approvals.access import rights
from holdshort.approvals.access.models import User
from holdshort.approvals.access.rights import Right
from holdshort.approvals.access.sight import Sight
from holdshort.approvals.gates import assigning, batches, kinds, listing, standing
from holdshort.approvals.gates.models import Gate
from holdshort.approvals.many import for_each
from holdshort.console import welcome
from holdshort.console.screens import Request, Screen, back, choice, form, page, tally
from holdshort.runs import paging
from holdshort.runs.clock import clock
from holdshort.runs.refusals import Invalid
from holdshort.runs.values import printable
from holdshort.runs.vocabulary import GateKind, GateStatus, Verdict

MOST_TOGETHER = 50
LARGE = ("proposed", "arguments", "schema", "memory", "context", "value", "demands", "labels", "template")
_DID = {Verdict.APPROVE: "Approved", Verdict.SKIP: "Skipped", Verdict.ABORT: "Aborted the runs of"}


def open_gates(user: User) -> QuerySet[Gate]:
    """With only what a row shows."""
    return rights.gates(user).filter(status=GateStatus.OPEN).defer(*LARGE)


@page()
def show(request: Request) -> Screen:
    user, asked = request.user, request.GET
    everyones = open_gates(user)
    mine = listing.mine(everyones, user)
    tab = asked.get("tab") or ("mine" if rights.may(user, Right.DECIDE) else "all")
    if tab == "settled":
        gates = rights.gates(user).filter(settled_at__isnull=False).defer(*LARGE)
    else:
        gates = mine if tab == "mine" else everyones
    found = listing.matching(gates, kind=choice(asked, "kind", GateKind), query=asked.get("q", ""))
    order = listing.LAST_SETTLED_FIRST if tab == "settled" else listing.MOST_URGENT_FIRST
    context = {
        "tab": tab,
        "page": Sight(user).page(paging.page(found, order, cursor=asked.get("cursor"))),
        "mine": mine.count(),
        "all": everyones.count(),
        "ever": Gate.objects.exists,
        "filtered": asked.get("q") or asked.get("kind") or asked.get("cursor"),
        "kinds": list(GateKind),
        "now": clock.now(),
        "guide": welcome.guides(request),
        "deciders": [] if request.live else deciders(),
    }
    return Screen("gates/inbox.html", context)


@page(Right.DECIDE)
def together(request: Request) -> Screen:
    """Each gate is shown whole, and the form names the versions that were shown."""
    if request.live:
        return Screen("base.html", watches=())
    ids = [printable(id) for id in request.GET.getlist("id")]
    if not 0 < len(ids) <= MOST_TOGETHER:
        raise Invalid(f"Choose from 1 to {MOST_TOGETHER} gates in the inbox to decide together.")
    found = rights.gates(request.user).filter(id__in=ids).prefetch_related("decisions")
    chosen = Sight(request.user).gates(found.order_by(*listing.MOST_URGENT_FIRST))
    gates = [gate for gate in chosen if gate.is_open]
    verdicts = kinds.verdicts(gates[0]) if gates else {}
    context = {
        "gates": [(gate, standing.needs(gate)) for gate in gates],
        "settled": [standing.outcome_of(gate) for gate in chosen if not gate.is_open],
        "obstacle": _why_not_together(gates),
        "verdicts": [
            {"verdict": verdict, "words": words, "needs_reason": kinds.needs_reason(gates[0], verdict)}
            for verdict, words in verdicts.items()
            if verdict != Verdict.EDIT
        ],
    }
    return Screen("gates/together.html", context)


def _why_not_together(gates: list[Gate]) -> str:
    if any(gate.masked for gate in gates):
        return "Some of these gates have masked values. Open each of those, and reveal them there."
    return batches.why_not_together(gates) if gates else "None of these gates is open any more."


@form()  # `batches` checks the right, and records a refusal
def decide_together(request: Request) -> HttpResponse:
    if not (verdict := choice(request.POST, "verdict", Verdict)):
        raise Invalid("choose one.", field="verdict")
    seen = (text.rpartition("@") for text in request.POST.getlist("gate"))
    versions = {id: int(version) if version.isdecimal() and len(version) < 10 else None for id, _, version in seen}
    outcomes = batches.decide(request.user, versions, verdict, request.POST.get("reason"))
    return tally(request, outcomes, _DID[verdict], "gate", "/gates/")


@form(Right.DECIDE)
def hand_over(request: Request) -> HttpResponse:
    to, note = request.POST.get("to") or None, request.POST.get("note")
    outcomes = for_each(request.POST.getlist("id"), lambda id: assigning.assign(request.user, id, to, note=note))
    return tally(request, outcomes, f"Handed {to}" if to else "Unassigned", "gate", back(request, "/gates/"))


def deciders() -> list[tuple[str, str]]:
    return [*((user.name, user.name) for user in assigning.deciders()), ("", "Nobody in particular")]
