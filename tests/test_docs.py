"""The docs' Python runs, and whatever they name exists."""

import re
import sys
import types
from dataclasses import fields
from datetime import timedelta
from functools import partial

import click
import httpx
import pytest
from django.contrib.messages.storage import default_storage
from django.core.handlers.wsgi import WSGIHandler
from django.http import HttpResponse
from django.test import RequestFactory
from django.urls import is_valid_path

import holdshort as hs
from holdshort.approvals import policy_files, run_operations
from holdshort.approvals.access import tokens
from holdshort.approvals.access.permissions import Permission
from holdshort.approvals.notifications import channels
from holdshort.cli import main
from holdshort.console.api.urls import api
from holdshort.runs.conf import Tuning
from holdshort.runs.db.clock import clock
from holdshort.runs.operations import maintenance
from holdshort.runs.values import read_json
from holdshort.runtime.config import Config, Oidc
from tests.integrations.model_replies import LETTER, call, calls
from tests.support.deployment import ROOT
from tests.support.model_server import ModelServer
from tests.support.receivers import Receiver

PAGES = [ROOT / "README.md", ROOT / "SECURITY.md", *sorted((ROOT / "docs").glob("*.md"))]
TESTED = {ROOT / "docs/crewai.md", ROOT / "docs/adk.md", ROOT / "docs/openai-agents.md"}  # by tests/frameworks


def blocks(page, language):
    return re.findall(rf"^ *```{language}\n(.*?)^ *```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)


def runs_pages(*pages):
    """This test runs these pages' Python, by calling `load`."""
    TESTED.update(ROOT / page for page in pages)
    return pytest.mark.parametrize("page", pages)


@pytest.fixture
def run_page(monkeypatch, tmp_path):
    """A page's Python, as the module `flows`. `given` is what the page leaves to its reader."""
    monkeypatch.chdir(tmp_path)

    def run(page, **given):
        module = types.ModuleType("flows")
        vars(module).update(given)
        monkeypatch.setitem(sys.modules, "flows", module)
        for block in blocks(page, "python"):
            exec(block, vars(module))
        return module

    return run


@pytest.fixture
def load(run_page, page):
    return partial(run_page, page)


@pytest.fixture
def token(holdshort, monkeypatch):
    """An operator's. Whatever address a client is given, it reaches the API in this process."""
    handler = WSGIHandler()

    def application(environ, start_response):
        answer = handler(environ, start_response)
        holdshort.work()
        return answer

    monkeypatch.setattr(hs, "Client", partial(hs.Client, transport=httpx.WSGITransport(application)))
    monkeypatch.setenv("HOLDSHORT_TOKEN", token := tokens.add(holdshort.user("ada").name, actor="system"))
    return token


@pytest.fixture
def model(monkeypatch):
    with ModelServer() as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        yield server


@pytest.fixture
def my_agent(run_page, model, monkeypatch):
    """The module that the README takes an agent from."""
    monkeypatch.setitem(sys.modules, "my_agent", run_page("docs/pydantic-ai.md"))


@pytest.mark.once
class TestTheCode:
    @runs_pages("README.md")
    def test_the_readme(self, holdshort, load, my_agent, model):
        flows = load()
        model.script += [calls(call("look_up", topic="with"), call("send_email", LETTER)), "Sent."]
        run = holdshort.start(flows.assist, "Tell them what `with` does.")
        run.gate.approve()
        assert run.output == "Sent."
        run = holdshort.start(flows.handle_refund, "A7")
        run.gate.edit({"amount": 120})
        assert run.output.startswith("paid 120")

    @runs_pages("docs/tutorial.md")
    def test_the_tutorial(self, holdshort, load, tmp_path):
        run = holdshort.start(load().settle, "Acme", 10)
        run.gate.approve()
        run.retry(1, memory={"rate": "80"}, effects={2: "undo"})
        assert (run.gate.title, (tmp_path / "ledger.txt").read_text()) == ("Pay Acme 800", "Acme 900\nAcme -900\n")

    @runs_pages("docs/tutorial.md", "docs/testing.md")
    def test_the_tests_that_are_shown(self, holdshort, load):
        (shown,) = (value for name, value in vars(load()).items() if name.startswith("test_"))
        shown(holdshort)

    @runs_pages("docs/workflows.md")
    def test_the_digest(self, holdshort, load):
        run = holdshort.start(load().digest, ["a", "b"])
        run.gate.edit(value=True)
        assert run.output == ["a", "b"]

    @runs_pages("docs/async-workflows.md")
    def test_the_research(self, holdshort, load):
        decided, ignored = (holdshort.start(load().research, ["a", "b"]) for _ in range(2))
        for gate in decided.gates:
            gate.approve() if gate.title.endswith("a.") else gate.skip()
        holdshort.advance("2h")
        assert (decided.output, ignored.output, ignored.gates) == ([True, False], [], [])

    @runs_pages("docs/rate-limits.md")
    def test_the_limited_summaries(self, holdshort, load):
        run = holdshort.start(load().summarise_all, ["text"] * 31)
        assert (run.waiting_on, len(run.steps)) == ("rate_limit", 60)
        holdshort.advance("1m")
        assert len(run.output) == 31

    @runs_pages("docs/schedules.md")
    def test_the_schedule(self, holdshort, load, token):
        holdshort.deploy(hs.workflow(lambda region: region, name="report"))
        load()
        holdshort.advance("20m")
        with hs.Client() as client:
            assert [run.output for run in client.runs()] == ["south", "south"]

    @runs_pages("docs/actions.md")
    def test_the_purchase(self, holdshort, load):
        flows = load()
        run = holdshort.start(flows.restock, "tea")
        holdshort.crash_at("after_effect")
        run.gate.approve()
        assert list(flows.ledger) == [run.output]

    @runs_pages("docs/memory.md")
    def test_the_draft(self, holdshort, load):
        flows = load()
        run = holdshort.start(flows.hs.workflow(lambda: flows.draft("Acme"), name="drafting"))
        run.retry(1, reason="Acme wants a warmer tone", instructions="Be kind.")
        assert run.output == "Be kind. Mind: ['Acme wants a warmer tone']"

    @runs_pages("docs/shared-memory.md")
    def test_the_complaints(self, holdshort, load):
        flows = load()
        noting = hs.workflow(lambda text: (flows.similar("42", text), flows.note_complaint("42", text)), name="noting")
        holdshort.start(noting, "The lamp came late.")
        assert holdshort.start(noting, "Late again").output == (["The lamp came late."], 2)

    @runs_pages("docs/long-lived-agents.md")
    def test_the_assistant(self, holdshort, load):
        first = holdshort.start(load().assistant)
        for message in "abcd":
            first.send("message", message)
        assert (first.current.continued_from, first.current.steps[1].output) == (first.id, "a b c d")

    @runs_pages("docs/speculation.md")
    def test_the_speculation(self, holdshort, load):
        assert holdshort.start(load().write, "tea").output == "ON TEA."

    @runs_pages("docs/budgets.md")
    def test_the_budget(self, holdshort, load):
        run = holdshort.start(load().research, "Why?")
        assert (run.gate.kind, len(run.steps)) == ("overrun", 251)

    @runs_pages("docs/attachments.md")
    def test_the_attachment(self, holdshort, load):
        run = holdshort.start(load().close_month, "may")
        assert run.gate.title == "File may.csv"
        run.gate.approve()
        assert run.output == 2

    @runs_pages("docs/client.md")
    def test_the_client(self, holdshort, load, run_page, my_agent, token, capsys):
        holdshort.deploy(run_page("README.md").handle_refund)
        load(token=token)
        assert capsys.readouterr().out.startswith("paid 100")
        assert [entry.kind for entry in holdshort.run("refund-A7").entries].count("rewound") == 1

    @runs_pages("docs/outside-agents.md")
    def test_the_gated_tool(self, holdshort, load, token):
        holdshort.add_policy(effect="allow", match={"category": "email"})
        flows = load()
        with flows.client:
            flows.send_email(**LETTER)
            assert [(run.status, run.input) for run in flows.client.runs()] == [("completed", LETTER)]

    @runs_pages("docs/tool-loop.md")
    def test_the_tool_loop(self, holdshort, load, model):
        model.script += [calls(call("look_up", topic="with"), call("send_email", LETTER)), "Sent."]
        run = holdshort.start(load().research, "What does `with` do?")
        assert run.gate.title == "Email reader@example.com: The with statement"
        run.gate.approve()
        assert run.output == "Sent."

    @runs_pages("docs/pydantic-ai.md")
    def test_the_pydantic_ai_agent(self, holdshort, load, model):
        model.script += [calls(call("look_up", topic="with"), call("send_email", LETTER)), "Sent."]
        run = holdshort.start(load().research, "What does `with` do?")
        run.gate.approve()
        assert run.output == "Sent."

    @runs_pages("docs/langgraph.md")
    def test_the_graph(self, holdshort, load, monkeypatch):
        from langgraph.graph import START, MessagesState, StateGraph  # slow, and only this test needs it

        builder = StateGraph(MessagesState).add_node("answer", lambda state: {"messages": [("ai", "It wraps.")]})
        graph = builder.add_edge(START, "answer").compile()
        monkeypatch.setitem(sys.modules, "my_agent", types.SimpleNamespace(graph=graph))
        assert holdshort.start(load().research, "What does `with` do?").output == "It wraps."

    @runs_pages("docs/notifications.md")
    def test_the_webhook(self, holdshort, load):
        root = holdshort.add_user("root", role="admin")
        with Receiver() as receiver:
            channel = channels.add(root, name="ops", kind="webhook", target=receiver.url)
            channels.test(root, "ops")
        assert load(secret=channel.secret, request=receiver.posts[0]).event["type"] == "test"

    @runs_pages("docs/contributing-console.md")
    def test_the_views(self, holdshort, load):
        flows = load(
            Permission=Permission, HttpResponse=HttpResponse, maintenance=maintenance, run_operations=run_operations
        )
        ada, now = holdshort.user("ada"), clock.now()
        window = run_operations.schedule_maintenance(
            ada, workflow=None, starts_at=now, ends_at=now + timedelta(hours=1), reason="New disks"
        )

        def send(method, view, **parts):
            request = RequestFactory(headers={"Host": "localhost"}).generic(method, "/maintenance/")
            request.user, request.session = ada, {}
            request._messages = default_storage(request)
            return view(request, **parts)

        assert "New disks" in send("GET", flows.windows).text
        assert send("POST", flows.cancel, id=window.pk).status_code == 302
        assert "New disks" not in send("GET", flows.windows).text

    def test_the_policy_file(self, holdshort):
        (file,) = blocks("docs/policies.md", "json")
        assert len(policy_files.import_(holdshort.add_user("root", role="admin"), read_json(file)).added) == 2


@runs_pages("docs/django-project.md")
def test_the_code_for_a_django_project_is_the_shops(page):
    """`tests/project/` runs the shop."""
    files = [file.read_text() for file in (ROOT / "examples/shop").rglob("*.py")]
    parts = [part for block in blocks(page, "python") for part in block.split("\n\n")]
    assert [part for part in parts if not any(part in file for file in files)] == []


def test_every_page_with_python_has_a_test():
    assert {page for page in PAGES if blocks(page, "py(?:thon)?")} == TESTED


def code(page):
    """Each span of code in the page's text, and each line of its shell blocks."""
    text = re.sub(r"^ *```.*?^ *```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)
    lines = (line for block in blocks(page, "sh") for line in block.replace("\\\n", " ").splitlines())
    return [*(" ".join(span.split()) for span in re.findall(r"`([^`]+)`", text)), *lines]


def rows(page):
    """The spans of code in each cell of each row of its tables."""
    lines = (line for line in (ROOT / page).read_text().splitlines() if line.startswith("|"))
    return [[re.findall(r"`([^`]+)`", cell) for cell in line.split("|")[1:]] for line in lines]


def source(*folders):
    files = (file for folder in folders for file in (ROOT / folder).rglob("*") if file.suffix in (".py", ""))
    return "\n".join(file.read_text() for file in files if file.is_file())


def flags(command):
    return {"--help", *(name for option in command.params for name in (*option.opts, *option.secondary_opts))}


def commands(group=main):
    for command in group.commands.values():
        yield from commands(command) if isinstance(command, click.Group) else [command]


def test_every_command_and_flag_exists():
    of_scripts = re.findall(r"--[a-z][a-z-]*", source("scripts", "benchmarks", "tests/chaos"))
    anywhere, checked = set(of_scripts).union(*map(flags, commands())), 0
    for page in PAGES:
        for said in code(page):
            for line in re.findall(r"(?:^|[ (])holdshort ((?:[a-z]|--)[^)|>]*)", said):
                command, words, checked = main, line.split(), checked + 1
                while isinstance(command, click.Group) and words and words[0][0].isalpha() and words[0].islower():
                    assert words[0] in command.commands, f"{page.name}: {said}"
                    command = command.commands[words.pop(0)]
                assert set(re.findall(r"(?<![\w-])--[a-z-]+", line)) <= flags(command), f"{page.name}: {said}"
            assert not said.startswith("--") or said.split()[0] in anywhere, f"{page.name}: {said}"
    assert checked > 40


def test_the_table_of_commands_is_whole():
    table = [(names, does) for names, does, *_ in rows("docs/cli.md") if names and names[0] in main.commands]
    assert {name for names, _ in table for name in names} == set(main.commands)
    for names, does in table:
        groups = [main.commands[name] for name in names]
        assert set(does) == {name for group in groups for name in getattr(group, "commands", ())}, names


def test_every_variable_is_read():
    read = {field.name.upper() for field in fields(Tuning)}
    read |= set(re.findall(r'environ\.get\("HOLDSHORT_(\w+)', source("holdshort", "approvals", "examples")))

    class Noting(dict):
        def get(self, name, default):
            read.add(name.removeprefix("HOLDSHORT_"))
            return default

    Config.from_environment(Noting())
    Oidc.read(lambda name: read.add(name) or "staff=viewer")
    named = {name for page in PAGES for name in re.findall(r"HOLDSHORT_(\w*[A-Z])\b", page.read_text())}
    named |= {name for names, *_ in rows("docs/settings.md") for name in names}
    named |= {
        f"OIDC_{name}"
        for names, *_ in rows("docs/single-sign-on.md")
        for name in names
        if re.fullmatch("[A-Z_]*[A-Z]", name)
    }
    assert named == read


def test_every_route_exists():
    def general(path):
        return re.sub(r"{\w+}", "{}", path.partition("?")[0].removeprefix("/api/v1"))

    described = api.get_openapi_schema(path_prefix="/api/v1/")["paths"]
    routes = {(method.upper(), general(path)) for path, methods in described.items() for method in methods}
    checked = 0
    for page in PAGES:
        for said in code(page):
            if named := re.fullmatch(r"(GET|POST|PUT|PATCH|DELETE) (/\S+)", said):
                checked += 1
                assert (named[1], general(named[2])) in routes, f"{page.name}: {said}"
            # With no method, it may be only the end of a route, or a page of the console.
            for path in re.findall(r"^/[\w{}/.-]+|/api/v1/[\w{}/.-]+", said):
                in_api = any(route.endswith(general(path)) for _, route in routes) or path == "/api/v1/openapi.json"
                in_console = not path.startswith("/api/") and (is_valid_path(path) or path == "/live/")
                assert in_api or in_console, f"{page.name}: {said}"
    assert checked > 30


def test_every_link_leads_somewhere_and_every_page_is_linked():
    linked = set()
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = (page.parent / path).resolve() if path else page
            assert target.exists(), f"{page.name} links to {path}"
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else []
            assert not anchor or anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
            linked.add(target)
    assert set(PAGES[1:]) <= linked
