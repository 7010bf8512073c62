"""Connects a command to the API: to a server with HOLDSHORT_TOKEN, or else to the database, read-only."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import click

from holdshort.cli import terminal
from holdshort.runs.conf import environ, in_project
from holdshort.runs.enums import SYSTEM
from holdshort.runs.errors import Conflict, Forbidden, NotFound

if TYPE_CHECKING:
    from holdshort.client import Client, Record
    from holdshort.runtime.config import Config


def has_token() -> bool:
    return bool(environ.get("HOLDSHORT_TOKEN", "").strip())


def server() -> "Client":
    """Returns a client of the server. Changes need one, since they are recorded under the token's user."""
    from holdshort.client import Client

    return Client()


def reader() -> "Client":
    if has_token():
        return server()
    open_existing_database("Set HOLDSHORT_TOKEN and HOLDSHORT_URL to ask a server, or HOLDSHORT_HOME to its folder.")
    return in_process()


def existing(remedy: str) -> "Config":
    """Returns the configuration. Raises if the embedded database is missing, rather than create an empty one."""
    from holdshort.runtime.config import Config, SetupError

    config = Config.from_environment()
    if config.embedded and not config.in_project and not config.sqlite_file.exists():
        raise SetupError(f"There is no database in {config.home}. {remedy}")
    return config


def require_stand_alone(remedy: str) -> None:
    if in_project():
        raise click.ClickException(f"That is for a stand-alone installation, not for a Django project. {remedy}")


def open_existing_database(remedy: str) -> None:
    config = existing(remedy)
    from holdshort.runtime import setup

    setup.prepare(config)


def in_process() -> "Client":
    """Returns a client that calls the API in this process, as a viewer of all teams.

    Anyone who can open the database can read that much anyway.
    """
    import httpx
    from django.core.handlers.wsgi import WSGIRequest
    from django.urls import resolve

    from holdshort.approvals.access.models import Role, User
    from holdshort.client import Client

    viewer = User(name=SYSTEM, role=Role.VIEWER)
    viewer.reads_database = True

    def application(environ: dict[str, Any], start_response: Any) -> Any:
        """Calls the view itself. Middleware is for requests from outside, and a project's might redirect this one."""
        environ["PATH_INFO"] = environ["PATH_INFO"].encode().decode("latin-1")  # WSGI requires this, and httpx omits it
        request = WSGIRequest(environ | {"holdshort.user": viewer})
        match = resolve(request.path_info, "holdshort.console.urls")
        response = getattr(match.func, "unadapted", match.func)(request, **match.kwargs)
        start_response(f"{response.status_code} {response.reason_phrase}", list(response.items()))
        return response

    return Client("http://localhost", "unused", transport=httpx.WSGITransport(application))


def each(
    ids: Iterable[str], change: "Callable[[str], Record]", sentence: "Callable[[Record], str]", as_json: bool
) -> None:
    """Applies a change to each id. One that is refused does not stop the others, but makes the exit status 1."""
    changed, refused = [], False
    try:
        for id in dict.fromkeys(ids):
            try:
                changed.append(change(id))
            except (Conflict, Forbidden, NotFound) as refusal:
                refused = True
                terminal.say(f"Error: {id}: {refusal}", err=True)
            else:
                if not as_json:
                    terminal.say(sentence(changed[-1]))
    finally:
        if as_json:
            terminal.print_json(changed)
    if refused:
        raise click.exceptions.Exit(1)
