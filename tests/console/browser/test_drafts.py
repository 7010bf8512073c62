"""What was typed survives whole or not at all, and what is sent is what the page shows. In Chromium."""

import pytest
from playwright.sync_api import expect

from tests.support.balancer import balancing
from tests.support.browser import open_context, sign_in, visit, wait_until_live
from tests.support.servers import free_port

APPS = ["tests.support.shop", "tests.console.flows"]
FIELDS = "form[hx-post] :is(input:not([type=hidden], [type=file]), select, textarea)"
STATE = "all => all.map((each) => (/checkbox|radio/.test(each.type) ? each.checked : each.value))"
CHANGE_ALL = """all => all.forEach((each) => {
    if (each.matches("select")) each.selectedIndex = each.options.length - 1;
    else if (each.type === "radio") each.checked = !each.disabled;
    else if (each.type === "checkbox") each.checked = !each.checked;
    else each.value = each.type === "date" ? "2031-01-01" : "12";
})"""


def leave_and_return(page):
    visit(page, "/workers/")
    page.go_back()
    wait_until_live(page)


def press(page, name):
    page.get_by_role("button", name=name).click()


def send(page, name):
    """Wait for the page that follows, since closing a tab can hang while it navigates."""
    with page.expect_navigation():
        page.get_by_role("button", name=name, exact=True).click()


def refund(api, order="A7"):
    return api.gate(api.start("refund_order", order_id=order))


def settled(api, gate):
    api.wait(gate["run"], "completed", "aborted")
    return api.get(f"/gates/{gate['id']}").json()


def lower_to_120(page, gate):
    visit(page, f"/gates/{gate['id']}/")
    page.get_by_role("radio", name="Edit and approve").check()
    page.fill("[name='arguments.amount']", "120")
    page.get_by_label("Reason").fill("lowered to 120")


def test_back_and_forward_restore_all_of_a_main_form_and_nothing_of_any_other(page, api):
    shipping, paid = api.gate(api.start("shipping")), refund(api)
    api.decide(paid, "approve")
    run = f"/runs/{api.wait(paid['run'])['id']}/"
    policy = api.post("/policies", json={"name": "Mail", "effect": "hold", "match": {"action": "email"}}).json()["id"]
    rule = api.items("/alert-rules")[0]["id"]
    paths = [f"/gates/{shipping['id']}/", f"/gates/{api.gate(api.start('asking'))['id']}/", "/start/?workflow=greeting"]
    paths += [f"/selected/gates/?id={shipping['id']}", f"{run}retry/?step=1", f"{run}rollback/?step=1"]
    paths += ["/gates/", "/runs/", "/maintenance/", "/alerts/", f"/alerts/rules/{rule}/", f"/policies/{policy}/"]
    paths += ["/settings/user/", "/settings/channels/new/", "/settings/tokens/", "/settings/password/"]

    def on_fields(function):
        """Unlike a locator, this does not load Playwright's large script into each of these many pages."""
        return page.evaluate(f"selector => ({function})([...document.querySelectorAll(selector)])", FIELDS)

    expected = {}
    for path in paths:
        page.goto(path)
        main = on_fields("all => all.map((each) => each.form.matches('.main-form'))")
        fresh = on_fields(STATE)
        on_fields(CHANGE_ALL)
        typed = on_fields(STATE)
        assert typed != fresh, path
        expected[path] = [now if is_main else before for now, before, is_main in zip(typed, fresh, main, strict=True)]

    for move, met in ((page.go_back, paths[-2::-1]), (page.go_forward, paths[1:])):
        for path in met:
            move()
            assert on_fields(STATE) == expected[path], path


def test_an_edit_comes_back_whole_after_back_and_a_hand_over_and_is_what_runs(page, api):
    gate = api.gate(run := api.start("shipping"))
    visit(page, f"/gates/{gate['id']}/")
    page.get_by_role("radio", name="Edit and approve").check()
    page.fill("[name='arguments.shipment.price']", "120")
    page.fill("[name='arguments.to']", "Sam\nat home")
    press(page, "Add to lines")
    page.keyboard.type("chair")
    page.locator("[data-path='arguments.shipment.lines'] > .group > .item > [data-remove]").first.click()
    page.get_by_label("Reason").fill("lowered to 120")

    leave_and_return(page)
    expect(page.locator("#changes")).to_contain_text("to 120")
    press(page, "Hand over")
    with page.expect_navigation():
        page.locator("#hand-over").get_by_role("button", name="Hand over").click()
    expect(page.locator("#changes")).to_contain_text("chair")
    send(page, "Edit and approve")

    shipped, decided = api.wait(run)["output"], settled(api, gate)
    assert (shipped["price"], [line["item"] for line in shipped["lines"]]) == ("120", ["lamp", "chair"])
    assert (decided["reason"], decided["arguments"]["to"]) == ("lowered to 120", "Sam\nat home")


def test_a_change_that_was_not_previewed_is_refused_and_then_shown(page, api):
    lower_to_120(page, gate := refund(api))
    expect(page.locator("#changes")).to_contain_text("480 to 120")
    page.locator("[name='arguments.amount']").evaluate("field => field.value = '1200'")
    press(page, "Edit and approve")
    expect(page.locator("#changes")).to_contain_text("480 to 1200")
    expect(page.locator(".refusal")).to_contain_text("not what the preview showed")
    assert api.get(f"/gates/{gate['id']}").json()["status"] == "open"


def test_a_draft_goes_along_to_a_new_version_whole_or_is_shown_as_left_behind(page, api, site):
    two = api.post("/policies", json={"name": "Two", "effect": "hold", "quorum": 2}).json()["id"]
    gate, shipping, bob = refund(api), api.gate(api.start("shipping")), site.api("bob")
    api.delete(f"/policies/{two}")
    lower_to_120(page, gate)
    bob.decide(gate, "edit", reason="a typo", arguments={"order_id": "A8"})
    press(page, "Decide on the new version")
    expect(page.locator("[name='arguments.order_id']")).to_have_value("A8")
    expect(page.locator("#changes")).to_have_text("Your changesamount 480 to 120")
    expect(page.get_by_label("Reason")).to_have_value("lowered to 120")

    bob.decide(gate, "edit", reason="again", arguments={"order_id": "A9"}, version=2)
    leave_and_return(page)
    expect(page.locator("[name='arguments.amount']")).to_have_value("480")
    expect(page.get_by_label("Reason")).to_have_value("")

    visit(page, f"/gates/{shipping['id']}/")
    page.get_by_role("radio", name="Edit and approve").check()
    page.fill("[name='arguments.to']", "Kim")
    page.fill("[name='arguments.shipment.lines.0.count']", "5")
    expect(page.locator("#changes")).to_contain_text("1 to 5")
    shipment = shipping["arguments"]["shipment"]
    bob.decide(shipping, "edit", reason="no desk", arguments={"shipment": shipment | {"lines": shipment["lines"][1:]}})
    press(page, "Decide on the new version")
    expect(page.locator("#left-behind")).to_contain_text("Sam to Kim")
    expect(page.locator("[name='arguments.to']")).to_have_value("Sam")


def test_a_plan_follows_the_choices_that_come_back_and_is_read_before_it_is_confirmed(page, api):
    api.decide(gate := refund(api), "approve")
    visit(page, f"/runs/{api.wait(gate['run'])['id']}/retry/?step=1")
    page.locator("[name^='fate.']").select_option("repeat")
    page.locator(".confirming").get_by_label("Reason").fill("again")
    leave_and_return(page)
    expect(page.locator("#plan")).to_contain_text("may be repeated")

    page.locator("[name^='fate.']").evaluate(
        """choice => {
            choice.value = "undo";
            choice.dispatchEvent(new Event("input", { bubbles: true }));
            choice.form.requestSubmit();
        }"""
    )
    expect(page.locator(".refusal")).to_contain_text("The plan has changed")
    expect(page.locator("#plan")).to_contain_text("will be undone")
    assert api.run(gate["run"])["status"] == "completed"
    page.get_by_role("button", name="Retry", exact=True).click()
    expect(page.locator("#effects")).to_contain_text("undone")


def test_an_unticked_gate_stays_out_of_a_batch(page, api):
    kept, unticked, other = refund(api, "B1"), refund(api, "B2"), api.gate(api.start("shipping"))
    visit(page, "/selected/gates/?q=B&" + "&".join(f"id={gate['id']}" for gate in (kept, unticked, other)))
    page.get_by_role("checkbox", name="Refund 480 on B2").uncheck()
    for name in ("ship", "refund"):
        page.locator("#sets").get_by_role("link", name=name).click()
    leave_and_return(page)
    page.get_by_role("radio", name="Approve").check()
    expect(page.locator("#changes")).to_have_text("Approve: 1 gate Refund 480 on B1", use_inner_text=True)
    press(page, "Approve (1)")

    page.wait_for_url(f"**/selected/gates/?id={other['id']}*q=B")
    assert [api.get(f"/gates/{gate['id']}").json()["status"] for gate in (kept, unticked)] == ["approved", "open"]


def test_send_it_sends_the_event_that_the_page_names(page, api):
    run = api.start("awaiting_delivery")
    visit(page, f"/runs/{run}/")
    expect(page.locator("#run-state")).to_contain_text("“paid”")
    api.post(f"/runs/{run}/events/paid", json={})
    expect(page.locator("#run-state")).to_contain_text("“shipped”")
    press(page, "Send it")
    send(page, "Send")
    assert api.wait(run)["status"] == "completed"


def test_typing_after_a_verdict_is_chosen_is_the_reason(page, api):
    for choose in (lambda: page.keyboard.press("a"), page.get_by_role("radio", name="Approve", exact=True).click):
        visit(page, f"/gates/{(gate := refund(api))['id']}/")
        choose()
        page.keyboard.type("looks fine")
        with page.expect_navigation():
            page.keyboard.press("Control+Enter")
        assert [settled(api, gate)[name] for name in ("status", "reason")] == ["approved", "looks fine"]


def test_on_a_phone_nothing_covers_the_field_being_edited(page, api):
    page.set_viewport_size({"width": 360, "height": 400})  # with its keyboard open
    visit(page, f"/gates/{api.gate(api.start('shipping'))['id']}/")
    page.get_by_role("radio", name="Edit and approve").check()
    on_top = """field => {
        field.focus();
        const { x, y, height } = field.getBoundingClientRect();
        return document.elementFromPoint(x + 9, y + Math.min(height, 30) / 2) === field;
    }"""
    fields = page.locator("#deciding :is(input[type=text], textarea):visible").all()
    assert [field.evaluate(on_top) for field in fields] == [True] * max(len(fields), 10)


def test_a_form_is_sent_after_signing_in_again_in_another_tab(browser, site, api):
    with open_context(browser, base_url=site.url) as context:
        page = sign_in(context, site.url, "ada")
        lower_to_120(page, gate := refund(api))
        context.clear_cookies(name="holdshort_session")
        press(page, "Edit and approve")
        expect(page.locator(".refusal")).to_contain_text("Sign in again in another tab")
        sign_in(context, site.url, "ada")
        send(page, "Edit and approve")
        assert settled(api, gate)["arguments"]["amount"] == "120"


@pytest.mark.only("postgres")
def test_a_tab_reconnects_to_another_server_of_a_cluster_with_its_draft(browser, deployment):
    deployment.apps, port = APPS, free_port()
    second = deployment.spawn("serve", "--port", port)
    api = deployment.start().api()
    second.wait_for_log("Holdshort is at")
    with balancing(port, deployment.port) as url, open_context(browser, base_url=url) as context:
        page = sign_in(context, url, "ada")
        lower_to_120(page, gate := refund(api))
        page.evaluate("new MutationObserver(() => window.lost = true).observe(connection, { attributes: true })")

        second.kill()
        api.post(f"/gates/{gate['id']}/assign", json={"to": "ada", "note": "while it was away"})
        expect(page.locator("#why")).to_contain_text("while it was away")
        wait_until_live(page)
        assert page.evaluate("window.lost")
        send(page, "Edit and approve")
        assert settled(api, gate)["arguments"]["amount"] == "120"


def test_a_send_that_waits_for_its_preview_is_called_off_by_more_typing(page, api):
    held = []
    page.route("**/preview/", lambda route: held.append(route))
    lower_to_120(page, gate := refund(api))
    page.keyboard.press("Control+Enter")
    page.locator("[name='arguments.amount']").press_sequentially("0")
    expect(page.locator("#toasts")).to_contain_text("It was not sent")
    held[0].continue_()
    page.unroute("**/preview/")
    page.locator("[name='arguments.amount']").fill("1200")
    expect(page.locator("#changes")).to_contain_text("480 to 1200")
    assert api.get(f"/gates/{gate['id']}").json()["status"] == "open"


@pytest.mark.parametrize(("status", "words"), [(500, "answered with error 500"), (502, "did not answer")])
def test_a_failed_send_names_the_failure_and_keeps_what_was_typed(page, api, status, words):
    with page.context.new_page() as tab:  # Chromium logs the failure as an error, which `page` must not
        lower_to_120(tab, refund(api))
        expect(tab.locator("#changes")).to_contain_text("480 to 120")
        tab.route("**/decision/", lambda route: route.fulfill(status=status))
        tab.keyboard.press("Control+Enter")
        expect(tab.locator(".refusal")).to_contain_text(words)
        expect(tab.locator("[name='arguments.amount']")).to_have_value("120")


def test_what_a_verdict_will_do_is_said_beside_it(page, api):
    visit(page, f"/gates/{refund(api)['id']}/")
    for verdict, words in (("skip", "The action is not taken."), ("abort", "The run and its children end here.")):
        page.check(f"[name=verdict][value={verdict}]")
        expect(page.get_by_text(words)).to_be_in_viewport(timeout=5000)


def test_ctrl_enter_does_not_send_a_decision_that_a_dialog_covers(page, api):
    gate = refund(api)
    visit(page, f"/gates/{gate['id']}/")
    page.check("[name=verdict][value=approve]")
    page.evaluate("window.submits = 0; addEventListener('submit', () => submits++, true)")
    press(page, "Keyboard shortcuts")
    page.keyboard.press("Control+Enter")
    assert page.evaluate("submits") == 0

    page.keyboard.press("Escape")
    with page.expect_navigation():
        page.keyboard.press("Control+Enter")
    assert settled(api, gate)["status"] == "approved"
