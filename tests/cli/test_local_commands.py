"""`run` and `check` with no server, and commands that cannot start, each in a real process."""

import json
import shlex
import signal
import socket

import pytest

from tests.cli.flows import APP, notes

# A forked `run` has Django set up already, which would hide a model that is imported too early.
NEW_INTERPRETER = {"PYTHONHASHSEED": "random"}

FLOWS = """
import holdshort as hs

@hs.step
def {step}():
    open("calls", "a").write("x")

@hs.workflow
def flow():
    {step}()
    hs.wait_for("go")
"""


def one_line(result):
    assert (result.returncode, result.stdout) == (1, "")
    (line,) = result.stderr.splitlines()
    return line


def test_ctrl_c_hands_the_run_back_and_the_printed_command_finishes_it(deployment):
    (hold := deployment.directory / "hold-b").touch()
    process = deployment.spawn("run", "stages", "--app", APP, "--input", '{"names": ["a", "b", "c"]}')
    process.wait_until(lambda: notes(deployment, "began b"), what="the second step")
    process.signal(signal.SIGINT)
    process.wait_for_log("Handing the run back")
    hold.unlink()
    assert process.wait() == 130

    command = shlex.split(process.log.partition("To go on: holdshort")[2])
    assert deployment.cli(*command).stdout == "3\n"
    assert notes(deployment) == ["began a", "began b", "began c"]


@pytest.mark.once
def test_it_stops_when_its_children_wait_and_then_the_database_can_be_read(deployment):
    command = ("run", "invoices", "--app", APP, "--input", "-", "--id", "zoë")
    result = deployment.cli(*command, input='{"to": ["a", "b"]}', env=NEW_INTERPRETER)
    assert (result.stdout, result.stderr.count(": Pay 480 to "), notes(deployment)) == ("zoë\n", 2, [])
    assert len(json.loads(deployment.cli("runs", "list", "--parent", "zoë", "--json").stdout)) == 2


@pytest.mark.once
def test_a_masked_gates_title_is_not_printed(deployment):
    app, input = "tests.approvals.access.test_masking", '{"patient": "P1"}'
    said = deployment.cli("run", "treat", "--app", app, "--input", input).stderr
    assert ("prescribe" in said, "asthma" in said) == (True, False)


@pytest.mark.once
def test_with_no_token_a_team_s_run_is_followed_and_read(deployment):
    deployment.cli("run", "books", "--app", "tests.console.test_attachments", "--id", "b")
    (gate,) = json.loads(deployment.cli("gates", "list", "--json").stdout)
    assert (gate["run"], gate["team"]) == ("b", "finance")


@pytest.mark.once
def test_what_a_step_prints_stays_out_of_the_result(deployment):
    (deployment.directory / "word").write_text("cleared")
    result = deployment.cli("run", "read", "--app", APP, "--input", '{"file": "word"}', "--json")
    assert (json.loads(result.stdout)["output"], "Reading word" in result.stderr) == ("cleared", True)


def test_with_no_token_a_run_is_started_in_the_database_for_a_server_to_run(server):
    result = server.cli("run", "stages", "--input", '{"names": ["direct"]}', "--wait", env=NEW_INTERPRETER)
    assert result.stdout == "1\n"


@pytest.mark.only("sqlite")
def test_check_names_the_run_that_new_code_would_break(deployment):
    assert "There is no database" in one_line(deployment.cli("check", "--app", APP, check=False))
    (flows := deployment.directory / "flows.py").write_text(FLOWS.format(step="fetch"))
    deployment.cli("run", "flow", "--app", "flows.py", "--id", "parked")
    assert deployment.cli("check", "--app", "flows.py").stdout == "Unfinished runs: 1. Would break: none.\n"

    flows.write_text(FLOWS.format(step="download"))
    result = deployment.cli("check", "--app", "flows.py", check=False)
    assert result.returncode == 1
    assert all(word in result.stdout for word in ("Run parked of flow would break", "fetch", "download"))
    assert (deployment.directory / "calls").read_text() == "x"


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("import nothing_like_it", "broken.py, line 1: ModuleNotFoundError: No module named 'nothing_like_it'"),
        ("\ndef flow(:", "broken.py, line 2: SyntaxError"),
        (FLOWS.format(step="fetch"), "has no workflow 'other'. It has: flow."),
    ],
    ids=["import", "syntax", "workflow"],
)
def test_an_app_that_will_not_do_gets_one_line(server, tmp_path, code, cause):
    (app := tmp_path / "broken.py").write_text(code)
    assert cause in one_line(server.cli("run", "other", "--app", app, check=False))


def test_input_that_does_not_fit_starts_no_run(server, client):
    result = server.cli("run", "stages", "--app", APP, "--input", '{"names": 3}', "--id", "unfit", check=False)
    assert "input.names" in one_line(result)
    assert client.runs(q="unfit") == []


def test_half_a_cluster_is_refused(server):
    result = server.cli("run", "listen", "--app", APP, env={"HOLDSHORT_REDIS_URL": "redis://127.0.0.1:1"}, check=False)
    assert "HOLDSHORT_DATABASE_URL is not" in one_line(result)


@pytest.mark.parametrize("command", ["serve", "demo"])
def test_a_port_in_use_is_named(server, tmp_path, command):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        result = server.cli(command, "--port", port, env={"TMPDIR": tmp_path}, check=False)
    assert f"Port {port} is in use" in one_line(result)
    assert list(tmp_path.iterdir()) == []
