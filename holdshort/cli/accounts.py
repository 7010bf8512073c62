"""The `user` and `token` commands. They use the database directly, so they need no server and no token."""

import sys
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any

import click

from holdshort.cli import options, terminal
from holdshort.runs.enums import SYSTEM

_ROLES = options.choice(["viewer", "operator", "admin", "agent"])
_password_option = click.option("--password-stdin", is_flag=True, help="Read the password from standard input.")


def open_database() -> None:
    from holdshort.runtime import setup
    from holdshort.runtime.config import Config

    setup.prepare(Config.from_environment())


@click.group()
def user() -> None:
    """Manage who can sign in."""


@user.command("add")
@click.argument("name")
@click.option("--role", type=_ROLES, required=True)
@click.option("--group", "groups", multiple=True, help="A group that policies can name.")
@_password_option
def add_user(name: str, role: str, groups: tuple[str, ...], password_stdin: bool) -> None:
    """Add a user. An agent needs no password."""
    open_database()
    from holdshort.approvals.access import administration
    from holdshort.approvals.access.models import Role
    from holdshort.runs.conf import in_project

    password = _password(password_stdin, ask=role != "agent" and not in_project() and sys.stdin.isatty())
    added = administration.add_as(name, role=Role(role), groups=groups, password=password, actor=SYSTEM)
    only_tokens = "" if password or added.subject else " With no password, they can only use tokens."
    click.echo(f"Added {added.name}, with the role {role}.{only_tokens}")


@user.command("change")
@click.argument("name")
@click.option("--role", type=_ROLES)
@click.option("--group", "groups", multiple=True, help="These replace the user's groups.")
@click.option("--no-groups", is_flag=True, help="Take the user out of all groups.")
@click.option("--enable/--disable", "active", default=None, help="A disabled user's sign-ins and tokens stop working.")
@click.option("--restore-tokens", is_flag=True, help="With --enable: keep their old tokens, rather than revoke them.")
@click.option("--slack-id", metavar="WORKSPACE/MEMBER", help="Let this member of Slack decide as the user. '' unlinks.")
@options.version
@click.option("--password", "ask", is_flag=True, help="Ask for a new password.")
@_password_option
def change_user(
    name: str,
    role: str | None,
    groups: tuple[str, ...],
    no_groups: bool,
    active: bool | None,
    restore_tokens: bool,
    slack_id: str | None,
    version: int | None,
    ask: bool,
    password_stdin: bool,
) -> None:
    """Change a user's role, groups, password or link to Slack, or disable them."""
    open_database()
    from holdshort.approvals.access import accounts, administration
    from holdshort.approvals.access.models import Role

    password = _password(password_stdin, ask=ask)
    tokens = accounts.find(name).tokens.filter(revoked_at=None)
    had = tokens.count()
    changed = administration.change_as(
        name,
        role=Role(role) if role else None,
        groups=groups if groups or no_groups else None,
        active=active,
        password=password,
        slack_id=slack_id,
        restore_tokens=restore_tokens,
        version=version,
        actor=SYSTEM,
    )
    state = "" if changed.is_active else ", and is disabled"
    click.echo(f"{changed.name} has the role {changed.role}, is in {', '.join(changed.groups) or 'no group'}{state}.")
    if slack_id is not None:
        click.echo(f"In Slack they are {changed.slack_id}." if changed.slack_id else "They are not linked to Slack.")
    if revoked := had - tokens.count():
        click.echo(f"Revoked their tokens from before they were disabled: {revoked}. `token add` makes a new one.")


@click.group()
def token() -> None:
    """Manage API tokens."""


@token.command("add")
@click.argument("name")
@click.option("--label", default="", help="What it is for.")
@click.option("--expires", metavar="AFTER", help="Such as '90 days'. [default: never]")
def add_token(name: str, label: str, expires: str | None) -> None:
    """Print a new API token for the user NAME. It is shown only once."""
    open_database()
    from holdshort.approvals.access import tokens
    from holdshort.runs.values.durations import parse_duration

    lasts = None if expires is None else parse_duration(expires, field="--expires")
    click.echo(tokens.add(name, label=label, lasts=lasts, actor=SYSTEM))


@token.command("list")
@options.as_json
def list_tokens(as_json: bool) -> None:
    """List the tokens that are not revoked. Only those with the status `live` work."""
    open_database()
    from holdshort.approvals.access.models import Token

    fields = ("label", "created_at", "used_at", "expires_at", "status")
    found = Token.objects.filter(revoked_at=None).select_related("user").order_by("id")
    rows = ({"id": each.pk, "user": each.user.name} | {name: getattr(each, name) for name in fields} for each in found)
    _show(rows, as_json, "No tokens.")


@token.command("revoke")
@click.argument("id", type=click.IntRange(1, 2**62))
def revoke_token(id: int) -> None:
    """Revoke the token with this number."""
    open_database()
    from holdshort.approvals.access import tokens

    click.echo(f"Revoked {tokens.revoke(id, actor=SYSTEM).user.name}'s token {id}.")


@user.command("list")
@options.as_json
def list_users(as_json: bool) -> None:
    """List the users."""
    open_database()
    from holdshort.approvals.access.models import User

    fields = ("name", "role", "groups", "is_active", "last_login", "version", "slack_id")
    rows = User.objects.order_by("name").values(*fields)
    _show(rows, as_json, "No users.")


def _show(rows: Iterable[Mapping[str, Any]], as_json: bool, empty: str) -> None:
    from holdshort.client import Record

    def plain(value: Any) -> Any:
        return value.isoformat(timespec="seconds") if isinstance(value, datetime) else value

    records = [Record({name: plain(value) for name, value in row.items()}) for row in rows]
    columns: terminal.Columns = {name.replace("_", " ").capitalize(): name for name in next(iter(records), ())}
    terminal.listing(lambda limit: records, columns, as_json=as_json, empty=empty)


def _password(from_stdin: bool, *, ask: bool) -> str | None:
    if from_stdin:
        return sys.stdin.readline(4096).removeprefix("\ufeff").rstrip("\r\n")
    return str(click.prompt("Password", hide_input=True, confirmation_prompt=True)) if ask else None
