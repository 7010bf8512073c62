"""The API's routes for alerts and their rules. A rule's body is checked by `approvals.alerts.rules`."""

from datetime import datetime
from typing import Any, Self

from ninja import Status
from pydantic import BaseModel

from holdshort.approvals.alerts import acknowledgements, models, queries, rules, sentences
from holdshort.approvals.alerts.models import AlertStatus, Condition
from holdshort.console.api.router import Limit, Paginated, Request, RequestBody, Router, Version, Whole, listed, moment
from holdshort.runs.queries import pagination
from holdshort.runs.values import Json

router = Router()


class Escalation(RequestBody):
    after: Json
    notify: list[str] | str


class AlertRuleInput(RequestBody):
    """An alert rule. A duration is seconds, or text such as "1h 30m"."""

    name: str | None = None
    condition: Condition | None = None
    after: Json = None
    workflow: str | None = None
    notify: list[str] | str | None = None
    repeat: Json = None
    escalate: Escalation | None = None

    def parts(self) -> dict[str, Json]:
        return self.model_dump(exclude_unset=True, exclude={"version"})


class AlertRuleUpdate(AlertRuleInput):
    """A change to a rule. With `version`, it gives 409 if someone has changed the rule since."""

    version: Whole | None = None


class AlertRule(BaseModel):
    id: int
    name: str
    version: int
    sentence: str
    condition: Condition
    after: str
    workflow: str | None
    notify: list[str]
    repeat: str | None
    escalate: Escalation | None
    changed_by: str
    changed_at: datetime

    @classmethod
    def of(cls, rule: models.AlertRule) -> Self:
        fields: dict[str, Json] = rule.written() | {"sentence": sentences.of_rule(rule)}
        return cls(**fields, id=rule.pk, version=rule.version, changed_by=rule.changed_by, changed_at=rule.changed_at)


class AlertMatch(BaseModel):
    run: str
    workflow: str
    since: datetime


class AlertRulePreview(BaseModel):
    sentence: str
    count: int
    oldest: list[AlertMatch]
    later: int
    warnings: list[str]


class AcknowledgementRequest(RequestBody):
    note: str | None = None
    until: str | None = None

    def end(self) -> datetime | None:
        return moment(self.until, "until") if self.until else None


class AcknowledgementResult(BaseModel):
    count: int


class Alert(BaseModel):
    id: int
    rule: str | None
    condition: Condition | None
    sentence: str
    run: str | None
    gate: str | None
    workflow: str | None
    status: AlertStatus
    since: datetime
    fired_at: datetime
    escalated: bool
    acknowledged_by: str | None
    note: str | None
    until: datetime | None
    resolved_at: datetime | None

    @classmethod
    def of(cls, alert: models.Alert) -> Self:
        fields = {name: getattr(alert, name) or None for name in cls.model_fields.keys() - {"rule", "sentence"}}
        more = {"rule": alert.rule_name or None, "sentence": sentences.of_alert(alert), "escalated": alert.escalated}
        return cls.model_validate(fields | more)


@router.get("/alert-rules", response=Paginated[AlertRule])
def list_alert_rules(request: Request, cursor: str | None = None, limit: Limit = 100) -> dict[str, Any]:
    return listed(pagination.page(rules.listed(request.auth), ("name",), cursor=cursor, limit=limit), AlertRule.of)


@router.post("/alert-rules", response={201: AlertRule})
def add_alert_rule(request: Request, body: AlertRuleInput) -> Status[AlertRule]:
    return Status(201, AlertRule.of(rules.add(request.auth, body.parts())))


@router.post("/alert-rules/preview", response=AlertRulePreview)
def preview_alert_rule(request: Request, body: AlertRuleInput) -> AlertRulePreview:
    """Returns how many alerts the rule would raise now, the oldest, and how many are not yet due. Nothing is saved."""
    return AlertRulePreview.model_validate(rules.preview(request.auth, body.parts()), from_attributes=True)


@router.get("/alert-rules/{id}", response=AlertRule)
def get_alert_rule(request: Request, id: str) -> AlertRule:
    """Returns the rule with this id or name."""
    return AlertRule.of(rules.find(request.auth, id))


@router.put("/alert-rules/{id}", response=AlertRule)
def replace_alert_rule(request: Request, id: str, body: AlertRuleUpdate) -> AlertRule:
    return AlertRule.of(rules.change(request.auth, id, body.parts(), version=body.version))


@router.patch("/alert-rules/{id}", response=AlertRule)
def change_alert_rule(request: Request, id: str, body: AlertRuleUpdate) -> AlertRule:
    """Changes the given fields. Null resets a field to its default."""
    return AlertRule.of(rules.change(request.auth, id, body.parts(), partly=True, version=body.version))


@router.delete("/alert-rules/{id}", response={204: None})
def delete_alert_rule(request: Request, id: str, version: Version = None) -> Status[None]:
    rules.delete(request.auth, id, version=version)
    return Status(204, None)


@router.post("/alert-rules/{id}/acknowledge", response=AcknowledgementResult)
def acknowledge_alerts_of_rule(request: Request, id: str, body: AcknowledgementRequest) -> AcknowledgementResult:
    """Acknowledges all of the rule's firing alerts."""
    count = acknowledgements.acknowledge_all(request.auth, id, note=body.note, until=body.end())
    return AcknowledgementResult(count=count)


@router.get("/alerts", response=Paginated[Alert])
def list_alerts(
    request: Request,
    status: AlertStatus | None = None,
    rule: str = "",
    run: str = "",
    cursor: str | None = None,
    limit: Limit = 100,
) -> dict[str, Any]:
    """Lists alerts, newest first. `rule` is a rule's name."""
    found = queries.page(request.auth, status=status, rule=rule, run=run, cursor=cursor, limit=limit)
    return listed(found, Alert.of)


@router.get("/alerts/{id}", response=Alert)
def get_alert(request: Request, id: str) -> Alert:
    return Alert.of(queries.get(request.auth, id))


@router.post("/alerts/{id}/acknowledge", response=Alert)
def acknowledge_alert(request: Request, id: str, body: AcknowledgementRequest) -> Alert:
    """Acknowledges an alert. With `until`, it fires again then, unless it has resolved."""
    return Alert.of(acknowledgements.acknowledge(request.auth, id, note=body.note, until=body.end()))
