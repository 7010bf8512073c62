"""The `channels` commands."""

import sys
from functools import partial
from typing import Any

import click

from holdshort.cli import connection, options, terminal
from holdshort.cli.terminal import when

target_option = click.option(
    "--target",
    required=True,
    help="Addresses, a URL, or Slack's id and tokens. Give - to read it from standard input, not the command line.",
)


@click.group()
def channels() -> None:
    """Manage the channels that notifications are sent to."""


@channels.command("list")
@options.as_json
def list_channels(as_json: bool) -> None:
    """List the channels. Their secrets are never shown."""
    columns = {
        "Channel": "name",
        "Kind": "kind",
        "Team": "team",
        "Destination": "destination",
        "Version": "version",
        "Last error": "error",
    }
    terminal.listing(connection.reader().channels, columns, as_json=as_json, empty="There are no channels.")


@channels.command()
@click.argument("name")
@click.option("--kind", type=options.choice(["email", "webhook", "apprise", "slack"]), required=True)
@target_option
@click.option("--team", help="Only a team's own channels hear of its runs.")
@options.as_json
def add(name: str, kind: str, target: str, team: str | None, as_json: bool) -> None:
    """Add a channel. A webhook's signing secret is printed only once."""
    _saved(connection.server().add_channel(name, kind, _read(target), team=team), as_json)


@channels.command()
@click.argument("name")
@target_option
@options.version
@options.as_json
def change(name: str, target: str, version: int | None, as_json: bool) -> None:
    """Give a channel another target. A webhook gets a new signing secret."""
    _saved(connection.server().change_channel(name, _read(target), version=version), as_json)


@channels.command()
@click.argument("name")
@options.as_json
def test(name: str, as_json: bool) -> None:
    """Send a test message. The exit status is 1 if it is not delivered."""
    delivery = connection.server().test_channel(name)
    terminal.done(delivery, f"The test message's status is {delivery.status}. {delivery.error or ''}".strip(), as_json)
    raise click.exceptions.Exit(int(delivery.status != "sent"))


@channels.command()
@click.argument("name")
@options.version
def delete(name: str, version: int | None) -> None:
    """Delete a channel that no rule or policy names."""
    connection.server().delete_channel(name, version=version)
    terminal.say(f"Deleted “{name}”.")


@channels.command()
@click.option("--channel", metavar="NAME", help="Only this channel's.")
@click.option("--status", type=options.choice(["pending", "sent", "failed", "withdrawn"]))
@options.limit(50)
@options.as_json
def log(limit: int, as_json: bool, **filters: Any) -> None:
    """List deliveries, newest first."""
    columns: terminal.Columns = {
        "At": lambda delivery: when(delivery.created_at),
        "Channel": "channel",
        "Status": "status",
        "Attempts": "attempts",
        "Subject": "subject",
        "Error": "error",
    }
    fetch = partial(connection.reader().deliveries, **filters)
    terminal.listing(fetch, columns, as_json=as_json, limit=limit, empty="No deliveries found.")


def _read(target: str) -> str:
    return sys.stdin.readline(65536).removeprefix("\ufeff").strip() if target == "-" else target


def _saved(channel: Any, as_json: bool) -> None:
    secret = f" Its signing secret, shown only now, is {channel.secret}" if channel.secret else ""
    terminal.done(channel, f"“{channel.name}” goes to {channel.destination}.{secret}", as_json)
