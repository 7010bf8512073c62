"""Operators at work, in Chromium, against real processes."""

import re
from contextlib import contextmanager

import pytest
from axe_playwright_python.base import AXE_SCRIPT
from django.urls import resolve
from playwright.sync_api import expect
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from holdshort.console.urls import urlpatterns
from holdshort.examples.refund import STALE_RULE
from holdshort.runs.enums import MASK
from tests.console.flows import HOSTILE
from tests.support.browser import open_context, sign_in, visit, wait_until_live, watch
from tests.support.waits import until

APPS = ["holdshort.examples.refund", "holdshort.examples.deploy", "tests.console.flows"]
RUN_AXE = "async (options) => (await axe.run(options)).violations"


@pytest.fixture
def page(page, api):
    """Ada's tab, with an empty inbox."""
    for gate in api.items("/gates", status="open"):
        api.decide(gate, "abort", reason="left by an earlier test")
    return page


def refund(api, order, **more):
    run = api.post("/runs", json={"workflow": "handle_refund", "input": {"order_id": order}, **more}).json()["id"]
    return run, api.gate(run)


@contextmanager
def no_reload(page):
    page.evaluate("window.sameDocument = true")
    yield
    assert page.evaluate("window.sameDocument")


def test_an_edited_refund_is_paid_and_other_tabs_see_it_also_without_redis(browser, deployment):
    deployment.apps = APPS[:1]
    api = deployment.start().api()
    run, gate = refund(api, "A7", memory=STALE_RULE)
    with open_context(browser, base_url=deployment.url) as context:
        page, at_gate, at_run = sign_in(context, deployment.url, "ada"), context.new_page(), context.new_page()
        problems = [watch(tab) for tab in (page, at_gate, at_run)]
        visit(at_gate, f"/gates/{gate['id']}/")
        visit(at_run, f"/runs/{run}/")

        with no_reload(at_gate), no_reload(at_run):
            page.get_by_role("link", name="Refund 480.00 on order A7").click()
            page.get_by_role("radio", name="Edit and approve").check()
            page.get_by_label("Reason").fill("over the limit")
            page.fill("[name='arguments.amount']", "1,000")
            page.get_by_role("button", name="Edit and approve").click()
            expect(page.locator("[data-path='arguments.amount'] .field-error")).to_contain_text("could mean 1000")
            page.fill("[name='arguments.amount']", "120")
            expect(page.locator("#changes")).to_contain_text("amount 480.00 to 120")
            page.get_by_role("button", name="Edit and approve").dblclick()

            expect(page.locator("#output")).to_contain_text("Refunded 120")
            expect(at_run.locator("#run-status")).to_have_text("completed")
            expect(at_gate.locator(".decision")).to_contain_text("ada edited this gate: over the limit")
            expect(at_gate.get_by_role("radio")).to_have_count(0)
        assert len(api.get(f"/gates/{gate['id']}").json()["decisions"]) == 1

        if not deployment.embedded:
            deployment.redis.kill()
            visit(page, "/gates/")
            with no_reload(page):
                refund(api, "A14")
                expect(page.locator("#gate-rows")).to_contain_text("on order A14")
                deployment.redis.start()
                refund(api, "A21")
                expect(page.locator("#gate-rows")).to_contain_text("on order A21")
                deployment.processes[-1].terminate()
                expect(page.get_by_text("No worker is alive")).to_be_visible()
        assert problems == [[], [], []]


def test_a_wrong_amount_is_traced_to_a_stale_memory_and_retried(page, api):
    run, gate = refund(api, "A7", memory=STALE_RULE)
    visit(page, f"/gates/{gate['id']}/")
    expect(page.locator("#behind")).to_contain_text("Spring promotion")
    page.get_by_role("link", name="refund rules: late").click()
    page.get_by_role("link", name="Correct it and retry from step 3").click()
    page.get_by_role("textbox", name="refund rules: late").fill("Late delivery: refund 25%.")
    expect(page.locator("#plan ins").last).to_contain_text("25%")
    page.locator(".confirming").get_by_label("Reason").fill("the promotion is over")
    page.get_by_role("button", name="Retry", exact=True).click()

    page.get_by_role("link", name="Open the gate").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("Refund 120.00 on order A7")
    page.get_by_role("radio", name="Approve", exact=True).check()
    page.get_by_role("button", name="Approve").click()

    assert api.wait(run)["output"].startswith("Refunded 120.00")
    assert [step["name"] for step in api.steps(run, all=True)].count("fetch_order") == 1


def test_a_hard_rollback_restores_the_files_and_names_the_announcement(page, api, site):
    allowed = {"name": "Deploys", "effect": "allow", "match": {"workflow": "deploy"}}
    assert api.post("/policies", json=allowed).is_success
    api.wait(api.start("deploy", version="1.0"))
    folder = site.home / "examples/sites/storefront"
    before = {file.name: file.read_text() for file in folder.iterdir()}
    run = api.wait(api.start("deploy", version="2.0"))["id"]
    assert (folder / "VERSION").read_text() == "2.0\n"

    visit(page, f"/runs/{run}/")
    page.get_by_role("link", name="write_file").first.click()
    page.get_by_role("link", name="Roll back to here").click()
    page.get_by_role("radio", name="Hard").check()
    expect(page.locator("#plan")).to_contain_text("“Announce “storefront 2.0 is live”” cannot be taken back")
    expect(page.locator("#plan").get_by_text("will be undone")).to_have_count(3)
    page.locator(".confirming").get_by_label("Reason").fill("checkout is broken")
    page.get_by_role("button", name="Roll back").click()

    expect(page.locator("#run-status")).to_have_text("paused")
    assert {file.name: file.read_text() for file in folder.iterdir()} == before
    expect(page.locator("#effects")).to_contain_text("stands Announce “storefront 2.0 is live”")


def test_a_queue_of_gates_is_cleared_without_the_mouse(page, api):
    gates = [refund(api, order)[1] for order in ("A14", "A21", "A28", "A35")]
    visit(page, "/gates/?q=handle_refund")
    for key in ("j", "j", "k", "Enter"):
        page.keyboard.press(key)

    typing = ["a", "s n o", "e Tab 7 Tab Tab l e s s", "x f r a u d"]
    for gate, keys in zip(gates, typing, strict=True):
        page.wait_for_url(f"**/gates/{gate['id']}/*")
        wait_until_live(page)
        for key in (*keys.split(), "Control+Enter"):
            page.keyboard.press(key)

    page.wait_for_url(lambda url: f"/gates/{gates[-1]['id']}/" not in url)
    settled = [api.get(f"/gates/{gate['id']}").json() for gate in gates]
    assert [gate["status"] for gate in settled] == ["approved", "skipped", "edited", "aborted"]
    assert settled[2]["arguments"] == {"order_id": "A28", "amount": "7"}


def test_an_update_takes_no_draft_focus_or_selection_and_moves_no_row(page, api):
    (_, first), (_, second) = refund(api, "A42"), refund(api, "A49")
    visit(page, "/gates/?tab=all")
    row = page.locator(f"#gate-{second['id']}")
    row.get_by_role("checkbox").check()
    place = row.bounding_box()["y"]
    api.decide(first, "approve")
    expect(page.locator(f"#gate-{first['id']}")).to_have_class("gone")
    window = api.post(
        "/maintenance",
        json={
            "workflow": "asking",
            "from": "2020-01-01T00:00:00Z",
            "until": "2999-01-01T00:00:00Z",
            "reason": "a banner",
        },
    )
    expect(page.get_by_text("a banner")).to_be_attached()
    assert row.bounding_box()["y"] == pytest.approx(place, abs=1)
    api.delete(f"/maintenance/{window.json()['id']}")
    page.get_by_role("heading", name="Inbox").click()
    expect(page.locator(f"#gate-{first['id']}")).to_have_count(0)
    expect(row.get_by_role("checkbox")).to_be_checked()

    visit(page, f"/gates/{second['id']}/")
    page.get_by_role("radio", name="Skip").check()
    reason = page.get_by_label("Reason")
    reason.press_sequentially("half a tho")
    api.post(f"/gates/{second['id']}/assign", json={"to": "ada", "note": "yours"})
    expect(page.locator("#why")).to_contain_text("Handed to ada: yours")
    page.keyboard.type("ught")
    api.decide(second, "approve")
    expect(page.get_by_role("button", name="This gate is settled")).to_be_disabled()
    expect(reason).to_have_value("half a thought")
    expect(reason).to_be_focused()


def test_the_button_that_stays_in_view_never_covers_the_field_with_focus(page, api):
    visit(page, f"/gates/{refund(api, 'A7', memory=STALE_RULE)[1]['id']}/")
    page.get_by_role("radio", name="Edit and approve").check()
    reason, send = page.get_by_label("Reason"), page.locator(".send")
    box = reason.bounding_box()
    page.set_viewport_size({"width": 1280, "height": round(box["y"] + box["height"] + 10)})
    page.evaluate("scrollTo(0, 0)")
    page.mouse.click(box["x"] + 20, box["y"] + 5)

    expect(reason).to_be_focused()
    box = reason.bounding_box()
    assert box["y"] + box["height"] <= send.bounding_box()["y"]


def test_a_list_is_edited_and_decided_on_a_phone(page, api):
    page.set_viewport_size({"width": 360, "height": 700})
    run = api.start("shipping")
    gate = api.gate(run)
    for path in ("/", "/gates/", "/runs/", f"/runs/{run}/?step=1", "/audit/", "/workers/", f"/gates/{gate['id']}/"):
        page.goto(path)
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, path

    expect(page.get_by_role("radio", name="Edit and approve")).to_be_in_viewport()
    page.get_by_role("radio", name="Edit and approve").check()
    page.get_by_role("button", name="Add to lines").click()
    page.keyboard.type("chair")
    page.locator("[data-path='arguments.shipment.lines'] > .group > .item > [data-remove]").first.click()
    page.get_by_label("Reason").fill("another item")
    page.get_by_role("button", name="Edit and approve").click()

    shipped = api.wait(run)["output"]
    assert [line["item"] for line in shipped["lines"]] == ["lamp", "chair"]
    assert shipped | {"lines": None} == gate["arguments"]["shipment"] | {"lines": None}


def test_a_shared_entry_is_corrected_in_its_editor(page, api):
    api.post("/memory", json={"scope": "pricing", "key": "discount", "value": {"percent": 40}, "reason": "a memo"})
    visit(page, "/memory/correct/?scope=pricing&key=discount")
    page.get_by_role("textbox", name="percent a number").fill("5")
    page.get_by_label("Reason").fill("The memo was misread.")
    expect(page.locator("[data-preview]")).to_contain_text("5")
    page.get_by_role("button", name="Write it").click()
    page.wait_for_url("**/memory/entry/**")
    history = api.items("/memory/history", scope="pricing", key="discount")
    assert [(each["value"]["percent"], bool(each["retracted"])) for each in history] == [(5, False), (40, True)]


@pytest.mark.parametrize("sensitive", [False, True])
def test_a_running_step_s_output_is_shown_as_text_and_is_not_kept(page, api, tmp_path, sensitive):
    run = api.start("streaming", stop_file=str(tmp_path / "stop"), sensitive=sensitive)
    visit(page, f"/runs/{run}/")
    output = page.get_by_role("log")
    if sensitive:
        expect(output).to_have_text(MASK)
    else:
        expect(output).to_contain_text(re.compile(r"flood\swarning: a log line\s.*<img src=/x.* and a token$", re.S))
        assert len(output.inner_text()) < 6100
    (tmp_path / "stop").touch()
    expect(output).to_have_count(0)
    api.wait(run)
    assert "flood" not in api.get(f"/runs/{run}/journal").text


def test_an_action_that_waits_for_a_verdict_is_not_shown_as_running(page, api, tmp_path):
    run = api.start("speculating", stop_file=str(tmp_path / "stop"))
    visit(page, f"/runs/{run}/")
    expect(page.locator("#run-state")).to_contain_text("Verifying the result of step 1, guess")
    expect(page.locator("#steps")).not_to_contain_text("is running")
    (tmp_path / "stop").touch()
    assert api.gate(run)["action"] == "act"


def test_hostile_text_stays_text_and_every_page_is_accessible_in_light_and_dark(page, api, site):
    run = api.start("hostile", text=HOSTILE)
    action = api.gate(run)
    api.decide(action, "approve", reason=HOSTILE)
    question = api.gate(run, "question")
    api.decide(question, "edit", value=HOSTILE)
    api.wait(run)
    waiting = api.gate(api.start("hostile", text=HOSTILE))["id"]
    policy = api.post("/policies", json={"name": "Posts", "effect": "hold", "match": {"action": "post"}}).json()["id"]
    rule = api.post("/alert-rules", json={"name": "Open", "condition": "gate_open", "after": 0}).json()["id"]
    api.post("/schedules", json={"name": "s", "workflow": "hostile", "input": {"text": HOSTILE}, "every": "9 days"})
    until(lambda: api.items("/alerts", status="firing"))
    here, violations = f"/runs/{run}/", []
    quoting = ["/", "/gates/", f"/gates/{waiting}/", f"/gates/{question['id']}/", f"/selected/gates/?id={waiting}"]
    quoting += ["/runs/", f"{here}?step=1", f"{here}memory/", f"{here}retry/?step=2", "/audit/", "/search/?q=onerror"]
    quoting += [f"{here}memory/{api.items(f'{here}memory')[0]['id']}/", "/alerts/"]
    api.post("/memory", json={"scope": "notes", "key": "hostile", "value": HOSTILE, "reason": "to show"})
    quoting += [f"/memory/{page}?scope=notes&key=hostile" for page in ("", "entry/")]
    others = [
        "/workers/",
        "/maintenance/",
        "/start/",
        "/schedules/",
        "/schedules/s/",
        f"{here}rollback/?step=1",
        f"/alerts/rules/{rule}/",
    ]
    others += [f"/memory/{page}/?scope=notes&key=hostile" for page in ("correct", "retract")]
    others += ["/insights/", "/policies/", f"/policies/{policy}/", "/settings/user/", "/settings/channels/new/"]
    others += [f"/settings/{each}/" for each in ("users", "groups", "tokens", "password", "channels")]
    downloads = [f"{here}whole/", f"/gates/{waiting}/whole/", "/policies/export/", "/memory/entry/whole/"]
    downloads += ["/attachments/id/", "/attachments/id/preview/"]  # in the next test
    visited = {resolve(path.partition("?")[0]).func for path in (*quoting, *others, *downloads)}
    ours = {pattern.callback for pattern in urlpatterns if hasattr(pattern.callback, "live_view")}
    assert visited == ours

    def audit(path):
        page.evaluate(AXE_SCRIPT)
        by_colour = {"runOnly": ["color-contrast", "link-in-text-block"]}  # nothing else differs in the dark
        for scheme, options in (("light", {}), ("dark", by_colour)):
            page.emulate_media(color_scheme=scheme)
            found = page.evaluate(RUN_AXE, {"resultTypes": ["violations"], **options})
            serious = [each for each in found if each["impact"] in ("serious", "critical")]
            violations.extend((path, scheme, each["id"], each["nodes"][0]["html"]) for each in serious)

    for path in (*quoting, *others):
        visit(page, path)
        assert page.locator("main img, main script:not([src^='/static/'])").count() == 0, path
        if path in quoting:
            assert "<img src=/x" in (shown := page.inner_text("main")), path
            assert "\u202e" not in shown, path
        audit(path)
    api.delete(f"/policies/{policy}")
    api.delete(f"/alert-rules/{rule}")
    page.context.clear_cookies()
    page.goto("/login/")
    audit("/login/")
    assert violations == []


def test_a_gate_shows_its_attachments_through_live_updates_and_none_runs_a_script(page, api):
    run = api.start("with_evidence")
    gate = api.gate(run)
    page.set_viewport_size({"width": 1280, "height": 2000})
    visit(page, f"/gates/{gate['id']}/")
    expect(page.locator("#subject td")).to_have_text(["tape", "12"])
    expect(page.locator("#subject .string")).to_contain_text(["<script>"])
    until(lambda: page.locator("#subject img").evaluate("image => image.naturalWidth") == 40)
    page.locator("#subject img").evaluate("image => { image.kept = true }")
    api.post(f"/gates/{gate['id']}/assign", json={"to": "ada"})
    expect(page.locator("#why")).to_contain_text("Handed to ada")
    assert page.locator("#subject img").evaluate("image => image.kept")
    page.evaluate(AXE_SCRIPT)
    assert page.evaluate(RUN_AXE, {"resultTypes": ["violations"]}) == []

    with page.context.new_page() as tab:
        tab.goto(f"/attachments/{gate['arguments']['picture']['id']}/")
        assert tab.evaluate("[window.ran, origin]") == [None, "null"]


def test_the_socket_serves_only_our_own_origin_and_those_signed_in(site, signed_in):
    cookie = {"Cookie": "; ".join(f"{each['name']}={each['value']}" for each in signed_in["cookies"])}

    def first_word(origin, headers):
        with connect(
            f"ws://127.0.0.1:{site.port}/live/", origin=origin, additional_headers=headers, proxy=None
        ) as socket:
            socket.send("/gates/")
            return socket.recv(30)

    assert "#inbox" in first_word(site.url, cookie)
    for origin in (f"http://127.0.0.1:{site.port + 1}", None):
        with pytest.raises(InvalidStatus):
            first_word(origin, cookie)
    with pytest.raises(ConnectionClosed, match="4401"):
        first_word(site.url, {})


def test_a_tab_heals_after_a_restart_and_ends_when_its_user_is_disabled(browser, page, api, site):
    site.add_user("bob", "operator")
    _, gate = refund(api, "A56")
    visit(page, f"/gates/{gate['id']}/")
    with open_context(browser, base_url=site.url) as context:
        bob = sign_in(context, site.url, "bob")
        visit(bob, f"/gates/{gate['id']}/")
        expect(page.locator("#others")).to_have_text("Also looking: bob")
        page.close()
        assert "Traceback" not in site.server.log

        with no_reload(bob):
            site.server.kill()
            expect(bob.locator("#connection")).to_have_text("Reconnecting")
            site.serve()
            api.post(f"/gates/{gate['id']}/assign", json={"to": "bob"})
            wait_until_live(bob)
            expect(bob.locator("#why")).to_contain_text("Handed to bob")

        site.cli("user", "change", "bob", "--disable")
        expect(bob.locator("#connection")).to_have_text("Signed out")
        bob.get_by_role("radio", name="Approve", exact=True).check()
        bob.get_by_role("button", name="Approve").click()
        expect(bob.locator(".refusal")).to_contain_text("You are signed out")
    assert api.get(f"/gates/{gate['id']}").json()["status"] == "open"
