"""The Policies page, and the editor of one policy."""

from collections import Counter
from typing import Any

from django.http import HttpResponse
from django.urls import reverse

from holdshort.approvals.access.models import User
from holdshort.approvals.access.permissions import Permission
from holdshort.approvals.audit import queries as audit_queries
from holdshort.approvals.notifications import channels
from holdshort.approvals.policies import parser, sentences, store
from holdshort.approvals.policies.models import Policy
from holdshort.approvals.reports import policy_preview, policy_warnings
from holdshort.console.forms import policies as policy_form
from holdshort.console.forms.base import VersionForm
from holdshort.console.http.decorators import SAME_FOR_ROLE, PageResponse, Request, done, form, page, warn
from holdshort.console.views import confirmation
from holdshort.runs.enums import SYSTEM, GateStatus
from holdshort.runs.errors import Invalid
from holdshort.runs.operations import catalogue
from holdshort.runs.values import Json, loads, printable
from holdshort.runs.values.json_input import read_json

_MAX_CASES = 20
_STOPPED = (GateStatus.EDITED, GateStatus.SKIPPED, GateStatus.ABORTED)
_CHOICES = {
    "effects": [("hold", "Hold"), ("allow", "Let through")],
    "subjects": [
        ("action", "an action"),
        ("review", "a step's output"),
        ("overrun", "a long run"),
        ("cost", "a costly run"),
        ("question", "a question"),
        ("memory", "a write to shared memory"),
    ],
    "operators": list(sentences.OPERATORS.items()),
    "data_choices": [("", "any data"), ("any", "sensitive data"), ("labelled", "data labelled")],
    "outcomes": [
        ("wait", "mark it overdue"),
        ("escalate", "escalate it"),
        ("skip", "skip it"),
        ("abort", "abort the run"),
        ("approve", "approve it"),
    ],
}


@page()
def show(request: Request) -> PageResponse:
    policies = list(store.listed(request.user))
    checker = policy_warnings.Checker(policy.rule for policy in policies)
    context = {
        "policies": [(policy, checker.warnings(policy.rule)) for policy in policies],
        "without_undo": catalogue.without_undo(),
    }
    return PageResponse("policies/list.html", context, watches=[SYSTEM], cache_key=SAME_FOR_ROLE)


@page()
def edit(request: Request, key: str = "") -> PageResponse:
    """Shows the editor. `?from=` fills it with an earlier version, `?draft=` with JSON, and `?action=` with a name."""
    policy = store.find(request.user, key) if key else None
    opened = _opened_with(request.user, policy, request.GET.get("from", ""))
    if not policy and "draft" in request.GET:
        opened = parser.rule(read_json(request.GET["draft"], field="draft")).written()
    elif not policy:
        opened["match"]["action"] = printable(request.GET.get("action", ""), 200)
    actions = catalogue.listed("action")
    groups = {group for groups in User.objects.values_list("groups", flat=True) for group in groups}
    suggestions = {
        "workflows": {row.name for row in catalogue.listed("workflow")},
        "actions": {row.name for row in (*actions, *catalogue.listed("step"))},
        "categories": {row.options.get("category") for row in actions} - {"", None},
        "arguments": {name for row in actions for name in row.schema.get("properties", {})},
        "groups": groups,
    }
    context = {
        "policy": policy,
        "earlier": policy and opened != policy.written,
        "typed": policy_form.initial(opened),
        "versions": _versions(request.user, policy) if policy else [],
        "channels": channels.listed(request.user),
        "suggestions": {name: sorted(found) for name, found in suggestions.items()},
    }
    return PageResponse("policies/policy.html", context | _CHOICES, watches=())


@form()
def preview(request: Request) -> PageResponse:
    written = _written(request.user, policy_form.PolicyForm.read(request))
    found = policy_preview.preview(request.user, written | {"name": written["name"] or "this policy"})
    context = {
        "preview": found,
        "cases": found.cases[:_MAX_CASES],
        "decided": Counter(case.past.outcome for case in found.cases if case.past.decided_by).most_common(),
        "stopped": sum(
            case.held_before and not case.held_after and case.past.status in _STOPPED for case in found.cases
        ),
        "more": max(len(found.cases) - _MAX_CASES, 0),
        "overrides": sorted({name for case in found.cases for name in case.overrides}),
        "overridden_by": sorted({name for case in found.cases for name in case.overridden_by}),
    }
    return PageResponse("policies/preview.html", context)


@form(Permission.ADMINISTER)
@confirmation.confirmable("Replace it with mine")
def save(request: Request) -> HttpResponse:
    data = policy_form.PolicyForm.read(request)
    key, version = data["key"], data["version"]
    if key and version is None:
        raise Invalid("This form is out of date. Reload the page.")
    if key:
        store.current(request.user, key, version)  # first, so that a deleted policy gives 409 and not 404
    written = _written(request.user, data)
    if policy_warnings.allows_everything(rule := parser.rule(written)):
        warning = f"Not saved yet. {policy_warnings.EVERYTHING}"
        confirmation.require(request, rule.written(), warning, button="Let everything through")
    policy = store.change(request.user, key, written, version=version) if key else store.add(request.user, written)
    warnings = policy_warnings.checker().warnings(policy.rule)
    if unconfirmed := [warning for warning in warnings if warning != policy_warnings.EVERYTHING]:
        warn(request, f"Policy “{policy.name}”: {' '.join(unconfirmed)}")
    message = f"The policy “{policy.name}” is in force, as version {policy.version}."
    return done(request, reverse("holdshort:policies"), message)


@form(Permission.ADMINISTER)
@confirmation.confirmable("Delete it anyway")
def delete(request: Request, key: str) -> HttpResponse:
    store.delete(request.user, key, **VersionForm.read(request))
    return done(request, reverse("holdshort:policies"), "The policy is deleted.")


def _written(user: User, data: dict[str, Any]) -> dict[str, Json]:
    policy = store.find(user, data["key"]) if data["key"] else None
    written = policy_form.to_policy(data, _opened_with(user, policy, data["from_"]))
    return written | ({"name": policy.name} if policy else {})


def _opened_with(user: User, policy: Policy | None, version: str) -> dict[str, Json]:
    if not policy:
        return {"name": "", "match": {}, "effect": "hold"}
    earlier = _versions(user, policy) if version else []
    written: dict[str, Json] = next(
        (each["policy"] for each in earlier if str(each["version"]) == version and "policy" in each), policy.written
    )
    return written


def _versions(user: User, policy: Policy) -> list[dict[str, Any]]:
    """Returns a policy's versions from the system journal, newest first. A deletion has no `policy` key."""
    entries = audit_queries.policy_changes(user, policy.name)
    found = [loads(entry.payload) | {"by": entry.actor, "at": entry.at} for entry in entries]
    return [each for each in found if each["name"] == policy.name]  # SQLite's LIKE ignores case
