"""Holdshort as users install it: outside the checkout, from a wheel or from a git URL."""

import re

import httpx
import pytest

from tests.support.deployment import ROOT
from tests.support.installs import ENV, call, install
from tests.support.processes import Process

USERS_TESTS = """
import os, sys, time
from dataclasses import dataclass
from decimal import Decimal

import holdshort as hs

@dataclass
class Receipt:
    id: str

paid = []

@hs.step
def assess(order_id: str) -> Decimal:
    raise AssertionError("It is stubbed.")

@hs.action(category="payment", title="Refund {amount} on {order_id}")
def refund(order_id: str, amount: Decimal) -> Receipt:
    paid.append(amount)
    return Receipt("r1")

@hs.workflow(expected="30m")
def handle_refund(order_id: str) -> str:
    return refund(order_id, assess(order_id)).id

def untouched():
    added = [name for name in os.environ if name.startswith(("DJANGO", "HOLDSHORT", "CELERY"))]
    return (added, os.environ["TZ"], time.localtime().tm_gmtoff) == ([], "JST-9", 9 * 3600)

def test_before():
    assert untouched()
    assert "django" not in sys.modules

def test_an_edited_refund_is_paid_once(holdshort):
    holdshort.stub(assess, returns=[Decimal("480")])
    run = holdshort.start(handle_refund, order_id="A7")
    holdshort.crash_at("after_effect")
    run.gate.edit(arguments={"amount": Decimal("120")}, reason="over the limit")
    assert run.gate.kind == "in_doubt"
    run.gate.edit(value=Receipt(id="r1"), reason="found in the ledger")
    assert (run.status, run.output, paid) == ("completed", "r1", [Decimal("120")])

def test_after():
    assert untouched()
    assert not os.path.exists(".holdshort")
"""


@pytest.fixture
def from_git(tmp_path):
    return install(f"git+{ROOT.as_uri()}", tmp_path)


@pytest.mark.parametrize("source", ["from_wheel", "from_git"])
def test_the_installed_demo_serves_its_pages_and_styles(source, request):
    folder = request.getfixturevalue(source)
    command = [folder / "env/bin/holdshort", "demo", "--port", "0"]
    demo = Process(command, name="demo", log_file=folder / "log", cwd=folder, env=ENV)
    try:
        demo.wait_for_log("Ctrl-C")
        url, link = re.search(r"(http://\S+)(/welcome/\S+)", demo.log).groups()
        with httpx.Client(base_url=url, follow_redirects=True, trust_env=False, timeout=60) as browser:
            browser.get(link).raise_for_status()
            pages = [
                browser.get(page).raise_for_status().text for page in ("/gates/", "/runs/refund-A7/", "/policies/")
            ]
            assert "Refund 480.00 on order A7" in pages[0]
            files = set(re.findall(r'(?:href|src)="(/static/[^"#]+)', "".join(pages)))
            kinds = {browser.get(file).raise_for_status().headers["content-type"].split(";")[0] for file in files}
            assert kinds >= {"text/css", "text/javascript"}
    finally:
        status = demo.terminate()
    assert (status, "Traceback" in demo.log) == (0, False), demo.log


def test_the_pytest_fixture_works_and_leaves_a_users_other_tests_alone(from_wheel, tmp_path):
    (tmp_path / "test_mine.py").write_text(USERS_TESTS)
    pytest = (from_wheel / "env/bin/python", "-m", "pytest", "--basetemp", tmp_path / "temp")
    assert "3 passed" in call(*pytest, cwd=tmp_path, TZ="JST-9")


def test_the_names_of_earlier_releases_still_import():
    from holdshort.client import Conflict, Refusal, RequestError
    from holdshort.console import screens
    from holdshort.console.http import decorators
    from holdshort.runs import clock
    from holdshort.runs.db.clock import clock as moved

    assert (Refusal, screens.page) == (RequestError, decorators.page)
    assert isinstance(screens.Screen("a.html", personal=False), decorators.PageResponse)
    assert issubclass(Conflict, Refusal)
    assert clock.clock is moved
