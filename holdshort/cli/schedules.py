"""The `schedules` commands."""

from typing import Any

import click

from holdshort.cli import connection, options, terminal
from holdshort.cli.terminal import when
from holdshort.runs.values import Json

_name = click.argument("name")
_schedule_options = options.combine(
    click.option("--input", metavar=options.JSON, help="The workflow's arguments, by name."),
    click.option("--cron", metavar="LINE", help="Five fields, such as '0 9 * * MON-FRI'."),
    click.option("--every", metavar="DURATION", help="A fixed interval in place of --cron, such as 15m."),
    click.option("--timezone", metavar="ZONE", help="The zone of --cron, such as Europe/Berlin. [default: UTC]"),
    click.option(
        "--overlap",
        type=options.choice(["skip", "queue", "allow"]),
        help="What to do while an earlier run is unfinished. [default: skip]",
    ),
    click.option("--catch-up", metavar="DURATION", help="After an outage, start each missed time up to this old."),
    options.as_json,
)


@click.group()
def schedules() -> None:
    """Start a workflow's runs at set times."""


@schedules.command("list")
@options.as_json
def list_schedules(as_json: bool) -> None:
    """List the schedules."""
    found = connection.reader().schedules()
    if as_json:
        terminal.print_json(found)
    elif found:
        terminal.details((schedule.name, _described(schedule)) for schedule in found)
    else:
        terminal.say("There are no schedules.")


@schedules.command()
@_name
@options.as_json
def show(name: str, as_json: bool) -> None:
    """Show a schedule, with its next times and its last runs."""
    found = connection.reader().schedule(name)
    runs = (f"{run['id']}  {run['status']}" for run in found.last_runs)
    fields = [
        ("Schedule", f"{found.name} (version {found.version})"),
        ("Does", found.sentence),
        ("Input", found.input or None),
        ("Team", found.team),
        ("Next", "\n".join(map(when, found.next_times)) or "It is paused."),
        ("Last runs", "\n".join(runs) or None),
        ("Last missed", found.last_missed and f"{when(found.last_missed['at'])}: {found.last_missed['why']}"),
    ]
    terminal.show(found, fields, as_json)


@schedules.command()
@_name
@click.option("--workflow", required=True, help="The workflow to start.")
@_schedule_options
def add(name: str, as_json: bool, **parts: Any) -> None:
    """Add a schedule. It needs --cron or --every."""
    _done(connection.server().add_schedule(name, **_parts(**parts)), as_json)


@schedules.command()
@_name
@click.option("--workflow", help="The workflow to start.")
@_schedule_options
@options.version
def change(name: str, as_json: bool, **parts: Any) -> None:
    """Change a schedule. Options that you leave out keep their values, and `--catch-up none` clears that one."""
    _done(connection.server().change_schedule(name, **_parts(**parts)), as_json)


@schedules.command()
@_name
@options.reason
@options.as_json
def pause(name: str, reason: str | None, as_json: bool) -> None:
    """Stop a schedule from starting runs."""
    _done(connection.server().pause_schedule(name, reason), as_json)


@schedules.command()
@_name
@options.reason
@options.as_json
def resume(name: str, reason: str | None, as_json: bool) -> None:
    """Let a paused schedule go on from its next time."""
    _done(connection.server().resume_schedule(name, reason), as_json)


@schedules.command()
@_name
@options.reason
@options.as_json
def run(name: str, reason: str | None, as_json: bool) -> None:
    """Start one more run of a schedule now."""
    started = connection.server().run_schedule(name, reason)
    terminal.done(started, f"Started run {started.id} of {started.workflow}.", as_json)


@schedules.command()
@_name
@options.version
def delete(name: str, version: int | None) -> None:
    """Delete a schedule. Runs that it has queued are aborted, and those that have begun go on."""
    connection.server().delete_schedule(name, version=version)
    terminal.say(f"Deleted “{name}”.")


def _parts(input: str | None, **parts: Any) -> dict[str, Any]:
    parts["input"] = options.json_object(input, "--input")
    given = {name: value for name, value in parts.items() if value is not None}
    return given | ({"catch_up": None} if given.get("catch_up") == "none" else {})


def _described(schedule: Json) -> str:
    coming = f"Next: {when(schedule.next_times[0])}." if schedule.next_times else "It is paused."
    return f"{schedule.sentence} {coming}"


def _done(schedule: Json, as_json: bool) -> None:
    terminal.done(schedule, f"“{schedule.name}”: {_described(schedule)}", as_json)
