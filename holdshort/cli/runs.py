"""The `runs` commands, which read, pause and abort runs, and send them events."""

from functools import partial

import click

from holdshort.cli import connection, options, replay, rewind, summaries, terminal
from holdshort.cli.terminal import as_text, when
from holdshort.runs.enums import MemoryKind, Status
from holdshort.runs.values import Json

STEPS: terminal.Columns = {
    "Step": "number",
    "Name": "name",
    "Status": lambda step: step.status + ", set aside" * step.set_aside + ", unverified" * step.get("unverified", 0),
    "Attempts": "attempts",
    "Result": lambda step: summaries.error(step.error) if step.status == "failed" else step.output,
}
MEMORY: terminal.Columns = {"Key": "key", "Kind": "kind", "Step": "step", "Author": "author", "Value": "value"}


@click.group(commands=[rewind.retry, rewind.rollback, replay.export])
def runs() -> None:
    """List, inspect, pause, retry and roll back runs."""


@runs.command("list")
@click.option("--status", type=options.choice(Status))
@click.option("--workflow", help="Only runs of this workflow.")
@click.option("--parent", metavar="ID", help="The children of this run.")
@click.option("--chain", metavar="ID", help="The runs that this first run has continued as.")
@options.team
@options.search
@options.limit(50)
@options.as_json
def list_runs(limit: int, as_json: bool, **filters: Json) -> None:
    """List runs, newest first."""
    columns: terminal.Columns = {
        "Run": "id",
        "Workflow": "workflow",
        "Status": lambda run: f"{run.status} {summaries.status_detail(run)}".rstrip(),
        "Started": lambda run: when(run.created_at),
        "By": "started_by",
    }
    fetch = partial(connection.reader().runs, **filters)
    terminal.listing(fetch, columns, as_json=as_json, limit=limit, empty="No runs found.")


@runs.command()
@options.as_json
def workflows(as_json: bool) -> None:
    """List the workflows that can be started, with their input."""
    columns: terminal.Columns = {
        "Workflow": "name",
        "Input": lambda workflow: ", ".join(workflow.input_schema.get("properties", ())),
        "Description": lambda workflow: workflow.description.partition("\n")[0],
    }
    terminal.listing(connection.reader().workflows, columns, as_json=as_json, empty="No workflow is known yet.")


@runs.command()
@click.argument("id")
@options.as_json
def show(id: str, as_json: bool) -> None:
    """Show a run's status, input, output and first steps."""
    client = connection.reader()
    run = client.run(id)
    if as_json:
        terminal.print_json(run)
        return
    terminal.details(
        [
            ("Run", run.id),
            ("Workflow", run.workflow),
            ("Status", f"{run.status} {summaries.status_detail(run)}"),
            ("Started", f"{when(run.created_at)} by {run.started_by}"),
            ("Team", run.get("team")),
            ("Parent", run.parent),
            ("Continues", run.get("continued_from")),
            ("Input", run.input),
            ("Output", run.output),
            ("Traceback", run.error and run.error.get("traceback")),
        ]
    )
    click.echo()
    steps = client.steps(id, limit=50)
    terminal.table(steps, STEPS) if steps else terminal.say("It has taken no step yet.")
    if run.step > len(steps) > 0:
        terminal.say("`holdshort runs steps` lists the rest.")


@runs.command()
@click.argument("id")
@click.option("--all", is_flag=True, help="Also those that a retry or a rollback set aside.")
@options.limit(0)
@options.as_json
def steps(id: str, all: bool, limit: int, as_json: bool) -> None:
    """List a run's steps. --json has their arguments, logs and the memory that they read."""
    fetch = partial(connection.reader().steps, id, all=all)
    terminal.listing(fetch, STEPS, as_json=as_json, limit=limit, empty="It has taken no step yet.")


@runs.command()
@click.argument("id")
@click.option("--at", type=int, metavar="STEP", help="The memory after this step. [default: now]")
@click.option("--since", type=int, metavar="STEP", help="Only what has changed after this step.")
@click.option("--kind", type=options.choice(MemoryKind))
@options.search
@options.limit(100)
@options.as_json
def memory(id: str, since: int | None, q: str | None, limit: int, as_json: bool, **filters: Json) -> None:
    """Show a run's memory at a checkpoint, search it, or compare two checkpoints."""
    if since is not None and q:
        raise click.UsageError("Give --since or --search, not both.")
    client, columns = connection.reader(), {**MEMORY, "Entry": "id"}
    fetch = partial(client.memory, id, q=q, **filters)
    if since is not None:
        fetch = partial(client.memory_difference, id, since, **filters)
        columns = {"Key": "key", "Before": lambda d: _value_of(d.before), "After": lambda d: _value_of(d.after)}
    terminal.listing(fetch, columns, as_json=as_json, limit=limit, empty="Nothing found.")


@runs.command()
@click.argument("id")
@click.argument("entry")
@options.as_json
def trace(id: str, entry: str, as_json: bool) -> None:
    """Show who wrote a memory ENTRY, as `runs memory` lists it, and which steps read it."""
    found = connection.reader().memory_lineage(id, entry)
    writer = f"step {found.written_by}" if found.written_by else found.entry["author"]
    readers = ", ".join(f"step {number}" for number in found.read_by) or "no step"
    earlier = [("Earlier", as_text(before["value"])) for before in found.earlier]
    fields = [("Key", found.entry["key"]), ("Value", _value_of(found.entry)), ("By", writer), ("Read by", readers)]
    terminal.show(found, fields + earlier, as_json)


@runs.command()
@click.argument("id")
@click.option("--after", type=click.IntRange(0), default=0, metavar="SEQ", help="Only entries after this one.")
@options.limit(0)
@options.as_json
def journal(id: str, after: int, limit: int, as_json: bool) -> None:
    """List the entries of a run's journal."""
    columns: terminal.Columns = {
        "Seq": "seq",
        "At": lambda entry: when(entry.at),
        "Actor": "actor",
        "Kind": "kind",
        "Step": "step",
        "About": summaries.what_happened,
    }
    fetch = partial(connection.reader().journal, id, after=after)
    terminal.listing(fetch, columns, as_json=as_json, limit=limit, empty="No entries found.")


@runs.command()
@click.argument("id")
@options.timeout
@options.as_json
def wait(id: str, timeout: str | None, as_json: bool) -> None:
    """Wait for a run to end. The exit status is 0 only if it completed."""
    client = connection.reader()
    client.run(id)  # fail at once on a wrong address, which the wait would retry as an outage
    run = client.wait(id, timeout)
    terminal.done(run, summaries.of_run(run), as_json)
    raise click.exceptions.Exit(int(run.status != Status.COMPLETED))


@runs.command()
@click.argument("run", metavar="ID")
@click.argument("name")
@click.option("--value", default="null", metavar=options.JSON, help="What `wait_for` returns.")
@click.option("--id", help="An id for the event, which makes sending it again harmless.")
@options.as_json
def send(run: str, name: str, value: str, id: str | None, as_json: bool) -> None:
    """Send a run the event NAME. It is kept until the run waits for it."""
    connection.server().send_event(run, name, options.json_value(value, "--value"), id=id)
    terminal.done({"run": run, "name": name}, f"Sent {name} to run {run}.", as_json)


@runs.command()
@options.ids
@options.required_reason
@click.option("--until", metavar="WHEN", help=f"Resume then, {options.WHEN}.")
@options.as_json
def pause(ids: tuple[str, ...], reason: str, until: str | None, as_json: bool) -> None:
    """Pause runs, with their children. A step in flight finishes first."""
    connection.each(ids, partial(connection.server().pause, reason=reason, until=until), summaries.of_run, as_json)


@runs.command()
@options.ids
@options.required_reason
@options.as_json
def resume(ids: tuple[str, ...], reason: str, as_json: bool) -> None:
    """Resume paused runs."""
    connection.each(ids, partial(connection.server().resume, reason=reason), summaries.of_run, as_json)


@runs.command()
@options.ids
@click.option("--reason")
@options.as_json
def reveal(ids: tuple[str, ...], reason: str | None, as_json: bool) -> None:
    """Unmask runs' sensitive values for yourself, for half an hour. That is recorded."""
    change = partial(connection.server().reveal, reason=reason)
    connection.each(ids, change, lambda run: f"Run {run.id} is revealed to you.", as_json)


@runs.command()
@options.ids
@options.required_reason
@options.as_json
def abort(ids: tuple[str, ...], reason: str, as_json: bool) -> None:
    """End runs, with their children. Their side effects are not undone: use `rollback` for that."""
    connection.each(ids, partial(connection.server().abort, reason=reason), summaries.of_run, as_json)


def _value_of(entry: Json) -> str:
    return as_text(entry["value"]) if entry else "(not there)"
