"""Reads and changes alert rules. Each change is an entry in the system journal."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial

from django.db.models import F, QuerySet

from holdshort.approvals import lookups, versions
from holdshort.approvals.access import permissions
from holdshort.approvals.access.models import User
from holdshort.approvals.alerts import conditions, sentences, transitions
from holdshort.approvals.alerts import notices as alert_notices
from holdshort.approvals.alerts.models import AlertRule, AlertStatus, Condition
from holdshort.approvals.notifications import channels
from holdshort.runs.db.clock import clock
from holdshort.runs.errors import Conflict, Invalid
from holdshort.runs.journal import store as journal
from holdshort.runs.operations import catalogue
from holdshort.runs.values import Json
from holdshort.runs.values.durations import exactly, parse_duration

MAX_RULES = 100
PREVIEWED = 10
_SECOND, _LONGEST = timedelta(seconds=1), timedelta(days=3650)


@dataclass(frozen=True)
class AlertMatch:
    run: str
    workflow: str
    since: datetime


@dataclass(frozen=True)
class Preview:
    sentence: str
    count: int  # of the alerts that would fire now
    oldest: list[AlertMatch]  # the first few of them
    later: int  # how many meet the condition, but are not yet past the threshold
    lack: str = ""  # a sentence that says which workers are lacking
    warnings: Sequence[str] = ()


def listed(user: User) -> QuerySet[AlertRule]:
    permissions.require(user, permissions.Permission.READ)
    return AlertRule.objects.order_by("name")


def find(user: User, key: str) -> AlertRule:
    return lookups.by_id_or_name(listed(user), key, "alert rule")


def add(user: User, written: Mapping[str, Json]) -> AlertRule:
    permissions.require(user, permissions.Permission.ALERT)
    rule = _parse(written)
    with transitions.changing():
        if AlertRule.objects.count() >= MAX_RULES:
            raise Invalid(f"There may be {MAX_RULES} alert rules. Delete one first.")
        rule.version = versions.first(versions.ALERT_RULE, rule.name)
        _save(user, rule)
        _record(user, "alert_rule_added", "Added", rule)
    return rule


def change(
    user: User, key: str, written: Mapping[str, Json], *, partly: bool = False, version: int | None = None
) -> AlertRule:
    """Changes the rule, unless `version` is stale. Alerts that it would still raise go on as they are.

    `partly` keeps what isn't given.
    """
    permissions.require(user, permissions.Permission.ALERT)
    with transitions.changing():
        old = versions.current(versions.ALERT_RULE, partial(find, user), key, version)
        permissions.require_all_teams_of(user, old.workflow, "rule")
        rule = _parse({**(old.written() if partly else {"name": old.name}), **written})
        if rule.written() == old.written():
            return old
        same_condition = (rule.condition, rule.workflow) == (old.condition, old.workflow)
        rule.id, rule.unserved_since = old.id, old.unserved_since if same_condition else None
        rule.version = old.version + 1
        _save(user, rule)
        _carry_over(rule, old)
        _record(user, "alert_rule_changed", "Changed", rule, before=old.written())
    return rule


def delete(user: User, key: str, *, version: int | None = None) -> None:
    """Deletes the rule and resolves its alerts, unless `version` is stale."""
    permissions.require(user, permissions.Permission.ALERT)
    with transitions.changing():
        rule = versions.current(versions.ALERT_RULE, partial(find, user), key, version)
        permissions.require_all_teams_of(user, rule.workflow, "rule")
        transitions.resolve(transitions.unresolved(rule))
        alert_notices.announce_resolved(rule)
        _record(user, "alert_rule_deleted", "Deleted", rule)
        rule.delete()


def preview(user: User, written: Mapping[str, Json]) -> Preview:
    """Returns the alerts that the rule would raise if it were saved now. It needs no name yet."""
    permissions.require(user, permissions.Permission.READ)
    rule = _parse({**written, "name": written.get("name") or "preview"})
    sentence = sentences.of_rule(rule)
    if rule.condition == Condition.NO_WORKER:
        lack = conditions.lack_of_workers(rule.workflow)
        return Preview(sentence, int(bool(lack)), [], 0, lack, warnings(rule))
    subjects, cutoff = conditions.matching_subjects(rule).filter(permissions.of_teams(user)), clock.now() - rule.after
    # One query, because `began` may take a subquery for each run, and every filter on it would repeat that.
    found = list(subjects.order_by("began").values_list("of_run", "of_workflow", "began"))
    due = [row for row in found if row[2] <= cutoff]
    oldest = [AlertMatch(*row) for row in due[:PREVIEWED]]
    return Preview(sentence, len(due), oldest, len(found) - len(due), warnings=warnings(rule))


def warnings(rule: AlertRule) -> list[str]:
    """Returns a sentence for each team whose runs the rule covers, and whose alerts none of its channels would get."""
    if rule.condition == Condition.NO_WORKER:  # these alerts have no team
        return []
    teams = {row.options.get("team", "") for row in catalogue.listed("workflow") if rule.workflow in ("", row.name)}

    def unreached(names: list[str]) -> list[str]:
        return sorted(teams - {""} - channels.teams_of(names)) if names else []

    return [
        f"Nobody is notified of the alerts of the team {team}: none of these channels is for that team."
        for team in unreached(rule.notify)
    ] + [
        f"Alerts of the team {team} are escalated to nobody: none of the channels to escalate to is for that team."
        for team in unreached(rule.escalate_to)
    ]


def _save(user: User, rule: AlertRule) -> None:
    if taken := AlertRule.objects.filter(name=rule.name).exclude(id=rule.id).first():
        raise Conflict(f"There is an alert rule “{rule.name}” already. Change it instead.", by=taken.changed_by)
    channels.require_known(rule.notify, field="notify")
    channels.require_known(rule.escalate_to, field="escalate.notify")
    rule.changed_by, rule.changed_at = user.name, clock.now()
    rule.save()


def _carry_over(rule: AlertRule, old: AlertRule) -> None:
    alerts, now = transitions.unresolved(rule), clock.now()
    if rule.condition != old.condition or (rule.condition == Condition.NO_WORKER and not rule.unserved_since):
        transitions.resolve(alerts)
    transitions.resolve(alerts.filter(since__gt=now - rule.after))
    alerts.update(rule_name=rule.name)
    firing = alerts.filter(status=AlertStatus.FIRING)
    if set(rule.notify) - set(old.notify):  # a new channel is told of the alerts that are firing already
        firing.update(tell_at=now, told=False)
    elif rule.repeat != old.repeat:
        firing.filter(told=True).update(tell_at=now + rule.repeat if rule.repeat else None)
    if rule.escalate_after != old.escalate_after:
        wait: timedelta | None = rule.escalate_after
        firing.filter(escalated=False).update(escalate_at=F("fired_at") + wait if wait else None)


def _record(user: User, kind: str, verb: str, rule: AlertRule, **more: Json) -> None:
    sentence = f"{verb} the alert rule “{rule.name}”: {sentences.of_rule(rule)}"
    said = {"name": rule.name, "sentence": sentence, "rule": rule.written(), "id": rule.pk, "version": rule.version}
    journal.append_system_entry(kind, said | more, actor=user.name)


def _parse(written: Mapping[str, Json]) -> AlertRule:
    """Returns an unsaved `AlertRule`, or raises `Invalid` naming the field."""
    if (condition := written.get("condition")) not in list(Condition):
        raise Invalid(f"must be one of {', '.join(Condition)}.", field="condition")
    made = AlertRule(
        name=_line(written.get("name"), "name"),
        condition=str(condition),
        after=_duration(written.get("after"), "after", least=timedelta()),
        workflow=_line(written["workflow"], "workflow") if written.get("workflow") else "",
        notify=_channels(written.get("notify"), "notify"),
        repeat=None if written.get("repeat") is None else _duration(written["repeat"], "repeat"),
    )
    if escalate := written.get("escalate"):
        made.escalate_after = _duration(escalate.get("after"), "escalate.after")
        made.escalate_to = _channels(escalate.get("notify"), "escalate.notify")
        if not made.escalate_to:
            raise Invalid("must name a channel to escalate to.", field="escalate.notify")
    return made


def _line(value: Json, field: str) -> str:
    if not isinstance(value, str) or not 0 < len(value.strip()) <= 200 or not value.strip().isprintable():
        raise Invalid("must be text on one line, of 1 to 200 characters.", field=field)
    return value.strip()


def _channels(value: Json, field: str) -> list[str]:
    return list(dict.fromkeys(_line(name, field) for name in ([value] if isinstance(value, str) else value or [])))


def _duration(value: Json, field: str, *, least: timedelta = _SECOND) -> timedelta:
    if value is None:
        raise Invalid("is required: a duration such as 90s, 1h 30m or 2 days.", field=field)
    length = parse_duration(value, field=field)
    if not least <= length <= _LONGEST:
        raise Invalid(f"must be from {exactly(least)} to ten years.", field=field)
    return length
