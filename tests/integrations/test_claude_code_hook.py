"""The hook, run as Claude Code runs it: by a shell, with its event on standard input."""

import json
import os
import secrets
import socket
import subprocess
from contextlib import ExitStack
from pathlib import Path

import httpx
import pytest

from holdshort.client import Client, claude_code, tool_gates
from holdshort.client.gated import claim
from tests.integrations.agents import HOLDSHORT, Agent, json_blocks
from tests.support.browser import session_of
from tests.support.servers import HOST

SETTINGS, POLICIES = json_blocks("docs/claude-code.md")
COMMAND = SETTINGS["hooks"]["PreToolUse"][0]["hooks"][0]["command"]


@pytest.fixture
def agent(console):
    return Agent(console)


@pytest.fixture
def hook(agent):
    with ExitStack() as stack:

        def start(event, *options, command=None, **env):
            words = ["/bin/sh", "-c", command] if command else [HOLDSHORT, "hook", "claude-code", *options]
            env = agent.env | {"PATH": f"{Path(HOLDSHORT).parent}:{os.environ['PATH']}"} | env
            pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
            process = stack.enter_context(subprocess.Popen(words, env=env, text=True, **pipes))
            stack.callback(process.kill)
            process.stdin.write(event if isinstance(event, str) else json.dumps(event))
            process.stdin.close()
            return process

        yield start


def event(tool="Bash", cwd="/srv", **input):
    ids = {"session_id": "s1", "tool_use_id": secrets.token_hex(8)}
    return {"hook_event_name": "PreToolUse", "cwd": str(cwd), "tool_name": tool, "tool_input": input, **ids}


def output(process):
    assert process.wait(30) == 0, process.stderr.read()
    said = json.load(process.stdout)
    return said.pop("hookSpecificOutput") | said


def denial(process):
    assert (process.wait(30), process.stdout.read()) == (2, "")
    return process.stderr.read()


def test_the_docs_settings_allow_one_command_and_hold_another(agent, hook):
    agent.admin.import_policies(POLICIES)
    allowed = event(command="git status --short")
    process = hook(allowed, command=COMMAND, PYTHONPROFILEIMPORTTIME="1")
    assert "django" not in process.stderr.read()
    assert (output(process)["permissionDecision"], agent.ended(agent.gates()[0]).status) == ("allow", "completed")
    assert output(hook(allowed))["permissionDecision"] == "deny"  # its approval is used

    process = hook(event(command="git status; awk '{print $1}' x", timeout=5), command=COMMAND)
    assert agent.open_gate().title == "$ git status; awk '{print $1}' x"
    assert agent.decide("edit", "no awk", command="ls").title == "$ ls (edited)"
    said = output(process)
    assert (said["permissionDecision"], said["updatedInput"]) == ("allow", {"command": "ls", "timeout": 5})
    assert "no awk" in said["additionalContext"]


@pytest.mark.parametrize(("verdict", "goes_on"), [("skip", True), ("abort", False)])
def test_a_refusal_gives_its_reason(agent, hook, verdict, goes_on):
    process = hook(event(command="make deploy"))
    agent.decide(verdict, "not on a Friday")
    said = output(process)
    assert (said["permissionDecision"], said.get("continue", True)) == ("deny", goes_on)
    assert "not on a Friday" in said["permissionDecisionReason"]


@pytest.mark.parametrize(("claimed", "said"), [(False, "aborted this call"), (True, "has been made already")])
def test_an_abort_after_the_approval_is_told_as_one_unless_the_call_was_claimed(console, agent, claimed, said):
    client = Client(console.url, token=agent.env["HOLDSHORT_TOKEN"])
    asked = client.ask_for_approval("deploy", {})
    agent.decide("approve")
    cleared = client.wait_for_clearance(asked.id)
    assert not claimed or claim(client, cleared.run)
    agent.admin.abort(cleared.run, "not on a Friday")

    assert not claim(client, cleared.run)
    assert said in tool_gates.refusal(client, cleared)


def test_an_edit_is_shown_as_a_diff_and_its_result_is_recorded(console, agent, hook, tmp_path):
    (tmp_path / "tax.py").write_text("# Tax\nRATE = {0.2}\n")
    before = event("Edit", tmp_path, file_path=str(tmp_path / "tax.py"), old_string="0.2", new_string="<b>")
    process, gate = hook(before, "--results"), agent.open_gate()
    assert gate.title == "Edit tax.py (+1 −1): RATE = {<b>}"
    cookies = {cookie["name"]: cookie["value"] for cookie in session_of(console.url, "root")["cookies"]}
    page = httpx.get(f"{console.url}/gates/{gate.id}/", cookies=cookies, trust_env=False, verify=False).text
    assert page.count('<div class="removed">-RATE = {0.2}</div><div class="added">+RATE = {&lt;b&gt;}</div>') == 1
    assert "No worker is alive" not in page  # an outside agent needs none

    agent.decide("edit", new_string="0.3")
    after = {
        "hook_event_name": "PostToolUse",
        "tool_input": output(process)["updatedInput"],
        "tool_response": {"ok": 1},
    }
    assert agent.admin.run(gate.run).status == "waiting"
    assert (hook(before | after, "--results").wait(30), agent.ended(gate).output) == (0, {"ok": 1})


@pytest.mark.parametrize(
    ("tool", "input", "changed"),
    [
        ("Write", {"file_path": "new", "content": "x\n"}, ["+x"]),
        ("Write", {"file_path": "old", "content": "a\nb\n"}, ["-a"]),
        ("Write", {"file_path": "binary", "content": "x"}, ["-(the file's present text cannot be shown)", "+x"]),
        (
            "Edit",
            {"file_path": "old", "old_string": "a", "new_string": "c", "replace_all": True},
            ["-a", "+c", "-a", "+c"],
        ),
        ("Edit", {"file_path": "old", "old_string": "absent", "new_string": "c"}, ["-absent", "+c"]),
        ("MultiEdit", {"file_path": "old", "edits": [{"old_string": "b", "new_string": "c"}]}, ["-b", "+c"]),
        ("NotebookEdit", {"notebook_path": "old", "new_source": "x"}, ["+x"]),
    ],
)
def test_the_diff_of_each_tool(tmp_path, tool, input, changed):
    (tmp_path / "old").write_text("a\nb\na\n")
    (tmp_path / "binary").write_bytes(b"\xff")
    diff = claude_code.describe(tool, input, {"cwd": str(tmp_path)})["context"]["diff"]
    assert [line for line in diff.splitlines() if line[0] in "+-"] == changed


def test_the_deadline_and_a_signal_deny_and_withdraw(agent, hook):
    process, gate = hook(event(command="ls")), agent.open_gate()
    process.terminate()
    assert ("stopped waiting" in denial(process), agent.ended(gate).status) == (True, "aborted")
    assert "Nobody decided within" in denial(hook(event(command="ls"), "--timeout", "2s"))
    assert agent.gates("open") == []


def test_every_failure_denies(console, agent, hook):
    def refusal(input, *options, **env):
        env = {name: agent.env[name] for name in ("HOLDSHORT_URL", "HOLDSHORT_TOKEN")} | env
        ended = console.cli("hook", "claude-code", *options, input=input, env=env, check=False)
        assert (ended.returncode, ended.stdout) == (2, "")
        return ended.stderr

    agent.allow()
    ls = json.dumps(event(command="ls"))
    with socket.socket() as closed, socket.create_server((HOST, 0)) as silent:
        closed.bind((HOST, 0))
        unreachable, frozen = (f"http://{HOST}:{each.getsockname()[1]}" for each in (closed, silent))
        waiting = hook(ls, HOLDSHORT_URL=unreachable)
        assert "Nobody decided" in refusal(ls, "--timeout", "1s", HOLDSHORT_URL=frozen)
        assert "Cannot reach" in denial(waiting)
    assert "not valid JSON" in refusal("{")
    assert "tool_input" in refusal('{"tool_name": "Bash"}')
    assert "--timeout" in refusal(ls, "--timeout", "soon")
    assert "no token" in refusal(ls, HOLDSHORT_TOKEN="")
    assert "does not accept" in refusal(ls, HOLDSHORT_TOKEN="wrong")
    assert "not found" in denial(hook("", command=COMMAND, PATH="/nowhere"))
