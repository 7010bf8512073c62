"""The tables of gates and decisions, which index the journals for the inbox. All values in them are plain."""

from datetime import datetime, timedelta
from enum import StrEnum
from functools import cached_property

from django.db import models
from django.db.models import Q

from holdshort.approvals.gates.requirements import Audience
from holdshort.runs.db.fields import JsonText
from holdshort.runs.enums import GateKind, GateStatus
from holdshort.runs.models import Run
from holdshort.runs.operations.gatekeeper import Proposal
from holdshort.runs.values import Json, changed_fields, titles

BUDGET = "budget"


class Via(StrEnum):
    """Where a decision came from."""

    PAGE = "page"
    BATCH = "batch"
    API = "api"
    SLACK = "slack"
    DEADLINE = "deadline"
    POLICY = "policy"  # a policy allowed an outside agent's request


class Gate(models.Model):
    """A point at which a run waits for a person. Change it only under its run's lock."""

    id = models.TextField(primary_key=True)
    run = models.ForeignKey(Run, models.PROTECT, related_name="gates")
    step = models.IntegerField(null=True)
    seq = models.IntegerField()  # of the entry that opened it
    kind = models.TextField()
    workflow = models.TextField()
    starter = models.TextField()  # who started the run
    opened_at = models.DateTimeField()
    team = models.TextField(default="", db_default="")  # its run's
    # |group||group|: those outside the team that a policy asks to decide it
    guests = models.TextField(default="", db_default="")
    cost = models.FloatField(default=0, db_default=0)  # for an action: what its run had spent since its previous one

    # What is to be decided
    action = models.TextField()  # or the step's or the question's name
    category = models.TextField()
    template = models.TextField()
    title = models.TextField()  # the template, filled in from the current arguments
    proposed = JsonText()
    schema = JsonText()  # of what an edit sends: the arguments, or the value
    why = JsonText()
    memory = JsonText()
    context = JsonText()
    labels = JsonText()

    # The current state
    status = models.TextField()
    version = models.IntegerField(default=1)  # rises with each edit
    arguments = JsonText()
    value = JsonText(default=list)  # empty, or the one value that an edit gave
    demands = JsonText()
    deadline = models.DateTimeField(null=True)
    acts_at = models.DateTimeField(null=True)  # the next deadline that has yet to be acted on
    urgency = models.DateTimeField()  # the inbox's sort key, earliest first
    wanted_from = models.TextField(default="")  # |group||group|, or empty for anyone. See `requirements.audience`
    not_from = models.TextField(default="")  # |user||user|: users whose approval would add nothing
    assignee = models.TextField(default="")
    note = models.TextField(default="")  # from whoever assigned it
    settled_at = models.DateTimeField(null=True)
    settled_by = models.TextField(default="")
    reason = models.TextField(default="")  # why it was settled or withdrawn

    masked = False  # not stored: true on a copy whose values have been masked

    class Meta:
        indexes = [
            models.Index(fields=["urgency", "id"], condition=Q(status="open"), name="gate_inbox"),
            models.Index(fields=["opened_at"], condition=Q(status="open"), name="gate_longest_open"),
            models.Index(
                fields=["assignee", "wanted_from", "not_from", "team"], condition=Q(status="open"), name="gate_audience"
            ),
            models.Index(fields=["opened_at", "id"], name="gate_newest"),
            models.Index(fields=["settled_at", "id"], name="gate_settled"),
            models.Index(fields=["kind", "settled_at", "id"], condition=~Q(kind="action"), name="gate_rare_kinds"),
            models.Index(fields=["action", "settled_at"], name="gate_by_action"),
            models.Index(fields=["acts_at"], condition=Q(acts_at__isnull=False), name="gate_deadlines"),
        ]

    @property
    def is_open(self) -> bool:
        return self.status == GateStatus.OPEN

    @cached_property
    def listed_decisions(self) -> list["Decision"]:
        """The decisions of a gate that is being shown. Whoever has read them already may set this."""
        return list(self.decisions.all())

    @property
    def topic(self) -> str:
        """The gate's kind, or `BUDGET` for an overrun of cost rather than time."""
        return BUDGET if self.kind == GateKind.OVERRUN and "budget" in self.context else self.kind

    @property
    def audience(self) -> Audience:
        return Audience(self.assignee, self.wanted_from, self.not_from)

    @property
    def changes(self) -> dict[str, Json]:
        """Maps each argument that differs from the proposal to its "from" and "to" values."""
        changed = changed_fields(self.proposed, self.arguments)
        return {name: {"from": self.proposed.get(name), "to": now} for name, now in changed.items()}

    def render_title(self) -> str:
        """Returns the title for the current arguments. An outside agent's own words may not hold after an edit."""
        title = titles.render(self.template, self.arguments)
        worded_by_agent = self.context.get("outside") and self.template != titles.default(self.action)
        return f"{title} (edited)" if worded_by_agent and self.changes else title

    def proposal(self, arguments: dict[str, Json]) -> Proposal:
        """Returns this gate as policies judge it. A gate about an action's outcome is judged as that action."""
        expected = self.context.get("expected")
        if self.kind == GateKind.QUESTION:
            arguments = {"prompt": str(self.context.get("prompt") or self.title)}
        own_kind = self.kind in (GateKind.REVIEW, GateKind.OVERRUN, GateKind.QUESTION)
        return Proposal(
            kind=GateKind(self.kind) if own_kind else GateKind.ACTION,
            workflow=self.action if self.topic == BUDGET else self.workflow,  # a budget may be an ancestor's
            action=self.action,
            category=self.category,
            arguments=arguments,
            labels=frozenset(self.labels),
            scope=self.context.get("scope", ""),
            confidence=self.context.get("confidence"),
            active=timedelta(seconds=self.context.get("active", 0)),
            expected=timedelta(seconds=expected) if expected else None,
            cost=self.context.get("cost", 0),
        )

    def close(self, status: GateStatus, *, by: str, reason: str, at: datetime) -> None:
        self.status, self.settled_by, self.reason, self.settled_at, self.acts_at = status, by, reason, at, None


class Decision(models.Model):
    gate = models.ForeignKey(Gate, models.PROTECT, related_name="decisions")
    seq = models.IntegerField()  # of its entry
    by = models.TextField()
    groups = JsonText()  # the decider's groups at the time
    verdict = models.TextField()
    reason = models.TextField()
    changes = JsonText()  # made by this decision alone: name -> {"from", "to"}
    value = JsonText()
    version = models.IntegerField()  # the gate's version that it approves. A later edit voids it
    voided = models.TextField(default="", db_default="")  # why the decider may no longer decide, if so
    lost_groups = JsonText(default=list, db_default=[])  # groups that the decider left while the gate was open
    interim = models.BooleanField(default=False, db_default=False)  # it left the gate open
    via = models.TextField()
    at = models.DateTimeField()

    class Meta:
        ordering = ["seq"]
        indexes = [models.Index(fields=["at"], condition=Q(interim=True), name="decision_interim")]
