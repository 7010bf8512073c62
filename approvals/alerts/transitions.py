"""Raises and resolves a rule's alerts, many in one statement.

Alerts are joined to their subjects by one unique-key lookup a row, not by NOT EXISTS. Just after a backlog has fired,
PostgreSQL's statistics still say that there are no alerts, and it would compare every alert with every run.
"""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import Any

from django.db.models import Case, F, OuterRef, Q, QuerySet, Subquery, Value, When
from django.db.models.lookups import IsNull

from holdshort.approvals.alerts import conditions
from holdshort.approvals.alerts.models import Alert, AlertRule, AlertStatus
from holdshort.runs.db import backend
from holdshort.runs.db.clock import clock
from holdshort.runs.enums import SYSTEM
from holdshort.runs.journal.hooks import announce_change


@contextmanager
def changing() -> Iterator[None]:
    """Opens the transaction for a change to rules or alerts. Changes run one at a time, and refresh open tabs."""
    with backend.atomic():
        backend.serialize("alerts")
        yield
        announce_change(SYSTEM)


def unresolved(rule: AlertRule) -> QuerySet[Alert]:
    return Alert.objects.filter(rule=rule, resolved_at=None)


def unalerted(rule: AlertRule, among: Collection[str] | None = None) -> QuerySet[Any]:
    """Returns the runs or gates that meet the rule's condition and have no alert."""
    alert = Subquery(unresolved(rule).filter(subject=OuterRef("id")).values("id"))
    return conditions.matching_subjects(rule, among).filter(IsNull(alert, True))


def ended(rule: AlertRule, among: Collection[str] | None = None) -> QuerySet[Alert]:
    """Returns the rule's alerts whose condition has ended. Reaching the next gate ends the wait at the last."""
    alerts = unresolved(rule) if among is None else unresolved(rule).filter(run__in=among)
    return alerts.filter(IsNull(conditions.still_matches(rule), True))


def resolve(alerts: QuerySet[Alert]) -> None:
    """Resolves the alerts, and schedules the message that says so. An alarm gets no such message."""
    now = clock.now()
    tell_at = Case(When(~Q(condition=""), then=_value("tell_at", now)))
    alerts.update(status=AlertStatus.RESOLVED, resolved_at=now, tell_at=tell_at, escalate_at=None, until=None)


def fire(rule: AlertRule, subjects: QuerySet[Any]) -> None:
    """Raises an alert for each of these subjects that is past the threshold."""
    now = clock.now()
    fixed = _new(rule, now) | {"rule_id": rule.id, "message": ""}
    columns: dict[str, Any] = {
        "subject": F("id"),
        "run": F("of_run"),
        "workflow": F("of_workflow"),
        "team": F("team"),
        "since": F("began"),
        **{name: _value(name, value) for name, value in fixed.items() if value is not None},
    }
    rows = subjects.filter(began__lte=now - rule.after).order_by("began")
    select, parameters = backend.sql_of(rows.values(**{f"new_{name}": part for name, part in columns.items()}))
    # The ORM has no INSERT … SELECT, and would hold SQLite's write lock for a second to make 10,000 objects.
    with backend.get_connection().cursor() as cursor:
        names = ", ".join(map(backend.get_connection().ops.quote_name, columns))
        cursor.execute(f"INSERT INTO {Alert._meta.db_table} ({names}) {select} ON CONFLICT DO NOTHING", parameters)


def fire_for_workers(rule: AlertRule, lack: str, *, since: datetime) -> None:
    new = _new(rule, clock.now())
    alert = Alert(rule=rule, subject="", workflow=rule.workflow, message=lack, since=since, **new)
    Alert.objects.bulk_create([alert], ignore_conflicts=True)


def _new(rule: AlertRule, now: datetime) -> dict[str, Any]:
    return {
        "rule_name": rule.name,
        "condition": str(rule.condition),
        "status": str(AlertStatus.FIRING),
        "fired_at": now,
        "tell_at": now,
        "escalate_at": now + rule.escalate_after if rule.escalate_after else None,
    }


def _value(column: str, value: object) -> Value:
    field: Any = Alert._meta.get_field(column)
    return Value(value, field if isinstance(value, datetime) else None)  # the column's own field knows its time zone
