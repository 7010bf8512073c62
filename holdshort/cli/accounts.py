"""`user` and `token`. They work on the database itself, so they need no server and no token."""

import sys

import click

from holdshort.runs.vocabulary import SYSTEM

_ROLES = click.Choice(["viewer", "operator", "admin", "agent"], case_sensitive=False)
_password_option = click.option("--password-stdin", is_flag=True, help="Read the password from standard input.")


def open_database() -> None:
    from holdshort.hosting import setup
    from holdshort.hosting.config import Config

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
    from holdshort.approvals.access import accounts
    from holdshort.approvals.access.models import Role

    password = _password(password_stdin, ask=role != "agent" and sys.stdin.isatty())
    added = accounts.add_user(name, role=Role(role), groups=groups, password=password, actor=SYSTEM)
    only_tokens = "" if password else " With no password, they can only use tokens."
    click.echo(f"Added {added.name}, with the role {role}.{only_tokens}")


@user.command("change")
@click.argument("name")
@click.option("--role", type=_ROLES)
@click.option("--group", "groups", multiple=True, help="These replace the user's groups.")
@click.option("--no-groups", is_flag=True, help="Take the user out of all groups.")
@click.option("--enable/--disable", "active", default=None, help="A disabled user's sign-ins and tokens stop working.")
@click.option("--password", "ask", is_flag=True, help="Ask for a new password.")
@_password_option
def change_user(
    name: str,
    role: str | None,
    groups: tuple[str, ...],
    no_groups: bool,
    active: bool | None,
    ask: bool,
    password_stdin: bool,
) -> None:
    """Change a user's role, groups or password, or disable them."""
    open_database()
    from holdshort.approvals.access import accounts
    from holdshort.approvals.access.models import Role

    changed = accounts.change_user(
        name,
        role=Role(role) if role else None,
        groups=groups if groups or no_groups else None,
        active=active,
        password=_password(password_stdin, ask=ask),
        actor=SYSTEM,
    )
    state = "" if changed.is_active else ", and is disabled"
    click.echo(f"{changed.name} has the role {changed.role}, is in {', '.join(changed.groups) or 'no group'}{state}.")


@click.group()
def token() -> None:
    """Manage API tokens."""


@token.command("add")
@click.argument("name")
def add_token(name: str) -> None:
    """Print a new API token for the user NAME. It is shown only this once."""
    open_database()
    from holdshort.approvals.access import accounts

    click.echo(accounts.add_token(name, actor=SYSTEM))


def _password(from_stdin: bool, *, ask: bool) -> str | None:
    if from_stdin:
        return sys.stdin.readline(4096).removeprefix("\ufeff").rstrip("\r\n")
    return str(click.prompt("Password", hide_input=True, confirmation_prompt=True)) if ask else None
