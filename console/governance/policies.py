"""The Policies page, and the editor of one policy."""

from typing import Any

from django.http import HttpResponse

from holdshort.approvals.access.models import User
from holdshort.approvals.access.rights import Right
from holdshort.approvals.audit import listing as audit
from holdshort.approvals.notifications import channels
from holdshort.approvals.policies import previewing, sentences, store
from holdshort.approvals.policies.models import Policy
from holdshort.console.governance import policy_form
from holdshort.console.screens import Request, Screen, done, form, page
from holdshort.runs import catalogue
from holdshort.runs.refusals import Invalid
from holdshort.runs.values import Json, dumps, loads, printable
from holdshort.runs.vocabulary import SYSTEM

_CASES = 20
_CHOICES = {
    "effects": [("hold", "Hold"), ("allow", "Let through")],
    "abouts": [("action", "an action"), ("review", "a step's output"), ("overrun", "a long run")],
    "operators": list(sentences.OPERATORS.items()),
    "datas": [("", "any data"), ("any", "sensitive data"), ("labelled", "data labelled")],
    "outcomes": [
        ("wait", "mark it overdue"),
        ("escalate", "escalate it"),
        ("skip", "skip it"),
        ("abort", "abort the run"),
        ("approve", "approve it"),
    ],
}


@page()
def show(request: Request) -> Screen:
    context = {
        "policies": store.listed(request.user),
        "final": catalogue.without_undo(),
    }
    return Screen("policies/list.html", context, watches=[SYSTEM], personal=False)


@page()
def edit(request: Request, key: str = "") -> Screen:
    """`?from=` opens the editor with an earlier version, and `?action=` with a new rule about that action."""
    policy = store.find(request.user, key) if key else None
    opened = _opened_with(request.user, policy, request.GET.get("from", ""))
    if not policy:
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
        "typed": policy_form.typed(opened),
        "versions": _versions(request.user, policy) if policy else [],
        "channels": channels.listed(request.user),
        "suggestions": {name: sorted(found) for name, found in suggestions.items()},
    }
    return Screen("policies/policy.html", context | _CHOICES, watches=())


@form()
def preview(request: Request) -> Screen:
    written = _written(request)
    found = previewing.preview(request.user, written | {"name": written["name"] or "this policy"})
    context = {
        "preview": found,
        "cases": found.cases[:_CASES],
        "more": max(len(found.cases) - _CASES, 0),
        "overrides": sorted({name for case in found.cases for name in case.overrides}),
        "overridden_by": sorted({name for case in found.cases for name in case.overridden_by}),
    }
    return Screen("policies/preview.html", context)


@form(Right.ADMINISTER)
def save(request: Request) -> HttpResponse:
    if key := request.POST.get("key"):
        version = request.POST.get("version", "")
        if not (version.isascii() and version.isdecimal() and len(version) < 10):
            raise Invalid("This form is out of date. Reload the page.")
        policy = store.change(request.user, key, _written(request), version=int(version))
    else:
        policy = store.add(request.user, _written(request))
    return done(request, "/policies/", f"The policy “{policy.name}” is in force, as version {policy.version}.")


@form(Right.ADMINISTER)
def delete(request: Request, key: str) -> HttpResponse:
    store.delete(request.user, key)
    return done(request, "/policies/", "The policy is deleted.")


def _written(request: Request) -> dict[str, Json]:
    policy = store.find(request.user, key) if (key := request.POST.get("key")) else None
    written = policy_form.written(request.POST, _opened_with(request.user, policy, request.POST.get("from", "")))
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
    """From the system journal, newest first. The entry of a deletion has no `policy`."""
    entries = audit.entries(user, audit.Filter(run=SYSTEM)).filter(
        kind__startswith="policy_", payload__startswith=f'{{"name":{dumps(policy.name)},'
    )
    found = [loads(entry.payload) | {"by": entry.actor, "at": entry.at} for entry in entries.order_by("-seq")[:50]]
    return [each for each in found if each["name"] == policy.name]  # SQLite's LIKE ignores case
