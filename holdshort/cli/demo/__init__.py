"""The `demo` command, which serves the examples on a temporary database."""

import logging
import os
import secrets
import signal
import sys
import tempfile
from pathlib import Path

import click

from holdshort.cli import connection

USER = "demo"
DEFAULT_PORT = 8000
EXAMPLES = (
    *("report", "refund", "deploy", "restock", "support"),
    *("newsletter", "discounts", "assistant", "research", "invoice"),
)
APPS = [f"holdshort.examples.{name}" for name in EXAMPLES]


@click.command()
@click.option("--port", type=click.IntRange(0, 65535), help=f"[default: {DEFAULT_PORT}, or a free one if it is taken]")
def demo(port: int | None) -> None:
    """Try Holdshort: serve the examples, with real runs to decide.

    It ignores your HOLDSHORT_* settings, and deletes its database and files when you stop it.
    """
    from holdshort.runtime import shutdown

    connection.require_stand_alone("Run `holdshort demo`, without manage.py.")
    # Delete the folder also on a SIGTERM before the server handles signals, and when the terminal closes.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    signal.signal(signal.SIGHUP, lambda *_: signal.raise_signal(signal.SIGTERM))
    with tempfile.TemporaryDirectory(prefix="holdshort-demo-", ignore_cleanup_errors=True) as scratch:
        for name in [name for name in os.environ if name.startswith("HOLDSHORT_")]:
            del os.environ[name]
        os.environ["HOLDSHORT_HOME"] = scratch
        _serve(Path(scratch), port)
    shutdown.leave()


def _serve(scratch: Path, port: int | None) -> None:
    from holdshort.runtime import logs, setup
    from holdshort.runtime.config import Config, SetupError

    config = Config(home=scratch)
    setup.prepare(config, serving="127.0.0.1")
    logs.to_terminal(logging.WARNING)

    from django.urls import reverse

    from holdshort.approvals.access import accounts
    from holdshort.approvals.access.models import Role
    from holdshort.cli.demo.script import Script
    from holdshort.console.apps import console_app
    from holdshort.runs.enums import SYSTEM
    from holdshort.runtime import server

    try:
        listener = server.listen("127.0.0.1", DEFAULT_PORT if port is None else port)
    except SetupError:
        if port is not None:
            raise
        listener = server.listen("127.0.0.1", 0)
    password = secrets.token_urlsafe(9)
    accounts.add_user(USER, role=Role.ADMIN, groups=["finance"], password=password, actor=SYSTEM)
    script = Script()

    def ready() -> None:
        script.start()
        address, login = server.address(listener), reverse("holdshort:login")
        click.echo(
            f"Open this link to sign in. It works once.\n\n  {address}{console_app().welcome.link(USER)}\n\n"
            f"To sign in again at {address}{login} the name is {USER} and the password is {password}\n"
            f"The examples write to {scratch / 'examples'}\n"
            "Ctrl-C stops the demo and deletes all of it."
        )
        setup.freeze_gc()

    try:
        server.serve(config, listener, APPS, ready=ready)
    finally:
        script.stop()
