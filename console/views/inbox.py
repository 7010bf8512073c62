"""The inbox, which lists gates, and the form that assigns them."""

from dataclasses import replace
from functools import partial

from django.http import HttpResponse
from django.urls import reverse

from holdshort.approvals import run_queries
from holdshort.approvals.access import permissions
from holdshort.approvals.access.permissions import Permission
from holdshort.approvals.bulk import for_each
from holdshort.approvals.gates import assignment
from holdshort.approvals.gates import queries as gate_queries
from holdshort.approvals.gates import status as gate_status
from holdshort.approvals.gates.models import Gate
from holdshort.approvals.gates.requirements import Audience
from holdshort.console.forms.gates import AssignmentForm, InboxFilterForm
from holdshort.console.http.decorators import PageResponse, Request, back, done_in_bulk, form, once, page, warn
from holdshort.runs.db.clock import clock
from holdshort.runs.enums import GateKind
from holdshort.runs.queries import pagination
from holdshort.runs.queries.pagination import Page

_SHARED = 150  # a round of live updates reads this many of the most urgent gates once, for all users


def audiences(request: Request) -> dict[Audience, int]:
    return once(request, "audiences", partial(gate_queries.count_by_audience, request.user))


@page()
def show(request: Request) -> PageResponse:
    user, cursor = request.user, request.GET.get("cursor")
    tab = request.GET.get("tab") or ("mine" if permissions.has_permission(user, Permission.DECIDE) else "all")
    wanted = InboxFilterForm.open_gates(request, mine=tab == "mine")
    wanted = replace(wanted, status=None, settled=True) if tab == "settled" else wanted
    counts = audiences(request)
    own = frozenset(audience for audience in counts if audience.includes(user))
    shared = _shared_page(request, wanted, own) if request.live and not wanted.settled else None
    mine = sum(counts[audience] for audience in own)
    context = {
        "tab": tab,
        "page": shared or gate_queries.page(user, wanted, cursor=cursor),
        "mine": mine,
        "all": sum(counts.values()),
        "ever": lambda: gate_queries.exist(user),
        "filtered": wanted.query or wanted.kind or wanted.team or cursor,
        "kinds": list(GateKind),
        "teams": [] if request.live else run_queries.teams(user),
        "now": clock.now(),
        "filter_query": InboxFilterForm.query_string(request),
        "deciders": [] if request.live else deciders(),
    }
    return PageResponse("gates/inbox.html", context, cache_key=shared and (own if wanted.mine else mine))


def _shared_page(request: Request, wanted: gate_queries.Filter, own: frozenset[Audience]) -> Page[Gate] | None:
    """Returns the user's page without a query of their own, if it lies within the gates that the round has read."""
    everyones, cursor = replace(wanted, mine=False), request.GET.get("cursor")
    read = partial(gate_queries.page, request.user, everyones, cursor=cursor, limit=_SHARED, mask_all=True)
    first = once(request, (everyones, cursor), read)
    gates = [gate for gate in first.items if not wanted.mine or gate.audience in own]
    shown = pagination.cut(gates, gate_queries.MOST_URGENT_FIRST)
    too_few = first.next and not shown.next
    return None if too_few or any(gate.masked for gate in shown.items) else shown  # this user may have revealed it


@form(Permission.DECIDE)
def hand_over(request: Request) -> HttpResponse:
    data, handed = AssignmentForm.read(request), list[Gate]()
    to, note = data["to"], data["note"]
    outcomes = for_each(data["id"], lambda id: handed.append(assignment.assign(request.user, id, to, note=note)))
    if unable := [gate for gate in handed if gate.assignee and not gate.audience.holder]:
        which = "this gate" if len(handed) == 1 else f"{len(unable)} of these gates"
        warn(request, f"{unable[0].assignee} cannot approve {which}, so the approvers are still asked.")
    return done_in_bulk(
        request,
        outcomes,
        f"Assigned to {to}:" if to else "Unassigned",
        "gate",
        back(request, reverse("holdshort:inbox")),
    )


def deciders(gate: Gate | None = None) -> list[tuple[str, str]]:
    users = (user for user in assignment.deciders() if gate is None or gate_status.is_open_to(user, gate))
    return [*((user.name, user.name) for user in users), ("", "Nobody in particular")]
