"""Every page, form and API route, as each role, as nobody and as a disabled admin. A route that is not here fails."""

import io
import json
import re
from collections import namedtuple
from datetime import timedelta
from itertools import count

import pytest
from django.test import Client
from django.urls import URLResolver, get_resolver

import holdshort as hs
from holdshort.approvals import policy_files, run_operations
from holdshort.approvals.access import accounts, tokens
from holdshort.approvals.access.models import Token
from holdshort.approvals.alerts import alarms, rules
from holdshort.approvals.alerts.models import Alert
from holdshort.approvals.gates import outside
from holdshort.approvals.notifications import channels
from holdshort.approvals.policies import store
from holdshort.approvals.schedules import operations as schedules
from holdshort.console.api.urls import api
from holdshort.examples import invoice
from holdshort.runs.db.clock import clock
from holdshort.runs.models import JournalEntry
from holdshort.testing.handles import GateHandle
from tests.support import shop
from tests.support.receivers import Receiver

pytestmark = pytest.mark.once

ADMIN = {"admin"}
OPERATE = ADMIN | {"operator"}
READ = OPERATE | {"viewer"}
START = OPERATE | {"agent"}
OWN = READ | {"agent"}  # an agent, for what is its own
ALL = OWN | {"nobody", "disabled"}

Route = namedtuple("Route", "method may send records")


def get(may, query=""):
    return Route("GET", may, query, False)


def change(may, method="POST", /, **send):
    return Route(method, may, send, True)


def look(may, /, **send):
    """A POST that changes nothing."""
    return Route("POST", may, send, False)


DECIDE = {"verdict": "approve", "version": 1}
WHY = {"reason": "why not"}
POLICY = {"name": "{fresh}", "effect": "hold"}
RULE = {"name": "{fresh}", "condition": "paused", "after": "9 days"}
CHANNEL = {"name": "{fresh}", "kind": "webhook", "target": "{hook}"}
SCHEDULE = {"name": "{fresh}", "workflow": "await_go", "every": "9 days"}
SHARED = {"scope": "{scope}", "key": "limit"}
SECRET = "a long new password"

# Each part in braces is made afresh by the `Targets` method of that name.
PAGES = {
    "/healthz": get(ALL),
    "/readyz": get(ALL),
    "/metrics": get(ALL),
    "/login/": get(ALL),
    "/static/{static_file}": get(ALL),
    "/settings/": get(ALL),  # only a redirect
    **{path: get(READ) for path in ("/", "/search/", "/gates/", "/runs/", "/audit/", "/workers/", "/maintenance/")},
    "/insights/": get(READ),
    **{f"/attachments/{{attachment}}/{part}": get(READ) for part in ("", "preview/")},
    **{f"/gates/{{gate}}/{part}": get(READ) for part in ("", "whole/")},
    **{f"/runs/{{run}}/{part}": get(READ) for part in ("", "whole/", "memory/", "memory/{entry}/")},
    **{f"/alerts/{part}": get(READ) for part in ("", "rules/new/", "rules/{rule}/")},
    **{f"/policies/{part}": get(READ) for part in ("", "new/", "{policy}/", "export/")},
    **{f"/settings/{part}/": get(READ) for part in ("users", "groups", "tokens", "password", "channels")},
    **{f"/settings/{part}/": get(ADMIN) for part in ("user", "channels/new", "channels/{channel}")},
    **{f"/runs/{{run}}/{way}/": get(OPERATE, "step=1") for way in ("retry", "rollback")},
    **{f"/runs/{{run}}/{way}/plan/": look(OPERATE, step=2) for way in ("retry", "rollback")},
    "/runs/{run}/retry/confirm/": change(OPERATE, step=2, plan="{retry_plan}", **WHY),
    "/runs/{run}/rollback/confirm/": change(OPERATE, step=2, plan="{rollback_plan}", **WHY),
    "/runs/{run}/event/": change(OPERATE, name="go"),
    "/runs/{masked_run}/reveal/": change(OPERATE),
    "/gates/{gate}/preview/": look(OPERATE),
    "/gates/{gate}/decision/": change(OPERATE, **DECIDE),
    "/start/": get(OPERATE),
    "/start/preview/": look(OPERATE, workflow="await_go"),
    "/start/run/": change(OPERATE, workflow="await_go"),
    "/selected/gates/": get(OPERATE, "id={gate}"),
    "/selected/gates/preview/": look(OPERATE, gate="{gate}@1", verdict="approve"),
    "/selected/gates/decision/": change(OPERATE, gate="{gate}@1", verdict="approve"),
    "/selected/gates/assignee/": change(OPERATE, id="{gate}", to="admin"),
    "/selected/runs/{operation}/": change(OPERATE, id="{run}", **WHY),
    "/memory/": get(READ),
    **{f"/memory/entry/{part}": get(READ, "scope={scope}&key=limit") for part in ("", "whole/")},
    **{f"/memory/{part}/": get(OPERATE, "scope={scope}&key=limit") for part in ("correct", "retract")},
    "/memory/correct/preview/": look(OPERATE, **SHARED, value="7"),
    "/memory/correct/confirm/": change(OPERATE, **SHARED, value="7", **WHY),
    "/memory/retract/confirm/": change(OPERATE, **SHARED, version=1, **WHY),
    "/memory/reveal/": change(OPERATE, scope="{masked_scope}"),
    "/audit/export/": change(READ),
    "/audit/verify/": change(OPERATE),
    "/maintenance/add/": change(OPERATE, **{"from": "in 8 days", "until": "in 9 days"}, **WHY),
    "/maintenance/{window}/delete/": change(OPERATE),
    **{f"/schedules/{part}": get(READ) for part in ("", "new/", "{schedule}/")},
    "/schedules/preview/": look(READ, **SCHEDULE),
    "/schedules/save/": change(OPERATE, **SCHEDULE),
    **{f"/schedules/{{schedule}}/{part}/": change(OPERATE) for part in ("pause", "run", "delete")},
    "/schedules/{paused_schedule}/resume/": change(OPERATE),
    "/alerts/acknowledge/": change(OPERATE, alert="{alert}"),
    "/alerts/rules/preview/": look(READ, **RULE),
    "/alerts/rules/save/": change(OPERATE, **RULE),
    "/alerts/rules/{rule}/delete/": change(OPERATE),
    "/policies/preview/": look(READ, **POLICY),
    "/policies/save/": change(ADMIN, **POLICY),
    "/policies/import/preview/": look(ADMIN, file="{file}"),
    "/policies/import/": change(ADMIN, file="{file}"),
    "/policies/{policy}/delete/": change(ADMIN),
    "/settings/user/save/": change(ADMIN, name="{fresh}", role="agent"),
    "/settings/tokens/add/": change(ADMIN, user="agent"),
    "/settings/tokens/{token}/revoke/": change(ADMIN),
    "/settings/channels/save/": change(ADMIN, **CHANNEL),
    "/settings/channels/{channel}/test/": change(ADMIN),
    "/settings/channels/{channel}/delete/": change(ADMIN),
    "/welcome/dismiss/": look(READ),
}
# These are about the caller's own sign-in, and have their own tests in tests/approvals/access and views/test_login.py.
SIGNING = ["/logout/", "/login/oidc/", "/login/oidc/callback/", "/welcome/{token}/", "/settings/password/change/"]

API = [
    *((path, get(OWN)) for path in ("/workflows", "/runs", "/gates", "/gates/{gate}", "/attachments/{attachment}")),
    *((f"/runs/{{run}}{part}", get(OWN)) for part in ("", "/steps", "/memory", "/journal")),
    ("/runs/{run}/memory/difference", get(OWN, "since=0")),
    ("/runs/{run}/memory/lineage", get(OWN, "entry={entry}")),
    *((path, get(READ)) for path in ("/audit", "/maintenance", "/deliveries", "/policies/export", "/insights")),
    *((path, get(READ)) for path in ("/policies", "/policies/{policy}", "/channels", "/channels/{channel}")),
    *((path, get(READ)) for path in ("/alert-rules", "/alert-rules/{rule}", "/alerts", "/alerts/{alert}")),
    *((path, get(READ)) for path in ("/memory", "/memory/scopes")),
    *((path, get(READ, "scope={scope}&key=limit")) for path in ("/memory/history", "/memory/readers")),
    ("/memory", change(OPERATE, **SHARED, value=7, **WHY)),
    ("/memory/retract", change(OPERATE, **SHARED, **WHY)),
    ("/memory/reveal", change(OPERATE, scope="{masked_scope}")),
    ("/runs", change(START, workflow="await_go")),
    ("/runs/{run}/events/{fresh}", change(START)),
    ("/runs/{run}/pause", change(OPERATE, **WHY)),
    ("/runs/{paused_run}/resume", change(OPERATE, **WHY)),
    ("/runs/{run}/abort", change(OPERATE, **WHY)),
    ("/runs/{run}/retry", change(OPERATE, from_step=1, **WHY)),
    ("/runs/{run}/rollback", change(OPERATE, from_step=1, mode="hard", **WHY)),
    ("/runs/{masked_run}/reveal", change(OPERATE)),
    ("/gates", change(START, action="refund")),
    ("/gates/{cleared_request}/result", change(START, value=1)),
    ("/gates/{request}/withdraw", change(START, **WHY)),
    ("/gates/{gate}/decision", change(OPERATE, **DECIDE)),
    ("/gates/{gate}/assign", change(OPERATE, to="admin")),
    ("/gates/decisions", change(OPERATE, gates=[{"id": "{gate}"}], verdict="approve")),
    ("/maintenance", change(OPERATE, **{"from": "in 8 days", "until": "in 9 days"}, **WHY)),
    ("/maintenance/{window}", change(OPERATE, "DELETE")),
    *((path, get(READ)) for path in ("/schedules", "/schedules/{schedule}")),
    ("/schedules", change(OPERATE, **SCHEDULE)),
    ("/schedules/{schedule}", change(OPERATE, "PATCH", every="8 days")),
    ("/schedules/{schedule}", change(OPERATE, "DELETE")),
    *((f"/schedules/{{schedule}}/{part}", change(OPERATE)) for part in ("pause", "run")),
    ("/schedules/{paused_schedule}/resume", change(OPERATE)),
    ("/policies", change(ADMIN, **POLICY)),
    ("/policies/preview", look(READ, **POLICY)),
    ("/policies/import", change(ADMIN, policies=[POLICY])),
    *(("/policies/{policy}", change(ADMIN, method, effect="hold", quorum=2)) for method in ("PUT", "PATCH")),
    ("/policies/{policy}", change(ADMIN, "DELETE")),
    ("/alert-rules", change(OPERATE, **RULE)),
    ("/alert-rules/preview", look(READ, **RULE)),
    *(("/alert-rules/{rule}", change(OPERATE, method, **RULE)) for method in ("PUT", "PATCH")),
    ("/alert-rules/{rule}", change(OPERATE, "DELETE")),
    ("/alert-rules/{firing_rule}/acknowledge", change(OPERATE)),
    ("/alerts/{alert}/acknowledge", change(OPERATE)),
    ("/channels", change(ADMIN, **CHANNEL)),
    ("/channels/{channel}", change(ADMIN, "PATCH", target="{hook}")),
    ("/channels/{channel}", change(ADMIN, "DELETE")),
    ("/channels/{channel}/test", change(ADMIN)),
    ("/audit/export", change(READ)),
    ("/audit/verify", change(OPERATE)),
]


@hs.workflow
def discreet():
    hs.memory.put("chart", "asthma", sensitive=True)
    hs.memory.shared("patients").put("chart", "asthma", sensitive=True)


@hs.workflow
def scanning():
    return invoice.fetch_invoice("1")


class Targets:
    """Things for one request to act on. The agent started every run."""

    def __init__(self, harness, hook):
        self.harness, self.hook_url, self.numbers, self.made = harness, hook, count(), {}
        self.users = {role: harness.add_user(role, role=role) for role in OWN}
        self.users["disabled"] = harness.add_user("disabled", role="admin")
        self.tokens = {name: tokens.add(name, actor="system") for name in self.users}
        self.clients = {name: Client(headers={"Host": "localhost"}) for name in ALL}
        for name, user in self.users.items():
            self.clients[name].force_login(user)
        accounts.change_user("disabled", active=False, actor="system")
        harness.deploy(shop.await_go)
        self.admin = self.caller = self.users["admin"]

    def fill(self, value):
        if isinstance(value, dict | list):
            return (
                {k: self.fill(v) for k, v in value.items()} if isinstance(value, dict) else list(map(self.fill, value))
            )
        if value == "{file}":
            return io.BytesIO(json.dumps([self.fill(POLICY | {"match": {"action": "other"}})]).encode())
        return re.sub(r"\{(\w+)\}", lambda part: str(self.make(part[1])), value) if isinstance(value, str) else value

    def make(self, name):
        if name not in self.made:
            self.made[name] = getattr(self, name)()
        return self.made[name]

    def fresh(self):
        return f"new{next(self.numbers)}"

    def hook(self):
        return self.hook_url

    def static_file(self):
        return "logo.svg"

    def operation(self):
        return "pause"

    def run(self):
        return self.harness.start_with(shop.refund_order, {"order_id": "A7"}, memory={"limit": "9"}, by="agent").id

    def entry(self):
        return "1.0"

    def gate(self):
        return self.harness.run(self.make("run")).gate.id

    def attachment(self):
        return self.harness.start_with(scanning, {}, by="agent").output.id

    def paused_run(self):
        self.harness.run(self.make("run")).pause()
        return self.make("run")

    def masked_run(self):
        return self.harness.start_with(discreet, {}, by="agent").id

    def scope(self):
        self.harness.scope(name := self.fresh()).put("limit", 9, by="admin")
        return name

    def masked_scope(self):
        self.make("masked_run")
        return "patients"

    def retry_plan(self):
        return self.harness.run(self.make("run")).retry(2, dry_run=True).token

    def rollback_plan(self):
        return self.harness.run(self.make("run")).rollback(2, "memory", dry_run=True).token

    def request(self):
        asker = self.caller if self.caller.name in START else self.users["agent"]
        return outside.ask(asker, outside.Request(action="refund", arguments={}))[0].id

    def cleared_request(self):
        GateHandle(self.harness, self.make("request")).approve()
        return self.make("request")

    def window(self):
        soon = clock.now() + timedelta(days=8)
        ends = soon + timedelta(days=1)
        return run_operations.schedule_maintenance(self.admin, workflow=None, starts_at=soon, ends_at=ends, **WHY).pk

    def schedule(self):
        return schedules.add(self.admin, SCHEDULE | {"name": self.fresh()}).pk

    def paused_schedule(self):
        return schedules.pause(self.admin, str(self.make("schedule"))).pk

    def policy(self):
        return store.add(self.admin, {"name": self.fresh(), "effect": "hold", "match": {"action": "other"}}).pk

    def rule(self):
        return rules.add(self.admin, {"name": self.make("fresh"), "condition": "failed", "after": "8 days"}).pk

    def firing_rule(self):
        self.make("run")
        rule = rules.add(self.admin, {"name": self.fresh(), "condition": "gate_open", "after": "1s"})
        self.harness.advance("5s")
        return rule.pk

    def alert(self):
        alarms.raise_alarm("Look.")
        return Alert.objects.filter(rule=None).latest("id").pk

    def channel(self):
        return channels.add(self.admin, name=self.fresh(), kind="webhook", target=self.hook_url).pk

    def token(self):
        tokens.add("agent", actor="system")
        return Token.objects.latest("id").pk

    def attempt(self, who, path, route, *, by_api):
        """The status, and the kinds of the entries that the request left under the caller's name."""
        self.caller = self.users.get(who, self.admin)
        if "request}" in path:  # only whoever asked may report or withdraw
            self.made.clear()
        path, sent, client = self.fill(path), self.fill(route.send), self.clients[who]
        before = JournalEntry.objects.latest("id").pk
        if by_api:
            headers = {"Authorization": f"Bearer {self.tokens[who]}"} if who != "nobody" else {}
            path, body = (f"{path}?{sent}", "") if route.method == "GET" else (path, json.dumps(sent))
            answer = client.generic(route.method, f"/api/v1{path}", body, "application/json", headers=headers)
        else:
            answer = client.get(f"{path}?{sent}") if route.method == "GET" else client.post(path, sent)
        left = JournalEntry.objects.filter(id__gt=before).exclude(kind="decision_refused")
        signed_out = answer.status_code == 302 and answer.url.startswith("/login/")
        return 401 if signed_out else answer.status_code, set(left.values_list("actor", flat=True))


@pytest.fixture
def targets(holdshort, world, own_seal_key):
    with Receiver() as receiver:
        yield Targets(holdshort, receiver.url)


def faults(targets, table, *, by_api):
    for path, route in table:
        for who in sorted(ALL, key=lambda who: (who in route.may, who)):
            status, actors = targets.attempt(who, path, route, by_api=by_api)
            if actors or (route.records and who in route.may):
                targets.made.clear()  # it has changed them
            if who in route.may:
                right = status < 400 and (who in actors if route.records else not actors)
            else:
                right = status == (401 if who in ("nobody", "disabled") else 403) and not actors
            if not right:
                yield f"{route.method} {path} as {who}: {status}, with entries by {actors or 'nobody'}"
        if route.records:
            policy_files.import_(targets.admin, [], replace=True)
            targets.made.clear()


def test_each_page_and_form_admits_only_its_roles_and_each_change_leaves_an_entry(targets):
    assert list(faults(targets, PAGES.items(), by_api=False)) == []


@pytest.mark.alerts
def test_each_api_route_admits_only_its_roles_and_each_change_leaves_an_entry(targets):
    assert list(faults(targets, API, by_api=True)) == []


def test_no_route_is_missing_from_the_tables(database):
    def shape(path):
        return re.sub(r"<[^>]*>|\{[^}]*\}", "*", path)

    def walk(patterns, prefix):
        for pattern in patterns:
            path = prefix + str(pattern.pattern)
            if not path.startswith("/api/v1/"):
                yield from walk(pattern.url_patterns, path) if isinstance(pattern, URLResolver) else [shape(path)]

    assert set(walk(get_resolver().url_patterns, "/")) == set(map(shape, [*PAGES, *SIGNING]))
    paths = api.get_openapi_schema(path_prefix="/")["paths"]
    documented = {(method.upper(), shape(path)) for path, methods in paths.items() for method in methods}
    assert documented == {(route.method, shape(path)) for path, route in API}
