"""The editor of an alert rule."""

from django.http import HttpResponse
from django.urls import reverse

from holdshort.approvals.access.permissions import Permission
from holdshort.approvals.alerts import rules, sentences
from holdshort.approvals.notifications import channels
from holdshort.console.forms.alert_rules import AlertRuleForm
from holdshort.console.forms.base import VersionForm
from holdshort.console.http.decorators import PageResponse, Request, done, form, page, warn
from holdshort.console.views import confirmation
from holdshort.runs.operations import catalogue


@page()
def edit(request: Request, key: str = "") -> PageResponse:
    rule = rules.find(request.user, key) if key else None
    workflows = {row.name for row in catalogue.listed("workflow")} | {rule.workflow if rule else ""}
    context = {
        "rule": rule,
        "typed": rule.written() if rule else {"condition": "paused", "after": "30 min"},
        "conditions": list(sentences.CONDITIONS.items()),
        "workflows": [("", "any workflow"), *((name, name) for name in sorted(workflows - {""}))],
        "channels": channels.listed(request.user),
    }
    return PageResponse("alerts/rule.html", context, watches=())


@form()
def preview(request: Request) -> PageResponse:
    found = rules.preview(request.user, AlertRuleForm.read(request)["rule"])
    return PageResponse("alerts/preview.html", {"preview": found})


@form(Permission.ALERT)
@confirmation.confirmable("Replace it with mine")
def save(request: Request) -> HttpResponse:
    data = AlertRuleForm.read(request)
    if data["key"]:
        rule = rules.change(request.user, data["key"], data["rule"], version=data["version"])
    else:
        rule = rules.add(request.user, data["rule"])
    if warnings := rules.warnings(rule):
        warn(request, f"Rule “{rule.name}”: {' '.join(warnings)}")
    return done(request, reverse("holdshort:alerts"), f"The rule “{rule.name}” is saved.")


@form(Permission.ALERT)
@confirmation.confirmable("Delete it anyway")
def delete(request: Request, key: str) -> HttpResponse:
    rules.delete(request.user, key, **VersionForm.read(request))
    return done(request, reverse("holdshort:alerts"), "The rule is deleted.")
