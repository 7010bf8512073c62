"""The `runs export` and `replay` commands, which take a run from an installation to a debugger."""

import json
import tempfile
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import click

from holdshort.cli import connection, options, summaries, terminal
from holdshort.runs.errors import Forbidden, Invalid
from holdshort.runs.values import Json, dumps, plain, same

if TYPE_CHECKING:
    from holdshort.runs.engine.replay_check import Outcome
    from holdshort.runs.state.history import History

_FORMAT = "holdshort run 1"


@click.command()
@click.argument("id")
def export(id: str) -> None:
    """Write a run's journal to standard output, for `holdshort replay`. Reveal a sensitive run first."""
    client = connection.reader()
    masked, entries = client.run(id).masked, client.journal(id)
    if masked or client.run(id).masked:  # a reveal may have begun or ended meanwhile
        raise Forbidden(f"Run {id} is masked, and masks cannot be replayed. First run: holdshort runs reveal {id}")
    click.echo(json.dumps({"format": _FORMAT, "entries": entries}))


@click.command()
@click.argument("file", type=click.File("rb"))
@options.apps
def replay(file: BinaryIO, apps: tuple[str, ...]) -> None:
    """Call the workflow of a run that `runs export` wrote to FILE, answering its steps from the record.

    No step is called, and no database is used. The workflow runs on this thread, so breakpoint() works in it. The
    exit status is 1 if it fails, or returns something other than it did.
    """
    apps = options.apps_or_projects(apps, "where the workflow is")
    history = _read(file)
    if history.started.outside:
        raise Invalid(f"Run {history.run} is the request of an agent that runs elsewhere, and has no code to replay.")
    from holdshort.runtime import loader, setup
    from holdshort.runtime.config import Config

    with tempfile.TemporaryDirectory() as unused:
        setup.configure(Config(home=Path(unused)))
        from holdshort.runs.engine import replay_check

        outcome = replay_check.replay_alone(history, loader.load(apps))
    terminal.say(f"Run {history.run} of {history.started.workflow}. Steps on record: {len(history.steps):,}.")
    raise click.exceptions.Exit(0 if _report(history, outcome) else 1)


def _read(file: BinaryIO) -> "History":
    from holdshort.runs.state.entries import Entry, NewerFormat
    from holdshort.runs.state.history import fold

    try:
        exported = json.loads(file.read())
        entries = [
            Entry(**{name: each[name] for name in ("run", "seq", "kind", "step", "actor", "hash")}, **_stored(each))
            for each in exported["entries"]
        ]
        if exported["format"] == _FORMAT and entries and [e.seq for e in entries] == list(range(1, len(entries) + 1)):
            return fold(entries)
    except NewerFormat as error:
        raise Invalid(str(error)) from None
    except (AssertionError, AttributeError, LookupError, RecursionError, TypeError, ValueError):
        pass
    raise Invalid("That file is not a whole exported run. Make one with: holdshort runs export ID > run.json")


def _stored(entry: Json) -> dict[str, Json]:
    return {"at": datetime.fromisoformat(entry["at"]), "payload": dumps(entry["payload"])}


def _report(history: "History", outcome: "Outcome") -> bool:
    """Prints how the replay ended. Returns False if it failed, or if it differs from a completed run's record."""
    from holdshort.runs.state import payloads

    was_completed = history.life.ended == "completed"
    if isinstance(outcome, payloads.Failed):
        if trace := outcome.error.get("traceback"):
            click.echo(terminal.visible(trace.rstrip(), keep="\n"))
        again = history.error and summaries.error(history.error) == summaries.error(outcome.error)
        terminal.say(f"It fails{', as it did on record,' if again else ''} with {summaries.error(outcome.error)}")
        return False
    if outcome is None:
        stop = "It is completed on record, but now stops" if was_completed else "It follows the record, and stops"
        waiting = next((f"step {step.number}, {step.name}," for step in history.steps if not step.finished), "a call")
        terminal.say(f"{stop} at {waiting} which has no recorded result.")
        return not was_completed
    terminal.say("It continues as a new run." if outcome.continued_as else f"It returns {dumps(plain(outcome.output))}")
    if differs := was_completed and not same(outcome.output, history.output):
        terminal.say(f"On record it returned {dumps(plain(history.output))}")
    return not differs
