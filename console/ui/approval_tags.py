"""Template tags for alerts, policies and the audience of a gate: `{% load approvals %}`."""

from typing import Any

from django import template
from django.urls import reverse

from holdshort.approvals.access.models import User
from holdshort.approvals.alerts import queries as alert_queries
from holdshort.approvals.alerts import sentences
from holdshort.approvals.alerts.models import Alert, AlertStatus
from holdshort.approvals.gates import queries as gate_queries
from holdshort.approvals.policies import sentences as policy_sentences
from holdshort.approvals.schedules.models import Schedule
from holdshort.console.ui.components import run_url

register = template.Library()
register.filter("alert_sentence", sentences.of_alert)
register.filter("public_sentence", sentences.in_public)
register.filter("rule_sentence", sentences.of_rule)
register.filter("policy_sentence", policy_sentences.of)

_ON_THE_OVERVIEW = 3


@register.filter
def alert_url(alert: Alert) -> str:
    """Returns the URL of the page on which to deal with the alert."""
    if alert.gate:
        return reverse("holdshort:gate", args=[alert.gate])
    if alert.run:
        return run_url(alert.run)
    if alert.subject.startswith(Schedule.ALARM):
        return reverse("holdshort:schedules")
    return reverse("holdshort:workers" if alert.condition else "holdshort:audit")


@register.simple_tag
def firing(user: User) -> dict[str, Any]:
    """Returns how many alerts are firing, and the newest few with their gates' titles."""
    total = sum(alert_queries.count_by_rule(user).values())
    newest = alert_queries.page(user, status=AlertStatus.FIRING, limit=_ON_THE_OVERVIEW).items if total else []
    return {"total": total, "newest": alert_queries.with_gate_titles(user, newest)}


@register.simple_tag
def news(user: User) -> dict[str, Any]:
    """Returns the banner's counts of firing alerts, and the newest alert and gate, for the browser's notifications."""
    counts = alert_queries.count_by_rule(user)
    newest = alert_queries.page(user, status=AlertStatus.FIRING, limit=1).items if counts else []
    return {
        "counts": list(counts.items()),
        "total": sum(counts.values()) if newest else 0,  # the last one may have resolved since it was counted
        "alert": next(iter(newest), None),
        "gate": gate_queries.newest_open(user),
    }
