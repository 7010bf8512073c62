"""`runs`, `gates` and `run`, through a server."""

import json
import re

import pytest

from tests.cli.flows import notes
from tests.support.servers import free_port


def test_a_gate_is_found_read_and_edited_to_the_last_digit(cli, client, server):
    run = cli("run", "invoice", "--input", '{"to": "exact"}', "--memory", '{"rate": "2"}', by="bot").stdout.strip()
    client.wait(run, 30, until="waiting")
    (gate,) = cli.json("gates", "list", "--run", run)
    assert re.search(f"{gate['id']} +action +Pay 960 to exact", cli("gates", "list").stdout)
    assert re.search("Memory +rate: 2", cli("gates", "show", gate["id"]).stdout)

    assert "reason" in cli.refused("gates", "edit", gate["id"], "--arguments", '{"amount": 1}')
    cli("gates", "edit", gate["id"], "-r", "Nothing in particular.", status=2)
    cli("gates", "edit", gate["id"], "--arguments", '{"amount": 0.12345678901234567890}', "-r", "Too much.")
    assert "is edited" in cli("gates", "wait", gate["id"]).stdout
    assert cli.json("runs", "wait", run)["output"] == "0.12345678901234567890"
    assert notes(server, "exact") == ["paid exact 0.12345678901234567890"]
    assert "ada" in cli.refused("gates", "approve", gate["id"], by="bob")
    amount = "0.12345678901234567890"
    deed = f"changed amount from 960 to {amount} and approved “Pay {amount} to exact”: Too much."
    assert deed in cli("audit", "list", "--run", run).stdout
    assert cli.json("audit", "list", "--run", run, "--kind", "decided")[0]["sentence"] == f"ada {deed}"
    assert re.search("ada +decided", cli("runs", "journal", run).stdout)


def test_gates_are_assigned_and_decided_in_a_batch(cli, held):
    first, second, third = (held(to=f"batch{n}").id for n in range(3))
    cli("gates", "assign", first, second, "--to", "bob", "--note", "Yours.")
    cli("gates", "assign", second, "--nobody")
    assert {gate["id"] for gate in cli.json("gates", "list", "--mine", "-q", "batch")} == {second, third}

    cli("gates", "skip", first, "-r", "No.")
    result = cli("gates", "batch", "approve", first, second, third, status=1)
    assert result.stderr.startswith(f"Error: {first}: ")
    assert result.stdout.count("is approved") == 2
    cli("gates", "wait", first, status=1)


def test_a_question_is_answered_and_an_event_sent(cli, client, held):
    question = held("quiz")
    assert "value" in cli.refused("gates", "edit", question.id, "--value", '"many"')
    cli("gates", "edit", question.id, "--value", "7")
    assert client.wait(question.run, 30).output == 7

    run = client.start("listen").id
    assert "Waited" in cli.refused("runs", "wait", run, "--timeout", "0.1s")
    cli("runs", "send", run, "go", "--value", "-", input='{"ok": true}')
    assert json.loads(cli("run", "listen", "--id", run, "--wait").stdout) == {"ok": True}


def test_one_refusal_among_many_runs_does_not_stop_the_rest(cli, held):
    runs = [held(to="many").run for _ in range(2)]
    result = cli("runs", "pause", runs[0], "nope", runs[1], "-r", "Lunch.", "--until", "in 2h", "--json", status=1)
    assert [run["status"] for run in json.loads(result.stdout)] == ["paused", "paused"]
    assert result.stderr.startswith("Error: nope: ")
    assert "(Lunch.)" in cli("runs", "list", "--status", "paused").stdout
    cli("runs", "resume", *runs, "-r", "Back.")
    assert cli("runs", "abort", *runs, "-r", "Duplicates.").stdout.count("was aborted") == 2

    result = cli("runs", "list", "-q", "many", "--limit", 1, "--json")
    assert ([run["id"] for run in json.loads(result.stdout)], "first 1" in result.stderr) == ([runs[1]], True)


def test_a_stale_fact_is_traced_and_retried_and_the_payment_rolled_back(cli, client, server, held):
    run = held(to="stale", memory={"rate": "10"}).run
    (fact,) = cli.json("runs", "memory", run, "--kind", "fact")
    assert re.search("Read by +step 1", cli("runs", "trace", run, fact["id"]).stdout)
    assert "4800" in cli("runs", "memory", run, "--since", 0).stdout

    retry = ("runs", "retry", run, "--from-step", 1, "--memory", '{"rate": "1"}')
    head = client.run(run).head
    plan = cli(*retry, "--dry-run").stdout
    assert ("rate: 10 → 1" in plan, client.run(run).head) == (True, head)
    cli(*retry, status=2)
    cli(*retry, "-r", "Old rate.", "--plan", plan.split()[-1])
    cli("gates", "approve", client.wait(run, 30, until="waiting").waiting_on["gate"])
    client.wait(run, 30)
    assert "has changed" in cli.refused(*retry, "-r", "Again.", "--plan", plan.split()[-1])
    assert "set aside" in cli("runs", "steps", run, "--all").stdout

    rolled = cli("runs", "rollback", run, "--from-step", 2, "--mode", "hard", "--then", "abort", "-r", "Mistake.")
    assert re.search("Undo +Pay 480 to stale", rolled.stdout)
    client.poll(lambda _: client.run(run).status == "aborted" or None, timeout=30)
    assert notes(server, "stale") == ["paid stale 480", "unpaid stale 480"]


def test_a_failed_run_is_resumed_by_the_command_that_was_printed(cli, server):
    failed = cli("run", "read", "--input", '{"file": "late.txt"}', "--id", "late", "--wait", status=1)
    assert failed.stderr.endswith("To resume it: holdshort run read --id late --wait\n")
    assert "FileNotFoundError" in cli("runs", "show", "late").stdout
    assert "other input" in cli.refused("run", "read", "--id", "late", "--input", '{"file": "other"}')
    assert "the workflow read" in cli.refused("run", "listen", "--id", "late")
    (server.directory / "late.txt").write_text("Here now.")
    assert cli("run", "read", "--id", "late", "--wait").stdout == "Here now.\n"


def test_agents_text_is_never_markup_or_an_escape_sequence(cli, held):
    hostile = "[bold]x[/nope] :smile: \x1b[2J\x9b\u202e\r"
    gate = held(to=hostile, memory={"rate": "1", "note": hostile})
    cli("gates", "skip", gate.id, "-r", hostile)
    for command in [
        ("gates", "list", "--status", "all", "--run", gate.run),
        ("gates", "show", gate.id),
        ("gates", "show", gate.id, "--json"),
        ("runs", "show", gate.run),
        ("runs", "memory", gate.run),
        ("runs", "journal", gate.run),
        ("audit", "list", "--run", gate.run),
    ]:
        shown = cli(*command).stdout_bytes.decode()
        assert "[bold]x[/nope] :smile:" in shown
        assert not set("\x1b\x9b\u202e\r") & set(shown)
    assert cli.json("gates", "show", gate.id)["arguments"]["to"] == hostile
    assert r"\u001b[2J\u009b\u202e" in cli("gates", "show", gate.id).stdout


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_an_input_file_saved_on_windows_is_read(cli, tmp_path, encoding):
    (file := tmp_path / "in put.json").write_bytes('{\r\n  "to": "Zoë"\r\n}\r\n'.encode(encoding))
    assert cli.json("run", "invoice", "--input", f"@{file}")["input"]["to"] == "Zoë"


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["run", "invoce"], "Did you mean 'invoice'?"),
        (["run", "invoice"], "input.to: is required"),
        (["run", "invoice", "--input", '{"to": "x", "amount": "lots"}'], "input.amount"),
        (["run", "invoice", "--input", "{to: 1}"], "--input: is not valid JSON"),
        (["run", "invoice", "--input", "[1]"], "must be a JSON object"),
        (["run", "invoice", "--input", "@nowhere.json"], "nowhere.json: cannot be read: No such file"),
        (["run", "invoice", "--input", __file__], f"write @{__file__}"),
        (["run", "listen", "--id", "a b"], "id: must be"),
        (["runs", "show", "../gates"], "There is no route"),
        (["runs", "show", "a?b#c"], "'a?b#c'"),
        (["audit", "list", "--since", "03/04/2026"], "could mean"),
    ],
)
def test_bad_input_gets_one_line_that_names_the_cause(cli, args, cause):
    assert cause in cli.refused(*args)


def test_no_server_a_bad_token_and_a_lacking_role_are_each_named(cli):
    down = f"http://127.0.0.1:{free_port()}"
    for command in [("run", "listen", "--wait"), ("runs", "wait", "x")]:
        assert f"Cannot reach {down}" in cli.refused(*command, env={"HOLDSHORT_URL": down})
    assert "must be a URL" in cli.refused("runs", "list", env={"HOLDSHORT_URL": "localhost:8000"})
    assert "does not accept this token" in cli.refused("runs", "list", env={"HOLDSHORT_TOKEN": "hs_wrong"})
    assert "There is no token" in cli.refused("gates", "approve", "x", env={"HOLDSHORT_TOKEN": None})
    assert "has the role viewer" in cli.refused("run", "listen", by="vera")


def test_a_run_is_started_for_later(cli):
    started = cli("run", "listen", "--start-at", "2099-01-31 09:00")
    assert "is waiting to start, until 2099-01-3" in started.stderr
    assert "start_at: 'soon' is not a date" in cli.refused("run", "listen", "--start-at", "soon")


def test_a_schedule_is_managed_from_the_terminal(cli):
    parts = ["--workflow", "invoice", "--input", '{"to": "Acme"}', "--catch-up", "2h"]
    assert "would never fire" in cli.refused("schedules", "add", "yearly", *parts, "--cron", "0 0 31 4 *")
    assert "at 00:00 on January 1" in cli("schedules", "add", "yearly", *parts, "--cron", "@yearly").stdout
    changed = cli.json("schedules", "change", "yearly", "--every", "400 days", "--catch-up", "none")
    assert (changed["cron"], changed["catch_up"], changed["input"]) == (None, None, {"to": "Acme"})
    cli("schedules", "pause", "yearly")
    assert "It is paused." in cli("schedules", "list").stdout
    run = cli.json("schedules", "run", "yearly")["id"]
    assert "Next: " in cli("schedules", "resume", "yearly").stdout
    assert run in cli("schedules", "show", "yearly").stdout
    cli("schedules", "delete", "yearly"), cli("runs", "abort", run, "--reason", "a test")
    assert cli.json("schedules", "list") == []


def test_a_filter_that_is_not_utf_8_finds_nothing(cli):
    assert cli.json("runs", "list", "--search", "caf\udce9") == []


@pytest.mark.parametrize("command", [("runs", "list", "--search"), ("attachments", "download")])
def test_a_value_too_long_for_a_url_is_refused(cli, command):
    to_standard_output = ["-"] * ("download" in command)
    assert "too long" in cli.refused(*command, "x" * 70_000, *to_standard_output)


@pytest.mark.parametrize("url", ["http://[", "http://", "http://127.0.0.1:port/mcp"])
def test_the_gateway_refuses_a_malformed_upstream(cli, url):
    assert "must be a URL such as" in cli("mcp", "--upstream", url, status=2).stderr
