"""Changing a user while someone else does, changing oneself, and what a disabled user's tokens and sign-ins do."""

import pytest

from holdshort.approvals.access import accounts, login, tokens
from holdshort.approvals.access.models import Role
from holdshort.runs.errors import Invalid
from tests.console.client import response_text
from tests.support.shop import pay

pytestmark = pytest.mark.once


@pytest.fixture
def root(console_user):
    return console_user("root", "admin")


def form(admin, name):
    return admin.form(f"/settings/user/?name={name}", "save/")


def test_a_stale_form_never_enables_a_user_whom_another_admin_disabled(root, console_user):
    console_user("ada")
    stale, bob = form(root, "ada"), console_user("bob", "admin")
    bob.send(form(bob, "ada"), active=None)
    refused = root.send(stale, groups="finance")
    assert (refused.status_code, accounts.find("ada").groups) == (409, [])
    assert "bob changed the user “ada”: disabled." in response_text(refused)
    root.send(stale, groups="finance", version=2)
    assert (accounts.find("ada").groups, accounts.find("ada").is_active) == (["finance"], False)


@pytest.mark.parametrize("restore", [None, "on"])
def test_enabling_a_user_brings_back_no_sign_in_and_tokens_only_if_asked(root, console_user, restore):
    ada, secret = console_user("ada"), tokens.add("ada", actor="system")
    root.send(form(root, "ada"), active=None)
    assert "does not work: its user is disabled" in root.read("/settings/tokens/")
    assert "Let their 1 old token work again" in root.read("/settings/user/", name="ada")
    root.send(form(root, "ada"), active="on", restore_tokens=restore)
    assert (ada.get("/").status_code, bool(tokens.bearer(secret))) == (302, bool(restore))
    ada.client.force_login(accounts.find("ada"))
    assert ada.get("/").status_code == 200


def test_an_admin_who_changes_their_own_password_stays_signed_in_and_is_told(root):
    root.send(form(root, "root"), password="a long new password")
    assert "Your password is changed, and your other sign-ins have ended." in root.read("/settings/users/")


@pytest.mark.parametrize("change", [{"active": None}, {"role": "agent"}])
def test_an_admin_is_asked_before_locking_themselves_out(root, console_user, change):
    console_user("bob", "admin")
    assert "You will be signed out" in response_text(root.send(form(root, "root"), change))
    assert root.get("/settings/user/").status_code == 200


def test_a_name_with_an_apostrophe_signs_in_decides_and_stays_text(holdshort, root, world):
    name = "o'brien@example.com"
    accounts.add_user(name, role=Role.OPERATOR, password="long enough", actor="root")
    assert login.by_password("o’brien@example.com", "long enough", address="").name == name
    holdshort.add_policy(effect="hold", quorum=2)
    gate = holdshort.start(pay, 5).gate
    gate.approve(by=name)
    for path in ("/settings/users/", f"/settings/user/?name={name}", f"/gates/{gate.id}/", f"/audit/?actor={name}"):
        html = root.get(path).text
        assert ("o&#x27;brien" in html, name in html) == (True, False), path
    assert root.send(form(root, name), groups="finance").status_code == 302
    with pytest.raises(Invalid, match="""token add 'o'"'"'brien@"""):
        tokens.add_as(accounts.find("root"), name, label="", lasts=None)


def test_a_stale_form_never_links_a_user_whom_another_admin_unlinked_from_slack(root, console_user):
    console_user("ada")
    root.send(form(root, "ada"), slack_id="T0ACME/U0ADA")
    assert "linked to Slack" in root.read("/settings/users/")
    stale, bob = form(root, "ada"), console_user("bob", "admin")
    bob.send(form(bob, "ada"), slack_id="")
    assert "slack_id from T0ACME/U0ADA to unset" in response_text(root.send(stale, groups="finance"))
    root.send(stale, groups="finance", version=3)
    assert (accounts.find("ada").groups, accounts.find("ada").slack_id) == (["finance"], None)
