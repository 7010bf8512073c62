"""The shop of `examples/`, with the additions in `crowded/`, on Holdshort as installed from its wheel."""

import re
import shutil
from contextlib import ExitStack, contextmanager

import httpx
import psycopg
import pytest
from playwright.sync_api import expect
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

import holdshort as hs
from tests.support import browser
from tests.support.deployment import PASSWORD, ROOT
from tests.support.installs import ENV, call
from tests.support.processes import Process
from tests.support.servers import free_port
from tests.support.waits import until

SET_UP = f"""
from django.core.management import call_command
call_command("migrate", run_syncdb=True, verbosity=0)
call_command("seed", {PASSWORD!r})

from crowded.runs.workflows import whose
from holdshort.runs.engine import dequeue, host
from holdshort.runs.workers import rescuer
whose.using(id="alone", by="bot").start()
for token in ("first", "second"):  # a run that has lost two workers is next executed in a subprocess
    dequeue.take("alone", host.Host("lost", dict(whose=whose)), token)
    rescuer.rescue("alone", token)

call_command("holdshort", "user", "add", "bot", "--role", "agent")
call_command("holdshort", "token", "add", "bot")
"""


class Shop:
    def __init__(self, folder, installed):
        self.folder, self.python, self.port = folder, installed / "env/bin/python", free_port()
        self.env, self.url = {"DJANGO_SETTINGS_MODULE": "crowded.settings"}, f"http://127.0.0.1:{self.port}"
        shutil.copytree(ROOT / "examples/shop", folder, ignore=shutil.ignore_patterns("*.sqlite3*", ".holdshort"))
        shutil.copytree(ROOT / "tests/project/crowded", folder / "crowded")

    def call(self, *args):
        return call(self.python, *args, cwd=self.folder, **self.env)

    def set_up(self):
        """Migrates, adds ada and bob, and returns an agent's client."""
        return hs.Client(f"{self.url}/ops", self.call("manage.py", "shell", "-c", SET_UP).split()[-1])

    @contextmanager
    def running(self, *args, until):
        log_file = self.folder / f"{args[1]}.log"
        process = Process([self.python, *args], name=args[1], log_file=log_file, cwd=self.folder, env=ENV | self.env)
        try:
            process.wait_for_log(until)
            yield process
        finally:
            process.terminate()
            print(process.log)

    def sign_in(self, email):
        client = httpx.Client(base_url=self.url, trust_env=False, timeout=60)
        token = client.get("/login/").cookies["csrftoken"]
        client.post("/login/", data={"username": email, "password": PASSWORD, "csrfmiddlewaretoken": token})
        return client

    def ask_for_refund(self, order):
        bob = self.sign_in("bob@example.com")
        assert bob.post(f"/orders/{order}/refund/", headers={"X-CSRFToken": bob.cookies["csrftoken"]}).is_redirect
        return bob

    def socket(self, client, more="", origin=None):
        cookies = {"Cookie": f"shop={client.cookies['shop']}{more}"}
        address = f"ws://127.0.0.1:{self.port}/ops/live/"
        return connect(address, origin=origin or self.url, additional_headers=cookies, proxy=None)


@pytest.fixture
def shop(from_wheel, tmp_path):
    return Shop(tmp_path / "project", from_wheel)


def until_closed(socket):
    """Returns the socket's closing code, and how many messages came before it."""
    count = 0
    try:
        while True:
            socket.recv(timeout=30)
            count += 1
    except ConnectionClosed as closed:
        return closed.rcvd.code, count


@pytest.mark.parametrize("kind", ["shared sqlite", "postgres of its own"])
def test_the_projects_own_tests_pass_with_pytest_django(shop, kind, request):
    chosen = []
    if kind == "postgres of its own":
        postgres = request.getfixturevalue("postgres")
        shop.env |= {"SHOP_OPS_URL": postgres.url(postgres.create_database()), "SHOP_WITHOUT_ZONES": "yes"}
        chosen = ["-k", "time or transaction or refund or commands or nothing"]
    plugins = ("--disable-plugin-autoload", "-p", "holdshort", "-p", "django", "--import-mode=importlib")
    assert re.search(r"\d+ passed", shop.call("-m", "pytest", "-q", "--tb=short", *plugins, *chosen))


def test_on_sqlite_one_process_serves_the_shop_and_a_live_console(shop):
    shop.env["SHOP_WITHOUT_ZONES"] = "yes"
    agent = shop.set_up()
    with (
        shop.running("manage.py", "holdshort", "serve", "--port", str(shop.port), until="Holdshort is at") as server,
        browser.chromium() as chromium,
        browser.open_context(chromium, base_url=shop.url) as context,
    ):
        assert "Holdshort is at https://shop.example.com/ops/" in server.log
        page = context.new_page()
        page.goto("/ops/gates/")
        page.fill("[name=username]", "ada@example.com")
        page.fill("[name=password]", PASSWORD)
        page.click("button")
        browser.wait_until_live(page)
        problems = browser.watch(page)

        bob = shop.ask_for_refund(1)
        page.get_by_role("link", name="Refund 1480.00 on order 1").click()
        browser.wait_until_live(page)
        page.get_by_role("radio", name="Approve", exact=True).check()
        page.get_by_role("button", name="Approve").click()
        until(lambda: "refunded" in bob.get("/").text)
        expect(page.locator(".toast.success")).to_be_visible()
        assert problems == []

        assert agent.wait(agent.start("census", {}).id, timeout=60).output == [2, 2, "shop"]
        blocked = httpx.post(f"{shop.url}/ops/api/v1/gates", json={}, cookies={"blocked": "1"}, trust_env=False)
        assert blocked.status_code == 418
    assert "Order 1 is refunded" in server.log
    assert "Traceback" not in server.log


def test_on_postgresql_a_worker_runs_beside_the_projects_own_server(shop, postgres, redis):
    shop.env |= {"SHOP_DATABASE_URL": postgres.url(postgres.create_database()), "SHOP_REDIS_URL": redis.url}
    agent = shop.set_up()
    with ExitStack() as stack:
        web = ("-m", "uvicorn", "config.asgi:application", "--port", str(shop.port), "--lifespan", "off")
        server = stack.enter_context(shop.running(*web, until="Uvicorn running"))
        worker = stack.enter_context(shop.running("manage.py", "holdshort", "worker", until="shop: Worker"))
        assert agent.wait(agent.start("census", {}).id, timeout=60).output == [2, 2, "shop"]
        assert agent.wait(agent.start("rough", {}).id, timeout=60).output == 2
        assert agent.wait("alone", timeout=60).output not in (None, worker.pid)

        ada = shop.sign_in("ada@example.com")
        with shop.socket(ada) as tab:
            tab.send("/ops/runs/")
            bob = shop.ask_for_refund(2)
            until(lambda: "refund-2" in tab.recv(timeout=30))
            listed = ada.get("/ops/runs/").text
            assert ("from-a-step" in listed, "/undone/" in listed) == (True, False)

            for client, more in ((bob, ""), (ada, "; blocked=1")):
                with shop.socket(client, more) as refused:
                    assert until_closed(refused) == (4401, 0)
            with shop.socket(ada) as refused:
                refused.send("/ops/workers/")  # which the project's middleware keeps from everybody
                assert until_closed(refused) == (4401, 0)
            with pytest.raises(InvalidStatus):
                shop.socket(ada, origin="http://127.0.0.1:1")

            ada.post("/ops/logout/", headers={"X-CSRFToken": ada.cookies["csrftoken"]})
            assert until_closed(tab)[0] == 4401

        with psycopg.connect(shop.env["SHOP_DATABASE_URL"]) as database:  # ends the connection of async steps
            theirs = "datname = current_database() AND query LIKE '%shop_order%' AND pid <> pg_backend_pid()"
            assert database.execute(f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE {theirs}").fetchall()
        until(lambda: agent.wait(agent.start("census", {}).id, timeout=60).status == "completed")
    assert "Traceback" not in server.log + worker.log
