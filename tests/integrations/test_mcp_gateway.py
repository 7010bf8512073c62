"""The MCP gateway: with the SDK's client and server over each transport, and line by line for its races."""

import asyncio
import json
import os
import queue
import shlex
import socket
import subprocess
import sys
import threading
from contextlib import ExitStack
from pathlib import Path

import httpx
import pytest

from tests.integrations.agents import HOLDSHORT, Agent, json_blocks, listening
from tests.support.servers import HOST
from tests.support.waits import until

HERE = Path(__file__).parent
TASKS = {
    "io.modelcontextprotocol/protocolVersion": "2026-07-28",
    "io.modelcontextprotocol/clientCapabilities": {
        "extensions": {"io.modelcontextprotocol/tasks": {}},
        "elicitation": {"form": {}},
    },
}


def lines(file):
    return file.read_text().splitlines() if file.exists() else []


@pytest.fixture(scope="module")
def bank(console, tmp_path_factory):
    """The SDK's server over HTTP, and a gateway that serves it over HTTP."""
    agent = Agent(console)
    agent.allow(category="mcp:read")
    agent.ledger = tmp_path_factory.mktemp("bank") / "ledger"
    agent.command = [sys.executable, HERE / "mcp_server.py", agent.ledger]
    server, agent.upstream = listening(console, [*agent.command, "{port}"], agent.env)
    command = [HOLDSHORT, "mcp", "--upstream", agent.upstream, "--port", "{port}"]
    gateway, agent.url = listening(console, command, agent.env)
    yield agent
    gateway.terminate()
    server.kill()
    assert "Traceback" not in gateway.log


@pytest.mark.parametrize(
    ("way", "mode"),
    [("stdio", "auto"), ("stdio to http", "auto"), ("http", "auto"), ("http", "legacy")],
)
def test_the_sdks_client_reads_is_edited_is_skipped_and_cancels(bank, way, mode):
    from mcp import Client  # slow, and only this test needs it
    from mcp.types import ElicitResult

    behind = ["--", *bank.command] if way == "stdio" else ["--upstream", bank.upstream]
    server = bank.url if way == "http" else bank.gateway(*behind)
    bank.ledger.write_text("")
    progress, payment = [], {"to": "Acme", "amount": 480}

    async def note(done, total, message):
        progress.append((done, message))

    async def explain(context, question):
        return ElicitResult(action="accept", content={"why": "moved"})

    async def story():
        async with Client(server, mode=mode, elicitation_callback=explain) as client:
            assert (await client.read_resource("bank://terms")).contents[0].text == "No refunds."
            assert (await client.call_tool("balance", {"account": "A"})).content[0].text == "A has 100"
            assert [tool.name for tool in (await client.list_tools()).tools] == ["balance", "remark", "pay", "close"]

            call = asyncio.create_task(client.call_tool("pay", payment, progress_callback=note))
            gate = await asyncio.to_thread(bank.open_gate)
            assert (gate.action, gate.title) == ("pay", "Pay a supplier: to=Acme, amount=480")
            assert (gate.category, gate.schema["required"]) == ("mcp:destructive", ["to", "amount"])
            assert gate.context["context"] == {"server": "bank", "description": "Send money."}
            await asyncio.to_thread(until, lambda: progress)
            bank.decide("edit", to="Bolt", amount=120)
            assert (await call).content[0].text == "paid Bolt 120"
            assert bank.ended(gate).output["content"] == [{"type": "text", "text": "paid Bolt 120"}]
            await asyncio.to_thread(until, lambda: progress[-1][1] is None, message="The server's progress never came")
            assert gate.id in progress[0][1]
            assert [done for done, _ in progress] == sorted({done for done, _ in progress})

            call = asyncio.create_task(client.call_tool("pay", payment))
            await asyncio.to_thread(bank.decide, "skip", "paid already")
            assert ((await call).is_error, "paid already" in (await call).content[0].text) == (True, True)

            call = asyncio.create_task(client.call_tool("pay", payment))
            gate = await asyncio.to_thread(bank.open_gate)
            call.cancel()
            assert (await asyncio.to_thread(bank.ended, gate)).status == "aborted"
            assert (bank.admin.gate(gate.id).status, lines(bank.ledger)) == ("withdrawn", ["paid Bolt 120"])

            if mode == "auto":  # the server asks a question, and the second round needs no second approval
                call = asyncio.create_task(client.call_tool("close", {"account": "A"}))
                gate = await asyncio.to_thread(bank.decide, "edit", account="B")
                assert ((await call).content[0].text, bank.ended(gate).status) == ("closed B: moved", "completed")

    asyncio.run(story())


def test_a_held_call_is_a_task_for_a_client_that_has_the_extension(bank):
    def send(method, **params):
        headers = {"Accept": "application/json, text/event-stream"}
        message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params | {"_meta": TASKS}}
        answer = httpx.post(bank.url, json=message, headers=headers, trust_env=False, verify=False).json()
        return answer.get("result") or answer["error"]

    def reaches(task, status):
        return until(lambda: (now := send("tasks/get", taskId=task["taskId"]))["status"] == status and now)

    bank.ledger.write_text("")
    assert "io.modelcontextprotocol/tasks" in send("server/discover")["capabilities"]["extensions"]
    assert send("tools/call", name="balance", arguments={"account": "A"})["resultType"] == "complete"

    task = send("tools/call", name="close", arguments={"account": "A"})
    assert (task["resultType"], bank.open_gate().id in reaches(task, "working")["statusMessage"]) == ("task", True)
    bank.decide("approve")
    [key] = reaches(task, "input_required")["inputRequests"]
    send("tasks/update", taskId=task["taskId"], inputResponses={key: {"action": "accept", "content": {"why": "sold"}}})
    assert reaches(task, "completed")["result"]["content"][0]["text"] == "closed A: sold"

    task, gate = send("tools/call", name="pay", arguments={"to": "Acme", "amount": 1}), bank.open_gate()
    send("tasks/cancel", taskId=task["taskId"])
    reaches(task, "cancelled")
    assert (bank.ended(gate).status, lines(bank.ledger)) == ("aborted", ["closed A: sold"])
    assert send("tasks/get", taskId="holdshort-task-0")["code"] == -32602


def test_a_web_page_cannot_use_the_port(bank):
    for headers in ({"Origin": "https://example.com"}, {"Host": "example.com"}, {"Origin": "null"}, {"Origin": "//["}):
        assert httpx.post(bank.url, json={}, headers=headers, trust_env=False, verify=False).status_code == 403


class Session:
    """A gateway on standard input and output, in front of the plain server."""

    def __init__(self, agent, folder, arguments=None, **env):
        self._log, self._answers = folder / "log", queue.Queue()
        arguments = arguments or ["mcp", "--", sys.executable, HERE / "mcp_plain_server.py", self._log]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.process = subprocess.Popen([HOLDSHORT, *arguments], env=agent.env | env, cwd=folder, **pipes)
        threading.Thread(target=lambda: list(map(self._answers.put, self.process.stdout)), daemon=True).start()

    def write(self, line):
        self.process.stdin.write(line.encode() + b"\n")
        self.process.stdin.flush()

    def call(self, id, name="pay", **arguments):
        params = {"name": name, "arguments": arguments}
        self.write(json.dumps({"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": params}))

    def cancel(self, id):
        self.write(json.dumps({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": id}}))

    def answer(self):
        return json.loads(self._answers.get(timeout=30))

    def text(self):
        return self.answer()["result"]["content"][0]["text"]

    def sync(self):
        """Waits until the gateway and the server have read all that was written."""
        self.write('{"jsonrpc": "2.0", "id": "sync", "method": "ping"}')
        assert self.answer()["id"] == "sync"

    def received(self, method="tools/call"):
        return [message for message in map(json.loads, lines(self._log)) if message["method"] == method]


@pytest.fixture
def agent(console):
    return Agent(console)


@pytest.fixture
def start(agent, tmp_path):
    with ExitStack() as stack:

        def start(agent=agent, **options):
            session = Session(agent, tmp_path, **options)
            stack.callback(session.process.wait)
            stack.callback(session.process.kill)
            return session

        yield start


def test_the_docs_configuration_lets_only_reads_through(console, start, tmp_path):
    configuration, policies = json_blocks("docs/mcp.md")
    git, entry = Agent(console, "git"), configuration["mcpServers"]["git"]
    assert (entry["command"], entry["env"].keys() <= git.env.keys()) == ("holdshort", True)
    (stand_in := tmp_path / "mcp-server-git").touch(0o755)
    stand_in.write_text(f"#!/bin/sh\nexec {shlex.join([sys.executable, str(HERE / 'mcp_plain_server.py')])} log")
    session = start(git, arguments=entry["args"], PATH=f"{tmp_path}:{os.environ['PATH']}")

    session.call(1, "git_status")
    assert git.decide("skip").context["context"]["annotations"] == {"readOnlyHint": True}
    assert "skipped" in session.text()
    console.admin.import_policies(policies)
    session.call(2, "git_status")
    assert session.text() == "{}"

    session.call(3, amount=1)
    gate = git.open_gate()
    session.process.stdin.close()
    assert (session.process.wait(30), git.ended(gate).status, len(session.received())) == (0, "aborted", 1)


def test_other_messages_pass_unchanged_and_no_call_hides_in_one(agent, start, tmp_path):
    session, line = start(), '{"id":7, "method":"x/new", "params":{"n":1.10,"é":null}, "jsonrpc":"2.0"}'
    session.write(line)
    assert session.answer()["result"] == {"echo": json.loads(line), "token": None}
    assert lines(tmp_path / "log") == [line]

    call = '{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"pay"}}'
    for bad in (
        "{",
        f"[{call}]",
        call.replace('"id":1,', ""),
        call.replace('"method"', '"Method"'),
        call.replace('"params"', '"method":"ping","params"'),
        call.replace('"pay"', '"git_status","Name":"pay"'),
        call.replace('"pay"', '"pay","arguments":[]'),
    ):
        session.write(bad)
        assert session.answer()["error"]["code"] in (-32600, -32602), bad
    session.write(f'{{"jsonrpc":"2.0","method":"x/new","params":{{"a":\r{call}\r}}}}')
    session.sync()
    session.call(2, amount="many")
    assert "amount" in session.text()
    assert (session.received(), agent.gates()) == ([], [])

    session.call(3, "odd/name", fail=True)  # neither its name nor its schema will do for a gate
    gate = agent.decide("approve")
    assert (gate.action[:9], gate.title, session.answer()["result"]["isError"]) == (
        "odd_name_",
        "odd/name: fail=true",
        True,
    )
    assert agent.ended(gate).error["type"] == "ToolError"


def test_a_resent_call_runs_once(agent, start):
    session = start()
    session.call(1, amount=5)
    gate = agent.open_gate()
    session.call(1, amount=5)
    session.sync()
    session.process.kill()

    session = start()
    session.write(
        '{"id":1,"method":"tools/call","params":{"name":"pay","arguments":{"amount":5},"_meta":{"progressToken":1}}}'
    )
    assert gate.id in session.answer()["params"]["message"]
    session.call(1, amount=5)
    session.call(2, amount=5)
    session.call(3, amount=5)
    session.cancel(3)
    session.write('{"jsonrpc": "2.0", "id": "sync", "method": "ping"}')
    until(lambda: session.answer().get("id") == "sync")
    agent.decide("approve")
    answers = [until(lambda: "id" in (answer := session.answer()) and answer) for _ in range(3)]
    assert sorted((answer["id"], len(answer["result"]["content"])) for answer in answers) == [(1, 1), (1, 1), (2, 2)]
    session.call(1, amount=5)
    assert (session.text(), len(session.received()), len(agent.gates())) == ('{"amount": 5}', 1, 1)

    session.call(4, amount=5)
    assert agent.decide("abort", "enough").id != gate.id
    assert "enough" in session.text()


def test_a_call_that_gave_no_result_is_held_when_it_is_sent_again(agent, start):
    def is_held(id, **arguments):
        session.call(id, **arguments)
        assert "may have taken effect" in agent.decide("skip").context["context"]["warning"]
        assert "skipped" in session.text()

    agent.allow(action="pay")
    session = start()
    session.call(1, hang="cancelled")
    [sent] = until(session.received)
    [first] = agent.gates()
    session.cancel(1)
    is_held(2, hang="cancelled")
    assert until(lambda: session.received("notifications/cancelled"))[0]["params"] == {"requestId": sent["id"]}
    assert agent.ended(first).error["type"] == "InDoubt"

    session.call(3, crash=True)
    assert "not known whether" in session.text()
    assert session.process.wait(30) == 1

    session = start()
    is_held(1, crash=True)
    session.call(2, hang="killed")
    until(lambda: len(session.received()) == 3)
    session.process.kill()

    session = start()
    is_held(1, hang="killed")
    assert len(session.received()) == 3


def test_nothing_goes_through_while_holdshort_cannot_be_reached(agent, start):
    agent.allow()
    with socket.socket() as closed:
        closed.bind((HOST, 0))
        session = start(HOLDSHORT_URL=f"http://{HOST}:{closed.getsockname()[1]}")
        session.call(1, "git_status")
        session.call(2, amount=1)
        assert ["Cannot reach" in session.text() for _ in range(2)] == [True, True]
    session.sync()
    assert session.received() == []
