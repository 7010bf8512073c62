"""Sums up a period's record: how people decided each action, how long they took, and what the workflows cost."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any

from django.db.models import Count, F, FloatField, Func, Q, QuerySet, Sum
from django.db.models.functions import Floor

from holdshort.approvals.access import permissions
from holdshort.approvals.access.models import User
from holdshort.approvals.gates.models import Decision, Gate
from holdshort.approvals.reports import policy_proposals
from holdshort.approvals.reports.policy_proposals import ProposedPolicy
from holdshort.runs.db import backend
from holdshort.runs.db.clock import clock
from holdshort.runs.enums import SYSTEM, GateKind, GateStatus, is_person
from holdshort.runs.errors import Invalid
from holdshort.runs.models import Effect, EffectState, Run
from holdshort.runs.state.payloads import add_costs
from holdshort.runs.values import printable

SLICES = 30
_DEFAULT_SPAN = timedelta(days=30)
_MAX_EDITS = 2000
_OUTCOMES = (GateStatus.APPROVED, GateStatus.EDITED, GateStatus.SKIPPED, GateStatus.ABORTED)


@dataclass
class Tally:
    """How people settled the gates of an action, or of all actions of a workflow."""

    workflow: str = ""
    action: str = ""
    decided: int = 0
    approved: int = 0  # unchanged
    edited: int = 0
    skipped: int = 0
    aborted: int = 0
    undone: int = 0  # side effects, also those that a policy let through
    seconds_to_decide: float | None = None  # on average
    edited_fields: dict[str, int] = field(default_factory=dict)
    runs: int = 0  # for a workflow only
    cost: float = 0  # of a workflow's runs, or of the work that led to an action's gates

    def add(self, status: str, count: int, seconds: float) -> None:
        setattr(self, status, getattr(self, status) + count)
        self.seconds_to_decide = ((self.seconds_to_decide or 0) * self.decided + seconds) / (self.decided + count)
        self.decided += count


@dataclass(frozen=True)
class Operator:
    name: str
    decisions: int  # at gates of every kind
    seconds_to_decide: float  # on average, from when the gate opened


@dataclass(frozen=True)
class Insights:
    since: datetime
    until: datetime
    actions: list[Tally]
    workflows: list[Tally]
    operators: list[Operator]
    slices: list[Tally]  # equal parts of the period, oldest first
    proposals: list[ProposedPolicy]


class _Seconds(Func):
    """A time in seconds since 1970. On SQLite, Django would subtract times in Python, row by row."""

    template, output_field = "date_part('epoch', %(expressions)s)", FloatField()

    def as_sqlite(self, compiler: Any, connection: Any, **more: Any) -> Any:
        return self.as_sql(compiler, connection, template="((julianday(%(expressions)s) - 2440587.5) * 86400)", **more)


def measure(
    user: User, *, since: datetime | None = None, until: datetime | None = None, workflow: str = "", team: str = ""
) -> Insights:
    """Measures the runs that the user may see, by default over the last 30 days."""
    permissions.require(user, permissions.Permission.READ)
    until = until or clock.now()
    since = since or max(until, datetime.min.replace(tzinfo=until.tzinfo) + 2 * _DEFAULT_SPAN) - _DEFAULT_SPAN
    if since > until:
        raise Invalid("must not be after until, which by default is now.", field="since")

    def wanted(team_column: str, workflow_column: str) -> Q:
        asked = {team_column: printable(team).strip().lower(), workflow_column: printable(workflow)}
        return permissions.of_teams(user, team_column) & Q(**{name: value for name, value in asked.items() if value})

    runs = Run.objects.filter(wanted("team", "route"))
    interim = Decision.objects.filter(wanted("gate__team", "gate__workflow"), interim=True, at__range=(since, until))
    settled = Gate.objects.filter(wanted("team", "workflow"), settled_at__range=(since, until))
    settled = settled.filter(status__in=_OUTCOMES)
    by_people = settled.filter(kind=GateKind.ACTION).exclude(Q(settled_by=SYSTEM) | Q(settled_by__contains=":"))
    operators = defaultdict[str, Tally](Tally)
    width = max((until - since).total_seconds(), 1) / SLICES
    tallies, slices = defaultdict[tuple[str, str], Tally](Tally), [Tally() for _ in range(SLICES)]

    def place(column: str) -> Floor:
        return Floor((_Seconds(column) - since.timestamp()) / width)

    def slice_at(number: float) -> Tally:
        return slices[min(max(int(number), 0), SLICES - 1)]

    # A gate's row tells of the decision that settled it, so one pass over the gates counts nearly all decisions.
    groups = settled.annotate(slice=place("settled_at")).values(
        "slice", "settled_by", "status", "kind", "workflow", "action"
    )
    for row in backend.few_groups(groups.annotate(count=Count("*"), waited=_waited(), spent=Sum("cost"))):
        if is_person(row["settled_by"]):
            counted = [operators[row["settled_by"]]]
            if row["kind"] == GateKind.ACTION:
                of_action = tallies[row["workflow"], row["action"]]
                of_action.cost = add_costs(of_action.cost, row["spent"])
                counted += [of_action, tallies[row["workflow"], ""], slice_at(row["slice"])]
            for tally in counted:
                tally.add(row["status"], row["count"], row["waited"])
    for by, count, seconds in interim.values_list("by").annotate(Count("pk"), waited=_waited("at", "gate__opened_at")):
        if is_person(by):
            operators[by].add(GateStatus.APPROVED, count, seconds)

    started = runs.filter(created_at__range=(since, until)).annotate(slice=place("created_at"))
    totals = {"count": Count("pk", filter=Q(kind__in=("workflow", "outside"))), "spent": Sum("cost")}
    for name, at, count, cost in backend.few_groups(started.values_list("route", "slice").annotate(**totals)):
        for tally in (tallies[name, ""], slice_at(at)):
            tally.runs, tally.cost = tally.runs + count, add_costs(tally.cost, cost)

    undone = Effect.objects.filter(state=EffectState.UNDONE, at__range=(since, until), run__in=runs)
    for name, action, count in undone.values_list("run__route", "action").annotate(Count("pk")):
        tallies[name, action].undone += count
        tallies[name, ""].undone += count

    if any(each.edited for each in slices):
        for key, fields in _edited_fields(by_people).items():
            tallies[key].edited_fields = dict(fields.most_common())
    for (name, action), tally in tallies.items():
        tally.workflow, tally.action = name, action
    ordered = sorted(tallies.values(), key=lambda tally: (-tally.decided, -tally.runs, tally.workflow, tally.action))
    actions, workflows = [t for t in ordered if t.action], [t for t in ordered if not t.action]
    proposals = policy_proposals.among(by_people, [(tally.workflow, tally.action) for tally in actions])
    return Insights(since, until, actions, workflows, _by_load(operators), slices, proposals)


def _waited(end: str = "settled_at", start: str = "opened_at") -> Sum:
    return Sum(_Seconds(F(end)) - _Seconds(F(start)))


def _edited_fields(gates: QuerySet[Gate]) -> dict[tuple[str, str], Counter[str]]:
    """Counts the arguments that the latest edits changed. Sensitive runs are left out."""
    edited = gates.filter(status=GateStatus.EDITED, run__masked=False).order_by("-settled_at")
    found = defaultdict[tuple[str, str], Counter[str]](Counter)
    for gate in edited.only("workflow", "action", "proposed", "arguments")[:_MAX_EDITS]:
        found[gate.workflow, gate.action].update(gate.changes.keys())
    return found


def _by_load(tallies: dict[str, Tally]) -> list[Operator]:
    operators = (Operator(name, each.decided, each.seconds_to_decide or 0) for name, each in tallies.items())
    return sorted(operators, key=lambda operator: (-operator.decisions, operator.name))
