"""The project's own tests, which `tests/project/test_shop.py` runs with pytest-django."""

import io
import json
import re
import secrets
from contextlib import nullcontext
from datetime import UTC, datetime, timedelta
from html import unescape

import pytest
from django.apps import apps
from django.conf import settings
from django.contrib import messages
from django.contrib.auth.models import Group
from django.core import checks
from django.core.management import CommandError, call_command
from django.db import connections, transaction
from django.db.models import CharField, lookups
from django.test import Client
from django.utils import timezone
from shop.models import Order, User
from shop.workflows import refund

import holdshort as hs
from crowded.runs.models import Run as DeliveryRun
from holdshort.approvals.access import accounts, project
from holdshort.approvals.access.models import User as Member
from holdshort.approvals.notifications import outbox
from holdshort.approvals.slack import interactions
from holdshort.runs.conf import tuning
from holdshort.runs.errors import Conflict, Forbidden, Invalid
from holdshort.runs.models import Run

in_a_transaction = pytest.mark.django_db(databases="__all__")
shared = "DATABASE" not in settings.HOLDSHORT


def person(email, *groups):
    made = User.objects.create(email=email)
    made.groups.set(Group.objects.get_or_create(name=name)[0] for name in groups)
    return made


def signed_in(user, **options):
    client = Client(**options)
    client.force_login(user)
    return client


def command(*args):
    call_command("holdshort", *args, stdout=(out := io.StringIO()))
    return out.getvalue().strip()


def bearer(name):
    return Client(enforce_csrf_checks=True, headers={"Authorization": f"Bearer {command('token', 'add', name)}"})


@pytest.fixture
def order(holdshort):
    return person("bob@example.com").orders.create(total="1480.00")


def test_a_run_starts_if_and_only_if_the_transaction_commits(holdshort, order):
    with transaction.atomic():
        refund.start(order.id)
        transaction.set_rollback(True)
    with transaction.atomic():
        with transaction.atomic():
            refund.start(order.id)
            transaction.set_rollback(True)
        started = refund.using(by="bob@example.com", memory={"why": "broken"}).start(order_id=order.id)
        assert Run.objects.exists() == shared
    assert list(Run.objects.values_list("id", "started_by")) == [(started.id, "bob@example.com")]
    holdshort.work()
    assert holdshort.run(started.id).gate.arguments["order_id"] == order.id


@pytest.mark.parametrize("aliases", [list(connections), list(connections)[::-1]])
def test_with_a_transaction_on_each_database_any_rollback_starts_nothing(holdshort, aliases):
    outer, inner = aliases[0], aliases[-1]
    with transaction.atomic(using=outer), transaction.atomic(using=inner):  # as with ATOMIC_REQUESTS
        for alias in aliases:
            with transaction.atomic(using=alias):
                refund.start(1)
                transaction.set_rollback(True, using=alias)
        refund.using(id="kept").start(1)
    with transaction.atomic(using=outer):
        with transaction.atomic(using=inner):
            refund.start(1)
        transaction.set_rollback(True, using=outer)
    assert list(Run.objects.values_list("id", flat=True)) == ["kept"]


@in_a_transaction
def test_a_run_starts_inside_a_tests_transaction_which_never_commits(holdshort):
    with transaction.atomic():
        started = refund.start(1)
    assert Run.objects.get().id == started.id


def test_a_refused_start_leaves_the_transaction_usable(holdshort, order):
    assert refund.using(id="r").start(1) == refund.using(id="r").start(1)
    with transaction.atomic():
        for options in ({"id": "no good"}, {"start_at": "soon"}, {"by": order}):
            with pytest.raises(Invalid):
                refund.using(**options).start(1)
        with pytest.raises(Invalid, match="order_id"):
            refund.start("one")
        with pytest.raises(Invalid, match="must be a string, not int"):
            refund.using(id=order.id).start(1)
        with pytest.raises(Conflict, match="other input"):
            refund.using(id="r").start(2)
        DeliveryRun.objects.create(driver="Eve")
    assert (DeliveryRun.objects.count(), Run.objects.count()) == (1, 1)


def test_no_step_is_recorded_as_done_in_a_transaction_that_outlasts_it(holdshort):
    @hs.step
    def hire(leave_open: bool) -> None:
        if leave_open:
            transaction.atomic().__enter__()
        DeliveryRun.objects.create(driver="Eve")

    @hs.workflow
    def staff(around: bool, leave_open: bool) -> None:
        with transaction.atomic() if around else nullcontext():
            hire(leave_open)

    around, left_open = holdshort.start(staff, True, False), holdshort.start(staff, False, True)
    assert (around.status, len(around.steps), left_open.status) == ("failed", 0, "failed")
    assert "inside one step" in str(around.error)
    assert "left open" in str(left_open.error)
    assert holdshort.start(staff, False, False).status == "completed"
    assert (DeliveryRun.objects.count(), connections["default"].in_atomic_block) == (1, False)


def test_a_starter_is_recorded_under_the_name_that_they_would_approve_with(holdshort):
    renamed = person("eve@example.com", "Finance")
    project.user_of(renamed)
    User.objects.filter(pk=renamed.pk).update(email="eva@example.com")
    newcomer = person("eve@example.com", "Finance")
    given = ("eva@example.com", newcomer, "eve@example.com", "billing")
    recorded = [Run.objects.get(id=refund.using(by=by).start(1).id).started_by for by in given]
    new_name = project.user_of(newcomer).name
    assert new_name != "eve@example.com"
    assert recorded == ["eve@example.com", new_name, new_name, "billing"]


def test_someone_whom_the_project_has_just_deactivated_cannot_decide_in_slack(holdshort, order):
    group = next(name for name, role in project.roles().items() if role == "operator")
    eve = person("eve@example.com", group)
    accounts.change_user(project.user_of(eve).name, slack_id="T0ACME/U0EVE", actor="system")
    gate = holdshort.start(refund, order.id).gate
    User.objects.filter(pk=eve.pk).update(is_active=False)
    state = interactions.State(conversation="C0000OPS", gate=gate.id, version=1, verdict="approve")
    with pytest.raises(Forbidden, match="is disabled"):
        interactions.click({"user": {"id": "U0EVE", "team_id": "T0ACME"}}, state)


def test_a_run_waits_for_its_time(holdshort, order):
    started = refund.using(start_at=timezone.now().astimezone() + timedelta(hours=1)).start(order.id)
    holdshort.advance("59m")
    assert not holdshort.run(started.id).gates
    holdshort.advance("2m")
    assert holdshort.run(started.id).gates

    twice_half_past_two = [datetime(2030, 10, 27, hour, 30, tzinfo=UTC) for hour in (0, 1)]  # in Berlin
    for moment in twice_half_past_two:
        assert Run.objects.get(id=refund.using(start_at=moment).start(order.id).id).wake_at == moment


@in_a_transaction
def test_the_fixture_also_works_inside_a_tests_transaction(holdshort):
    @hs.action
    def hire(driver: str) -> int:
        return DeliveryRun.objects.create(driver=driver).id

    @hs.workflow
    def staff() -> None:
        hire("Eve")
        refund.start(1)

    run = holdshort.start(staff)
    gate = run.gate
    gate.approve()
    with pytest.raises(Conflict):
        gate.skip(reason="too late")
    assert DeliveryRun.objects.get().driver == "Eve"
    assert (run.status, "Use hs.spawn" in str(run.error)) == ("failed", True)


def test_every_section_is_under_the_prefix_with_its_own_templates_and_files(holdshort, order):
    run = holdshort.start(refund, order.id)
    Member.objects.create(id=4321, name="agent", role="agent")
    client, elsewhere = signed_in(person("root@example.com", "Platform")), {"/ops/workers/", "/ops/login/"}
    todo = ["/ops/", f"/ops/gates/{run.gate.id}/", f"/ops/runs/{run.id}/", "/ops/settings/users/"]
    links = {link for path in todo for link in re.findall(r'(?:href|src)="(/[^"#?]*)', client.get(path).text)}
    for path in {*todo, *map(unescape, links)} - elsewhere:
        answer = client.get(path, follow=True)
        assert (path[:5], answer.status_code, answer["Seen-User"]) == ("/ops/", 200, "shop.User"), path
        assert "The project's own template" not in answer.text
        assert answer["Content-Security-Policy"].startswith("default-src 'none'")
    assert "/ops/static/django_htmx/htmx-2.min.js" in links
    assert 'id="user-4321"' in client.get("/ops/settings/users/").text
    assert "Refund 1480.00" in client.get("/ops/search/?q=refund").text
    assert '<meta name="socket-path" content="">' in client.get("/ops/").text  # this client is WSGI
    assert client.get("/ops/static/../settings.py").status_code == 404
    assert client.get("/ops/settings/password/").status_code == 404
    assert "/ops/api/v1/runs" in client.get("/ops/api/v1/openapi.json").json()["paths"]


def test_the_delivery_log_links_to_pages_under_the_prefix(holdshort):
    message = outbox.Message(event="test", subject="An alert", lines=[], path=outbox.ALERTS_PAGE)
    outbox.addressed(message, "on-call", "").save()
    page = signed_in(person("root@example.com", "Platform")).get("/ops/settings/channels/").text
    assert re.findall(r'href="([^"]*)">An alert', page) == ["/ops/alerts/"]


@pytest.mark.parametrize("storage", ["cookie.CookieStorage", "session.SessionStorage"])
def test_the_project_and_the_console_each_show_only_their_own_messages(holdshort, order, settings, storage):
    settings.MESSAGE_STORAGE, settings.MESSAGE_LEVEL = f"django.contrib.messages.storage.{storage}", messages.WARNING
    run, client = holdshort.start(refund, order.id), signed_in(person("root@example.com", "Platform"))
    client.post("/notices/", {"text": "Your card has expired."})
    missing = [secrets.token_hex(20) for _ in range(60)]  # too many for a cookie

    client.post("/ops/selected/runs/pause/", {"id": [run.id, *missing], "reason": "to look"})
    page = client.get("/ops/").text
    assert ("Paused 1 run." in page, "Passed over 60." in page, "Your card" in page) == (True, True, False)
    assert "Paused 1 run." not in client.get("/ops/").text

    client.post("/ops/selected/runs/resume/", {"id": run.id, "reason": "looked"})
    assert client.get("/notices/").text == "Your card has expired."
    assert "Resumed 1 run." in client.get("/ops/").text


def test_only_people_with_a_role_get_in(holdshort, order):
    gate = holdshort.start(refund, order.id).gate
    decision = (f"/ops/gates/{gate.id}/decision/", {"verdict": "approve", "version": 1})
    assert Client().get("/ops/gates/").url == "/login/?next=/ops/gates/"
    assert Client().get("/ops/login/").url == "/login/?next=/ops/"
    boss = signed_in(User.objects.create(email="boss@example.com", is_staff=True, is_superuser=True))
    assert [boss.get(path).status_code for path in ("/ops/", "/ops/api/v1/runs", "/admin/")] == [403, 401, 200]
    assert boss.post(*decision).status_code == 403
    assert signed_in(person("sue@example.com", "Support")).post(*decision).status_code == 403
    ada = person("ada@example.com", "Support", "Finance", "On Call")
    assert signed_in(ada, enforce_csrf_checks=True).post(*decision).status_code == 403
    assert signed_in(ada).post(*decision).status_code == 302
    holdshort.work()
    assert Order.objects.get().status == "refunded"
    assert list(Member.objects.order_by("name").values_list("name", "role", "groups")) == [
        ("ada@example.com", "operator", ["finance", "on call", "support"]),
        ("sue@example.com", "viewer", ["support"]),
    ]


@in_a_transaction
def test_a_role_follows_the_person_and_their_groups(holdshort):
    ada = person("ada@example.com", "Finance")
    project.Follower()()
    api, browser = bearer("ada@example.com"), signed_in(ada)
    assert api.get("/ops/api/v1/runs").status_code == 200
    with pytest.raises(CommandError):
        command("user", "change", "ada@example.com", "--role", "admin")
    ada.groups.clear()
    assert (api.get("/ops/api/v1/runs").status_code, browser.get("/ops/").status_code) == (401, 403)

    ada.delete()
    namesake = signed_in(new := person("ada@example.com", "Support"))
    assert f"ada@example.com.{new.pk}" in namesake.get("/ops/").text
    new.delete()
    project.Follower()()
    assert not Member.objects.filter(is_active=True).exists()


@in_a_transaction
def test_without_groups_roles_are_given_by_name(holdshort, settings, capsys):
    settings.HOLDSHORT = {}
    ada = person("ada@example.com", "Finance")
    assert signed_in(ada).get("/ops/").status_code == 403
    with pytest.raises(CommandError):
        command("user", "add", "nobody@example.com", "--role", "admin")
    assert "must be the email of one of this project's users" in capsys.readouterr().err
    command("user", "add", "ada@example.com", "--role", "viewer")
    api = bearer("ada@example.com")

    User.objects.update(email="lovelace@example.com")
    assert signed_in(ada).get("/ops/").status_code == 200
    ada.refresh_from_db()
    started = refund.using(by=ada).start(1)
    assert Run.objects.get(id=started.id).started_by == "ada@example.com"  # so she cannot approve it as someone else
    assert signed_in(person("ada@example.com")).get("/ops/").status_code == 403
    User.objects.update(is_active=False)
    assert api.get("/ops/api/v1/runs").status_code == 401


def test_commands_use_the_projects_database(holdshort, order, capsys, tmp_path):
    run = holdshort.start(refund, order.id)
    assert [each["id"] for each in json.loads(command("runs", "list", "--json"))] == [run.id]
    assert command("check") == "Unfinished runs: 1. Would break: none."
    (tmp_path / "run.json").write_text(command("runs", "export", run.id))
    assert f"Run {run.id} of refund." in command("replay", str(tmp_path / "run.json"))
    assert "up to date already" in command("migrate")
    for refused in (["demo"], ["backup", "file"]):
        with pytest.raises(CommandError):
            command(*refused)
        assert "for a stand-alone installation" in capsys.readouterr().err


@in_a_transaction
def test_nothing_of_the_projects_is_changed():
    assert [each for each in checks.run_checks() if not each.is_silenced()] == []
    call_command("makemigrations", "holdshort_runs", "holdshort_approvals", "shop", check=True, dry_run=True)
    assert (CharField().get_lookup("icontains"), tuning().max_steps) == (lookups.IContains, 1234)
    assert apps.get_model("runs", "Run") is DeliveryRun
    assert ("holdshort_runs_run" in connections["default"].introspection.table_names()) == shared


@pytest.mark.parametrize(
    ("name", "value", "said"),
    [
        ("HOLDSHORT", {"REDIS": ""}, "Did you mean 'REDIS_URL'?"),
        ("HOLDSHORT", {"ROLES": {"Finance": "boss"}}, "HOLDSHORT['ROLES']"),
        ("HOLDSHORT", [], "must be a dictionary"),
        ("MIDDLEWARE", [], "MIDDLEWARE lacks 'django.contrib.auth.middleware.AuthenticationMiddleware'"),
        ("FORCE_SCRIPT_NAME", "/shop", "FORCE_SCRIPT_NAME is set"),
        ("ROOT_URLCONF", "django.contrib.auth.urls", 'include("holdshort.console.urls")'),
        ("HOLDSHORT_URL", "https://shop.example.com/other", "the console's path is /ops/"),
    ],
)
def test_a_check_names_the_setting(settings, name, value, said):
    setattr(settings, name, value)
    assert said in str(checks.run_checks(tags=["holdshort"]))
