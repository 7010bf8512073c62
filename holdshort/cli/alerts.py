"""The `alerts` and `alert-rules` commands."""

from functools import partial
from typing import Any

import click

from holdshort.cli import connection, options, terminal
from holdshort.cli.terminal import when

_CONDITIONS = ("paused", "gate_open", "running", "queued", "failed", "no_worker")
_NONE = "none"


@click.group()
def alerts() -> None:
    """List and acknowledge alerts about runs and gates that have waited too long."""


@alerts.command("list")
@click.option(
    "--status", type=options.choice(["firing", "acknowledged", "resolved", "all"]), default="firing", show_default=True
)
@click.option("--rule", metavar="NAME", help="Only this rule's.")
@click.option("--run", metavar="ID", help="Only this run's.")
@options.limit(50)
@options.as_json
def list_alerts(status: str, limit: int, as_json: bool, **filters: Any) -> None:
    """List alerts, newest first."""
    columns: terminal.Columns = {
        "Alert": "id",
        "Status": "status",
        "Rule": "rule",
        "Fired": lambda alert: when(alert.fired_at),
        "About": "sentence",
    }
    fetch = partial(connection.reader().alerts, status=None if status == "all" else status, **filters)
    terminal.listing(fetch, columns, as_json=as_json, limit=limit, empty="No alerts found.")


@alerts.command()
@click.argument("id")
@options.as_json
def show(id: str, as_json: bool) -> None:
    """Show an alert."""
    alert = connection.reader().alert(id)
    terminal.show(alert, ((name.replace("_", " ").capitalize(), value) for name, value in alert.items()), as_json)


@alerts.command()
@click.argument("ids", metavar="[ID]...", nargs=-1)
@click.option("--rule", metavar="NAME", help="All of this rule's firing alerts.")
@click.option("--note", help="What you are doing about it.")
@click.option("--until", metavar="WHEN", help=f"Fire again then, {options.WHEN}.")
@options.as_json
def acknowledge(ids: tuple[str, ...], rule: str | None, as_json: bool, **details: Any) -> None:
    """Acknowledge alerts, or with --until snooze them."""
    if bool(ids) == bool(rule):
        raise click.UsageError("Give the alerts' ids, or --rule.")
    client = connection.server()
    if rule:
        count = client.acknowledge_rule(rule, **details)
        terminal.done({"count": count}, f"Acknowledged: {count}.", as_json)
    else:
        connection.each(ids, partial(client.acknowledge, **details), lambda a: f"Alert {a.id} is {a.status}.", as_json)


@click.group("alert-rules")
def alert_rules() -> None:
    """Manage the rules for when an alert fires, and who is notified."""


_rule_options = options.combine(
    click.option("--condition", type=options.choice(_CONDITIONS)),
    click.option("--after", metavar="DURATION", help="How long the condition must last, such as 90m."),
    click.option("--workflow", help="Only runs of this workflow."),
    click.option("--notify", multiple=True, metavar="CHANNEL", help="A channel to notify."),
    click.option("--repeat", metavar="DURATION", help="Notify again this often."),
    click.option("--escalate-after", metavar="DURATION", help="Escalate if nobody has acknowledged it by then."),
    click.option("--escalate-to", multiple=True, metavar="CHANNEL", help="A channel to notify of an escalation."),
    options.as_json,
)


def _parts(escalate_after: str | None, escalate_to: tuple[str, ...], **parts: Any) -> dict[str, Any]:
    if escalate_after == _NONE:
        parts["escalate"] = _NONE
    elif bool(escalate_after) != bool(escalate_to):
        raise click.UsageError("--escalate-after and --escalate-to go together.")
    elif escalate_after:
        parts["escalate"] = {"after": escalate_after, "notify": escalate_to}
    return {name: None if value in (_NONE, (_NONE,)) else value for name, value in parts.items() if value}


@alert_rules.command("list")
@options.as_json
def list_rules(as_json: bool) -> None:
    """List the alert rules."""
    terminal.sentences(connection.reader().alert_rules(), as_json=as_json, empty="There are no alert rules.")


@alert_rules.command()
@click.argument("name")
@_rule_options
def add(name: str, as_json: bool, **parts: Any) -> None:
    """Add a rule. It needs --condition and --after."""
    rule = connection.server().add_alert_rule(name=name, **_parts(**parts))
    terminal.done(rule, f"Added “{rule.name}”: {rule.sentence}", as_json)


@alert_rules.command()
@click.argument("name")
@_rule_options
@options.version
def change(name: str, as_json: bool, version: int | None, **parts: Any) -> None:
    """Change a rule. Options that you leave out keep their values, and `none` clears an option."""
    rule = connection.server().change_alert_rule(name, **_parts(**parts), version=version)
    terminal.done(rule, f"“{rule.name}”: {rule.sentence}", as_json)


@alert_rules.command()
@_rule_options
def preview(as_json: bool, **parts: Any) -> None:
    """Show the alerts that a rule would raise now. Nothing is saved."""
    found = connection.reader().preview_alert_rule(name="Preview", **_parts(**parts))
    terminal.done(found, f"{found.sentence} Would fire now: {found['count']}. Not yet due: {found.later}.", as_json)
    if found.oldest and not as_json:
        terminal.table(found.oldest, {"Run": "run", "Workflow": "workflow", "Since": lambda one: when(one["since"])})
    terminal.warn(found.warnings)


@alert_rules.command()
@click.argument("name")
@options.version
def delete(name: str, version: int | None) -> None:
    """Delete a rule."""
    connection.server().delete_alert_rule(name, version=version)
    terminal.say(f"Deleted “{name}”.")
