import json
import threading
from html.parser import HTMLParser
from urllib.parse import urlsplit

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.test import Client

from holdshort.approvals.access.models import User
from holdshort.approvals.alerts import acknowledgements, alarms, queries, rules
from holdshort.approvals.alerts.models import Alert
from holdshort.approvals.notifications import channels, delivery
from holdshort.approvals.policies import store
from holdshort.runs.models import JournalEntry
from tests.support.receivers import Receiver
from tests.support.shop import refund_order
from tests.support.waits import until

pytestmark = [pytest.mark.once, pytest.mark.alerts]


class Editor(HTMLParser):
    """What a browser would send if the page's editor were saved untouched."""

    def __init__(self, response):
        super().__init__()
        self.fields, self._template, self._select = {}, False, None
        self.feed(response.content.decode().partition('class="columns editor"')[2].partition("</form>")[0])

    def handle_starttag(self, tag, attributes):
        given = dict(attributes)
        self._template |= tag == "template"
        if self._template:
            return
        if tag == "input" and (given["type"] != "checkbox" or "checked" in given):
            self.fields.setdefault(given["name"], []).append(given.get("value", "on"))
        elif tag == "select":
            self._select = self.fields.setdefault(given["name"], [])
        elif tag == "option" and "selected" in given:
            self._select.append(given["value"])

    def handle_endtag(self, tag):
        self._template &= tag != "template"


@pytest.fixture
def signed_in(holdshort):
    def sign_in(name, role):
        client = Client(headers={"Host": "localhost"})
        client.force_login(holdshort.add_user(name, role=role))
        client.user = User.objects.get(name=name)
        return client

    return sign_in


@pytest.fixture
def root(signed_in):
    return signed_in("root", "admin")


def test_a_policy_that_is_saved_untouched_is_not_changed(root):
    odd = {
        "amount": {"gt": 50, "le": "500.10", "ne": None},
        "code": {"eq": "007", "ne": "true", "in": ["a, b", " c", 3, False, ""]},
        "to": {"glob": "*@example.com", "in": ["[x", "y"], "eq": '"quoted"', "ne": "two\nlines"},
    }
    for written in [
        {"effect": "allow", "match": {"workflow": ["one"], "action": "a,b", "arguments": odd, "sensitive": True}},
        {"effect": "hold", "match": {"confidence_below": 0.00001, "sensitive": ["pii", "card"]}, "quorum": 2},
        {"effect": "hold", "match": {"running_over": "90m"}, "allow_starter": False, "groups": ["on call"]},
        {"effect": "hold", "match": {"category": ["a", "b"]}, "deadline": "4h", "escalate_to": ["x", "y"]},
    ]:
        policy = store.add(root.user, {"name": "odd", **written})
        response = root.post("/policies/save/", Editor(root.get(f"/policies/{policy.id}/")).fields)
        assert response.status_code == 302, response.content
        assert (store.find(root.user, "odd").written, store.find(root.user, "odd").version) == (
            policy.written,
            policy.version,
        )
        store.delete(root.user, "odd")


def test_an_earlier_version_is_restored_and_a_stale_editor_is_refused(root):
    policy = store.add(root.user, {"name": "big", "effect": "hold", "quorum": 2})
    stale = Editor(root.get(f"/policies/{policy.id}/")).fields
    store.change(root.user, "big", {"effect": "allow"})
    assert root.post("/policies/save/", stale).status_code == 409
    page = root.get(f"/policies/{policy.id}/", {"from": 1})
    assert b"Let through any action." in page.content
    root.post("/policies/save/", Editor(page).fields)
    assert (store.find(root.user, "big").written, store.find(root.user, "big").version) == (policy.written, 3)


def test_a_bad_policy_file_changes_nothing_and_names_the_place(root):
    file = {"policies": [{"name": "a", "effect": "hold"}, {"name": "b", "effect": "hold", "deadline": "5"}]}
    for content, place in [
        (json.dumps(file), "Policy “b”, number 2 in the file: deadline"),
        ('{"policies": [,]}', "line 1"),
    ]:
        response = root.post("/policies/import/", {"file": SimpleUploadedFile("p.json", content.encode())})
        assert (response.status_code, store.rules()) == (422, [])
        assert place in response.content.decode()


def test_acknowledging_all_spares_an_alert_that_the_page_did_not_show(holdshort, root):
    rule = rules.add(root.user, {"name": "open", "condition": "gate_open", "after": 0})
    seen = holdshort.start(refund_order, "A1")
    newest = Alert.objects.get().id
    unseen = holdshort.start(refund_order, "A2")
    root.post("/alerts/acknowledge/", {"rule": rule.id, "alert": newest})
    assert dict(Alert.objects.values_list("run", "status")) == {seen.id: "acknowledged", unseen.id: "firing"}
    assert acknowledgements.acknowledge_all(root.user, "open") == 1


def test_opening_the_link_of_a_message_changes_nothing(holdshort, root):
    with Receiver() as receiver:
        channels.add(root.user, name="ops", kind="webhook", target=receiver.url)
        holdshort.add_policy(effect="hold", notify=["ops"])
        rules.add(root.user, {"name": "open", "condition": "gate_open", "after": 0, "notify": ["ops"]})
        run = holdshort.start(refund_order, "A7")
        until(lambda: holdshort.work() or len(receiver.posts) == 2)
        until(lambda: all(thread.name != delivery.THREAD for thread in threading.enumerate()))
    entries, scanner = JournalEntry.objects.count(), Client(headers={"Host": "localhost"})
    for post in receiver.posts:
        path = urlsplit(post.json["data"]["url"]).path
        assert (scanner.get(path).status_code, root.get(path).status_code) == (302, 200)
    holdshort.work()
    assert (run.gate.status, Alert.objects.get().status, JournalEntry.objects.count()) == ("open", "firing", entries)


def test_each_role_may_send_only_its_own_forms(signed_in):
    viewer, operator = signed_in("vera", "viewer"), signed_in("ada", "operator")
    for path in ("/alerts/", "/alerts/rules/1/", "/policies/", "/policies/new/", "/settings/channels/"):
        assert viewer.get(path).status_code == 200
    for path in ("/alerts/acknowledge/", "/alerts/rules/save/", "/alerts/rules/1/delete/"):
        assert (viewer.post(path).status_code, operator.get(path).status_code) == (403, 405)
    for path in ("save", "import", "1/delete"):
        assert operator.post(f"/policies/{path}/").status_code == 403
    for path in ("save", "1/test", "1/delete"):
        assert operator.post(f"/settings/channels/{path}/").status_code == 403
    assert operator.post("/alerts/rules/1/delete/").status_code == 302


def test_a_page_is_shown_if_the_only_alert_resolves_after_the_banner_has_counted_it(
    holdshort, console_user, monkeypatch
):
    ada, count = console_user(), queries.count_by_rule
    alarms.raise_alarm("The trail does not verify.")
    assert "The trail does not verify" in ada.read("/workers/")

    def then_it_resolves(*args, **kwargs):
        counts = count(*args, **kwargs)
        Alert.objects.update(status="resolved")
        return counts

    monkeypatch.setattr(queries, "count_by_rule", then_it_resolves)
    assert "alert-banner" not in ada.read("/workers/")
