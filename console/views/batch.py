"""The page for deciding several gates together. A mixed selection is split into sets, which are decided in turn."""

from collections.abc import Iterable
from urllib.parse import urlencode

from django.http import HttpResponse
from django.urls import reverse

from holdshort.approvals import bulk
from holdshort.approvals.access.permissions import Permission
from holdshort.approvals.gates import batches, kinds, status
from holdshort.approvals.gates import queries as gate_queries
from holdshort.approvals.gates.models import Gate
from holdshort.console.forms.gates import BatchDecisionForm, InboxFilterForm
from holdshort.console.http.decorators import PageResponse, Request, counted, done, form, page, warn_of_failures
from holdshort.console.http.params import previewed
from holdshort.runs.db.clock import clock
from holdshort.runs.enums import GateKind, Verdict
from holdshort.runs.errors import Invalid
from holdshort.runs.values import printable
from holdshort.runs.values.text import shorten

_SET_SIZE = 50  # each gate of a set is shown whole, so a larger selection makes several sets
_DID = {Verdict.APPROVE: "Approved", Verdict.SKIP: "Skipped", Verdict.ABORT: "Aborted the runs of"}


@page(Permission.DECIDE)
def show(request: Request) -> PageResponse:
    """Shows one set of the selected gates. `like` picks the set, and `out` names the gates that were unticked."""
    if request.live:
        return PageResponse("base.html", watches=())
    ids = bulk.checked(map(printable, request.GET.getlist("id")))
    chosen = gate_queries.among(request.user, ids)
    sets, alone = _split(gate for gate in chosen if gate.is_open)
    gates = next((each for each in sets if each[0].id == request.GET.get("like")), sets[0] if sets else [])
    later = [gate for each in sets if each is not gates for gate in each]
    context = {
        "sets": sets,
        "out": [id for id in request.GET.getlist("out") if id in ids],
        "filter_query": InboxFilterForm.query_string(request),
        "alone": alone,
        "now": clock.now(),
        "gates": [(gate, status.needs(gate)) for gate in gates],
        "first": gates[0] if gates else None,
        "later": [gate.id for gate in (*later, *alone)] if later else [],
        "settled": [status.outcome_of(gate) for gate in chosen if not gate.is_open],
        "verdicts": [
            {"verdict": verdict, "words": words, "needs_reason": kinds.needs_reason(gates[0], verdict)}
            for verdict, words in (kinds.verdicts(gates[0]) if gates else {}).items()
            if verdict != Verdict.EDIT
        ],
    }
    return PageResponse("gates/batch.html", context)


@form(Permission.DECIDE)
def preview(request: Request) -> PageResponse:
    """Names the gates that the verdict would go to, with the digest that the decision must carry."""
    data = BatchDecisionForm.read(request)
    verdict, versions = data["verdict"], data["gate"]
    gates = gate_queries.among(request.user, bulk.checked(versions)) if versions else []
    context = {"digest": batches.digest_of(versions, verdict), "gates": gates} if verdict else {}
    words = kinds.verdicts(gates[0]).get(verdict) if verdict and gates else ""
    return PageResponse("gates/batch_preview.html", context | {"words": words})


@form()  # `batches.decide` checks the permission, and records a refusal
def decide(request: Request) -> HttpResponse:
    data, filter_query = BatchDecisionForm.read(request), InboxFilterForm.query_string(request)
    verdict, versions = data["verdict"], data["gate"]
    if not verdict:
        raise Invalid("choose one.", field="verdict")
    outcomes = batches.decide(request.user, versions, verdict, data["reason"], revealed=True, digest=previewed(request))
    gates = {gate.id: gate for gate in gate_queries.among(request.user, versions)}
    warn_of_failures(request, outcomes, {id: f"“{shorten(gate.title, 60)}”" for id, gate in gates.items()})

    decided = [gates[id] for id, error in outcomes.items() if not error]
    still_open = sum(gate.is_open for gate in decided)
    said = [f"{_DID[verdict]} {counted(len(decided) - still_open, 'gate')}."] if still_open < len(decided) else []
    if still_open:
        said.append(f"Your approval of {counted(still_open, 'gate')} is recorded. More approvals are needed.")
    rest = {"id": data["later"], "out": data["out"]} if data["later"] else {}
    query = "&".join(filter(None, (urlencode(rest, doseq=True, errors="replace"), filter_query)))
    url = reverse("holdshort:batch" if rest else "holdshort:inbox")
    return done(request, f"{url}?{query}" if query else url, " ".join(said))


def _split(gates: Iterable[Gate]) -> tuple[list[list[Gate]], list[Gate]]:
    """Returns the sets, and the gates to open one by one. Questions come last, since a batch cannot answer them."""
    sets: list[list[Gate]] = []
    alone = []
    for gate in gates:
        if gate.masked or batches.check_together([gate]):
            alone.append(gate)
        elif like := next(
            (each for each in sets if len(each) < _SET_SIZE and not batches.check_together([each[0], gate])), None
        ):
            like.append(gate)
        else:
            sets.append([gate])
    return sorted(sets, key=lambda each: (each[0].kind == GateKind.QUESTION, -len(each))), alone
