"""Template tags of these pages: `{% load governance %}`."""

from typing import Any

from django import template

from holdshort.approvals.access.models import User
from holdshort.approvals.alerts import listing, sentences
from holdshort.approvals.alerts.models import AlertStatus
from holdshort.approvals.gates.models import Gate
from holdshort.approvals.notifications.gates import public_title
from holdshort.approvals.policies import sentences as policy_sentences
from holdshort.console.governance import alerts

register = template.Library()
register.filter("alert_sentence", sentences.of_alert)
register.filter("public_sentence", sentences.in_public)
register.filter("rule_sentence", sentences.of_rule)
register.filter("policy_sentence", policy_sentences.of)
register.filter("public_title", public_title)
register.filter("alert_url", alerts.url)

_ON_THE_OVERVIEW = 3


@register.simple_tag
def firing(user: User) -> dict[str, Any]:
    found = listing.matching(user, status=AlertStatus.FIRING)
    total = found.count()
    return {"total": total, "newest": alerts.with_gates(found.order_by("-id")[:_ON_THE_OVERVIEW]) if total else []}


@register.simple_tag
def news(user: User) -> dict[str, Any]:
    """For the banner: what is firing, and the newest alert and gate, which the browser may notify of."""
    counts = listing.firing_by_rule(user)
    latest = Gate.objects.select_related("run").only(
        "status", "title", "labels", "workflow", "opened_at", "run__masked"
    )
    return {
        "counts": list(counts.items()),
        "total": sum(counts.values()),
        "alert": listing.matching(user, status=AlertStatus.FIRING).order_by("id").last() if counts else None,
        "gate": next((gate for gate in latest.order_by("-opened_at", "-id")[:5] if gate.is_open), None),
    }
