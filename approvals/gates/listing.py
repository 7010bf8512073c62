"""Finding gates."""

from django.db.models import Q, QuerySet

from holdshort.approvals.access.models import User
from holdshort.approvals.gates.models import Gate
from holdshort.runs.clock import clock
from holdshort.runs.values import printable
from holdshort.runs.vocabulary import GateKind, GateStatus

MOST_URGENT_FIRST = ("urgency", "id")
NEWEST_FIRST = ("-opened_at", "-id")
LAST_SETTLED_FIRST = ("-settled_at", "-id")


def matching(
    gates: QuerySet[Gate],
    *,
    status: GateStatus | None = None,
    run: str = "",
    kind: GateKind | None = None,
    query: str = "",
) -> QuerySet[Gate]:
    """Each word of `query` must occur in the gate's action, workflow, run id or unmasked title."""
    exact = {"status": status, "run": run, "kind": kind}
    gates = gates.filter(**{name: printable(value) for name, value in exact.items() if value})
    for word in printable(query, 500).split()[:10]:
        in_names = Q(action__icontains=word) | Q(workflow__icontains=word) | Q(run__id__icontains=word)
        gates = gates.filter(in_names | Q(title__icontains=word, run__masked=False))
    return gates


def mine(gates: QuerySet[Gate], user: User) -> QuerySet[Gate]:
    """Assigned to this user; or unassigned, and waiting for an approval that they can give."""
    wanted = Q(Q(wanted_from=""), *(Q(wanted_from__contains=f"|{group}|") for group in user.groups), _connector=Q.OR)
    return gates.filter(Q(assignee=user.name) | (Q(assignee="") & wanted & ~Q(not_from__contains=f"|{user.name}|")))


def precedents(gate: Gate, limit: int = 5) -> list[Gate]:
    """How people last decided gates of this kind on this action."""
    like = Gate.objects.filter(action=gate.action, kind=gate.kind, settled_at__lt=gate.settled_at or clock.now())
    return list(like.exclude(status=GateStatus.WITHDRAWN).order_by("-settled_at")[:limit])
