"""Telling channels of alerts: when they fire, again as a reminder, and when they escalate. Many make one digest."""

from datetime import datetime, timedelta

from django.db.models import Q, QuerySet

from holdshort.approvals.alerts import firing, sentences
from holdshort.approvals.alerts.models import Alert, AlertRule, AlertStatus
from holdshort.approvals.notifications import outbox
from holdshort.runs import statements
from holdshort.runs.clock import clock
from holdshort.runs.durations import spell
from holdshort.runs.entries import stamp

NAMED = 10  # alerts in a digest; the rest are counted

_LEAST_QUIET, _MOST_QUIET = 5, 300  # seconds
_NEWS = {"alert.firing": "Alert", "alert.reminder": "Still firing", "alert.escalated": "Escalated"}


def announce_due() -> bool:
    if not statements.any_due(Alert, "tell_at", "escalate_at"):
        return False
    now = clock.now()
    due = Alert.objects.filter(Q(tell_at__lte=now) | Q(escalate_at__lte=now))
    with firing.changing():
        rule_ids = set(due.values_list("rule_id", flat=True).distinct())
        for rule in AlertRule.objects.filter(id__in=rule_ids - {None}):
            _announce(rule, now)
        if None in rule_ids:
            _announce_alarms(due.filter(rule=None))
    return False


def _announce(rule: AlertRule, now: datetime) -> None:
    alerts = firing.unresolved(rule)
    woken = alerts.filter(status=AlertStatus.ACKNOWLEDGED, tell_at__lte=now)
    if rule.escalate_after:
        woken.filter(escalated=False).update(escalate_at=now + rule.escalate_after)
    woken.update(status=AlertStatus.FIRING, until=None, told=False)

    loud, again = alerts.filter(status=AlertStatus.FIRING), now + rule.repeat if rule.repeat else None
    if loud.filter(told=True, tell_at__lte=now).exists():
        # All of them, so that alerts which fired at different times share their reminders from now on.
        escalated = rule.escalate_to if loud.filter(escalated=True).exists() else []
        _tell("alert.reminder", rule, loud.filter(told=True), [*rule.notify, *escalated])
        loud.filter(told=True).update(tell_at=again)
    if (new := loud.filter(tell_at__lte=now)).exists():
        if rule.notify and (later := _held_until(rule, "alert.firing", now)):
            new.update(tell_at=later)
        else:
            _tell("alert.firing", rule, new, rule.notify)
            new.update(told=True, tell_at=again)
    if (ignored := loud.filter(escalate_at__lte=now)).exists():
        if later := _held_until(rule, "alert.escalated", now):
            ignored.update(escalate_at=later)
        else:
            _tell("alert.escalated", rule, ignored, rule.escalate_to)
            ignored.update(escalated=True, escalate_at=None)


def _announce_alarms(alarms: QuerySet[Alert]) -> None:
    """An alarm has no rule to name channels, so it goes wherever alerts go."""
    due = Alert.objects.filter(id__in=list(alarms.values_list("id", flat=True)[:500]))  # more may be committing
    due.update(status=AlertStatus.FIRING, until=None, told=True, tell_at=None)
    _tell("alert.firing", None, due, [name for rule in AlertRule.objects.all() for name in rule.notify])


def _held_until(rule: AlertRule, event: str, now: datetime) -> datetime | None:
    """When the next such message may go; or None, and then it counts as gone.

    A backlog crosses the threshold run by run. The quiet after a message doubles for as long as that goes on.
    """
    seconds = _LEAST_QUIET
    if event in rule.quiet:
        last, quiet = datetime.fromisoformat(rule.quiet[event][0]), timedelta(seconds=rule.quiet[event][1])
        if now < last + quiet:
            return last + quiet
        if now < last + 2 * quiet:
            seconds = min(2 * quiet.seconds, _MOST_QUIET)
    rule.quiet[event] = [stamp(now), seconds]
    rule.save(update_fields=["quiet"])
    return None


def _tell(event: str, rule: AlertRule | None, alerts: QuerySet[Alert], channels: list[str]) -> None:
    if not channels or not (named := list(alerts.order_by("since", "id")[:NAMED])):
        return
    now, count, name = clock.now(), alerts.count(), rule.name if rule else "Alarm"
    lines = [f"{sentences.in_public(alert)} ({spell(now - alert.since)})." for alert in named]
    if count > NAMED:
        lines.append(f"And {count - NAMED:,} more.")
    summary = sentences.in_public(named[0]) if count == 1 else f"{count:,} alerts"
    listed = [
        {
            "id": alert.id,
            "run": alert.run or None,
            "gate": alert.gate or None,
            "workflow": alert.workflow or None,
            "since": stamp(alert.since),
        }
        for alert in named
    ]
    message = outbox.Message(
        event=event,
        subject=f"{_NEWS[event]}: {name}: {summary}",
        lines=[*lines, "", sentences.of_rule(rule)] if rule else lines,
        path="/alerts/",
        data={"rule": rule and rule.name, "condition": rule and rule.condition, "count": count, "alerts": listed},
    )
    outbox.put(message, channels)
