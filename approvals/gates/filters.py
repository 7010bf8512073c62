"""Querysets of gates, with their values unmasked. Anything that shows a gate to a user calls `queries` instead."""

from django.db.models import Q, QuerySet
from django.db.models.functions import Cast

from holdshort.approvals.access import permissions
from holdshort.approvals.access.models import User
from holdshort.approvals.gates.models import Gate
from holdshort.approvals.gates.requirements import ANYONE, ASSIGNEE
from holdshort.runs.db import backend
from holdshort.runs.enums import GateKind, GateStatus
from holdshort.runs.errors import NotFound
from holdshort.runs.queries import runs
from holdshort.runs.search import rows
from holdshort.runs.search.sources import Source, in_json, unmasked, words
from holdshort.runs.values import printable

SEARCHED = Source(Gate, run="run_id", texts=("action", "workflow", "run_id", "title", "arguments"))
SOURCES = (runs.SEARCHED, SEARCHED)  # all the tables in the search index


def visible_to(user: User) -> QuerySet[Gate]:
    """Returns the gates that the user may see. An agent sees only those of the runs that it started."""
    if not permissions.may_read(user):
        return Gate.objects.filter(starter=user.name)
    if not (own := permissions.of_teams(user)):
        return Gate.objects.all()
    return Gate.objects.filter(Q(own, *(Q(guests__contains=f"|{group}|") for group in user.groups), _connector=Q.OR))


def get(user: User, gate_id: str) -> Gate:
    """Returns one of `visible_to` with its run, or raises `NotFound`."""
    if found := visible_to(user).select_related("run").filter(id=printable(gate_id)).first():
        return found
    raise NotFound(f"There is no gate {printable(gate_id, 200)!r}.")


def matching(
    gates: QuerySet[Gate],
    *,
    status: GateStatus | None = None,
    run: str = "",
    kind: GateKind | None = None,
    team: str = "",
    query: str = "",
) -> QuerySet[Gate]:
    """Filters gates. Each word of `query` must be in the action, workflow, run id, or unmasked title or arguments."""
    exact = {"status": status, "run": run, "kind": kind, "team": team.strip().lower()}
    gates = gates.filter(**{name: printable(value) for name, value in exact.items() if value})
    wanted, condition = words(query), Q()
    for word in wanted:
        in_names = Q(action__icontains=word) | Q(workflow__icontains=word) | Q(run__id__icontains=word)
        in_values = Q(title__icontains=word) | Q(arguments_text__icontains=in_json(word))
        condition &= in_names | (unmasked("run_id") & in_values)
    gates = gates.alias(arguments_text=Cast("arguments", backend.folded_text()))
    return rows.matching(gates, SEARCHED, wanted, condition).rows


def mine(gates: QuerySet[Gate], user: User) -> QuerySet[Gate]:
    """Keeps the gates that were handed to this user, or need their approval and are with nobody else who can give it.

    A gate that the user has approved, or may not because they started its run, is left out.
    """
    groups = (Q(wanted_from__contains=f"|{group}|") for group in (ANYONE, *user.groups))
    wanted = Q(Q(wanted_from=""), *groups, _connector=Q.OR)
    free = Q(assignee="") | Q(not_from__contains=f"|{ASSIGNEE}|")
    return gates.filter(Q(assignee=user.name) | (free & wanted), ~Q(not_from__contains=f"|{user.name}|"))
