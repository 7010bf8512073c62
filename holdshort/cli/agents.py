"""The commands that gate other programs' tools: `mcp` and `hook`."""

import json
import signal
import sys
from contextlib import suppress
from typing import NoReturn
from urllib.parse import urlsplit

import click

from holdshort.runs.errors import Invalid
from holdshort.runs.values import read_json
from holdshort.runs.values.durations import format_duration, parse_duration

_BLOCK = 2  # the only exit status at which Claude Code does not run the tool
_REQUEST_SECONDS, _WITHDRAWAL_SECONDS = 10, 2
_STOPPING = (signal.SIGALRM, signal.SIGHUP, signal.SIGINT, signal.SIGTERM)


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("command", nargs=-1, type=click.UNPROCESSED)
@click.option("--upstream", metavar="URL", help="A Streamable HTTP server, in place of a command.")
@click.option("--port", type=click.IntRange(1, 65535), help="With --upstream: serve at /mcp on this port of 127.0.0.1.")
@click.option("--header", "headers", multiple=True, metavar="'NAME: VALUE'", help="With --upstream: send this to it.")
@click.option("--team", help="The team whose gates these are. [default: HOLDSHORT_TEAM]")
def mcp(
    command: tuple[str, ...], upstream: str | None, port: int | None, headers: tuple[str, ...], team: str | None
) -> None:
    """Put the MCP server that COMMAND starts behind the console, so that each tool call is a gate.

    The gateway is itself an MCP server, on standard input and output unless --port is given.
    """
    if bool(command) == bool(upstream):
        raise click.UsageError("Give either the server's command, after --, or --upstream URL.")
    if command and (port or headers):
        raise click.UsageError("--port and --header need --upstream.")
    if upstream and not _is_http_url(upstream):
        raise click.BadParameter("must be a URL such as http://127.0.0.1:9000/mcp.", param_hint="--upstream")
    if not all(":" in header for header in headers):
        raise click.BadParameter("must be a name, a colon and a value.", param_hint="--header")
    import asyncio
    from importlib.util import find_spec

    from holdshort.client import Client
    from holdshort.runs.sdk.options import group

    if not find_spec("mcp"):
        raise click.ClickException("The gateway needs the MCP SDK. Install Holdshort with its extra: holdshort[mcp].")
    sent = {name.strip().lower(): value.strip() for name, _, value in (header.partition(":") for header in headers)}
    client = Client(timeout=_REQUEST_SECONDS, team=None if team is None else group(team, "--team"))
    if upstream and port:
        from holdshort.integrations.mcp import http

        return asyncio.run(http.serve(client, upstream, port, sent))
    from holdshort.integrations.mcp import stdio, upstreams

    server = upstreams.Remote(upstream, sent) if upstream else upstreams.Child(command)
    raise click.exceptions.Exit(asyncio.run(stdio.serve(client, server)))


def _is_http_url(text: str) -> bool:
    try:
        parts = urlsplit(text)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False


@click.group()
def hook() -> None:
    """Answer a coding agent's hooks."""


@hook.command("claude-code")
@click.option("--timeout", default="9m", show_default=True, help="Deny after this long. Keep it under the hook's own.")
@click.option("--results", is_flag=True, help="Keep each run open for its result, which a hook after the tool gives.")
def claude_code(timeout: str, results: bool) -> None:
    """Answer a PreToolUse hook, given on standard input, with a gate's outcome. Any failure denies the call."""
    try:
        allowed = parse_duration(timeout, field="--timeout")
        late = f"Nobody decided within {format_duration(allowed)}."

        def stop(number: int, _: object) -> NoReturn:
            signal.setitimer(signal.ITIMER_REAL, _WITHDRAWAL_SECONDS)  # or a frozen server would hold up the denial
            raise _Stopped(late if number == signal.SIGALRM else "The agent stopped waiting.")

        for number in _STOPPING:
            signal.signal(number, stop)
        signal.setitimer(signal.ITIMER_REAL, max(allowed.total_seconds(), 0.001))
        try:
            status = _answer(results)
        finally:  # a later signal would end the process with a status that lets the tool run
            signal.pthread_sigmask(signal.SIG_BLOCK, _STOPPING)
    except BaseException as error:
        status = _BLOCK
        with suppress(OSError):
            click.echo(f"Holdshort did not approve this call. {str(error) or type(error).__name__}", err=True)
    raise click.exceptions.Exit(status)


class _Stopped(BaseException):
    """The hook's deadline has passed, or a signal has ended it."""


def _answer(results: bool) -> int:
    from holdshort.client import Client, claude_code

    event = read_json(sys.stdin.buffer.read(), field="The hook's input")
    if not isinstance(event, dict):
        raise Invalid("must be a JSON object.", field="The hook's input")
    if event.get("hook_event_name") not in claude_code.AFTER_A_TOOL:
        click.echo(json.dumps(claude_code.decide(Client(timeout=_REQUEST_SECONDS), event, results=results)))
        return 0
    try:
        claude_code.record(Client(timeout=_REQUEST_SECONDS, patience=_REQUEST_SECONDS), event)
    except (Exception, _Stopped) as error:  # the tool has run, so the model must not be told that it was denied
        click.echo(f"The tool's result was not recorded in Holdshort. {error}", err=True)
        return 1
    return 0
