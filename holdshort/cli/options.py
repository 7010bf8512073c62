"""Options that several commands share."""

import os
import sys
from collections.abc import Callable
from functools import reduce
from pathlib import Path
from typing import Any

import click

from holdshort.runs.conf import in_project, tuning
from holdshort.runs.errors import Invalid
from holdshort.runs.values import Json, read_json

Decorator = Callable[[Callable[..., None]], Callable[..., None]]

JSON = "JSON|@FILE|-"
WHEN = "such as 'in 2h' or '2030-01-31 09:00', in UTC unless it names a zone"

ids = click.argument("ids", metavar="ID...", nargs=-1, required=True)
apps = click.option("--app", "apps", multiple=True, metavar="APP", help="A module or .py file with workflows.")
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")
search = click.option("--search", "-q", "q", metavar="WORDS", help="Only those with all of these words.")
team = click.option("--team", help="Only those of this team.")
timeout = click.option("--timeout", metavar="DURATION", help="Give up after this long, such as 90s.")
reason = click.option("--reason", "-r", help="Your reason, for the audit trail.")
required_reason = click.option("--reason", "-r", required=True, help="Your reason, for the audit trail.")
version = click.option(
    "--version", type=click.IntRange(0), metavar="N", help="The version that you saw. Refuse if it has changed since."
)


def apps_or_projects(apps: tuple[str, ...], needed: str) -> tuple[str, ...]:
    """Returns the values of `--app`, or with none, the workflow modules of the Django project that this runs in.

    If there are none, the error says "Say `needed`". With an empty `needed`, there is no error.
    """
    if not apps and in_project():
        from holdshort.runtime import loader

        apps = loader.discover()
    if not apps and needed:
        raise click.UsageError(f"Say {needed}: --app FILE.py, or --app MODULE.")
    return apps


def combine(*options: Decorator) -> Decorator:
    """Returns a decorator that adds all of these options, in this order."""
    return lambda command: reduce(lambda decorated, option: option(decorated), reversed(options), command)


def limit(default: int) -> Decorator:
    return click.option("--limit", type=click.IntRange(0), default=default, show_default=True, help="0 shows all.")


def choice(values: Any) -> click.Choice[str]:
    return click.Choice([str(value) for value in values], case_sensitive=False)


def json_value(text: str, field: str) -> Json:
    """Parses an option's JSON: the text itself, the file named after an @, or standard input for a dash."""
    if text == "-" or text.startswith("@"):
        return json_file(text.removeprefix("@"), field)
    try:
        return read_json(text, field=field)
    except Invalid as error:
        hint = ""
        if os.path.isfile(text):
            hint = f" To read that file, write @{text}."
        elif not text.lstrip().startswith(("{", "[", '"')):
            hint = """ Text needs its own quotes: '"like this"'."""
        raise Invalid(error.message + hint, field=field) from None


def json_object(text: str | None, field: str) -> dict[str, Json] | None:
    if text is None:
        return None
    if not isinstance(value := json_value(text, field), dict):
        raise Invalid("""must be a JSON object, such as '{"name": "value"}'.""", field=field)
    return value


def json_file(name: str, field: str = "") -> Json:
    size = tuning().max_request_bytes + 1  # one byte over the limit, so that a larger file is refused
    field = f"{field} {'(standard input)' if name == '-' else name}".strip()
    try:
        if name == "-":
            return read_json(sys.stdin.buffer.read(size), field=field)
        with Path(os.path.expanduser(name)).open("rb") as file:
            return read_json(file.read(size), field=field)
    except OSError as error:
        raise Invalid(f"cannot be read: {error.strerror}.", field=field) from None
