"""The `run` command, which starts or resumes one run and shows its progress."""

import shlex
import sys
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, NoReturn

import click

from holdshort.cli import connection, options, summaries, terminal
from holdshort.runs.conf import in_project
from holdshort.runs.enums import ENDED, Status
from holdshort.runs.errors import Conflict, NotFound
from holdshort.runs.values import Json

if TYPE_CHECKING:
    from holdshort.cli.local import Local
    from holdshort.client import Client, Record

INTERRUPTED = 130
RESUMING = "Resumed with `holdshort run`."


@dataclass
class Arguments:
    workflow: str
    apps: Sequence[str]
    input: Json
    memory: Json
    id: str | None
    start_at: str | None
    wait: bool
    as_json: bool

    def resume_command(self, id: str) -> str:
        program = ["python", "manage.py"] if in_project() else []
        apps = [part for app in self.apps for part in ("--app", app)]
        return shlex.join(
            [*program, "holdshort", "run", self.workflow, *apps, "--id", id, *(["--wait"] if self.wait else [])]
        )


@click.command()
@click.argument("workflow")
@options.apps
@click.option("--input", "typed_input", metavar=options.JSON, help="The workflow's arguments, by name.")
@click.option("--memory", "typed_memory", metavar=options.JSON, help="Facts that the run starts with, by key.")
@click.option("--id", help="The run's id. The same id never starts a second run.")
@click.option("--start-at", metavar="WHEN", help=f"The run waits until then, {options.WHEN}.")
@click.option("--wait", is_flag=True, help="Stay until the run has ended, through gates and other waits.")
@options.as_json
def run(
    workflow: str,
    apps: tuple[str, ...],
    typed_input: str | None,
    typed_memory: str | None,
    id: str | None,
    start_at: str | None,
    wait: bool,
    as_json: bool,
) -> None:
    """Start a run of WORKFLOW, or resume the failed or interrupted run with this --id.

    With --app it runs right here, with no server, until it ends or must wait; Ctrl-C hands it back. Otherwise a
    server or worker runs it: it is started through the API if HOLDSHORT_TOKEN is set, and else in the database.

    Progress goes to standard error. Standard output gets the output of a run that was followed to its end, and
    otherwise its id.

    \b
    Exit status:
      0    completed; or, without --wait, started or waiting
      1    failed, aborted or refused
      2    wrong usage
      130  interrupted
    """
    input, memory = options.json_object(typed_input, "--input"), options.json_object(typed_memory, "--memory")
    args = Arguments(workflow, apps, input, memory, id, start_at, wait, as_json)
    if apps:
        _run_here(args)
    elif connection.has_token():
        client = connection.server()
        begun = _begin(args, client, lambda *what: client.start(*what).id, client.retry)
        sys.exit(_run_elsewhere(args, client, *begun))
    else:
        with _open_local(args) as local:
            client = connection.in_process()
            sys.exit(_run_elsewhere(args, client, *_begin(args, client, local.start, local.retry)))


def _open_local(args: Arguments) -> "Local":
    from holdshort.runtime import setup
    from holdshort.runtime.config import Config

    remedy = "Give --app APP to run it right here, or set HOLDSHORT_TOKEN and HOLDSHORT_URL to ask a server."
    config = Config.from_environment() if args.apps else connection.existing(remedy)
    setup.prepare(config)
    from holdshort.cli.local import Local

    return Local(config, args.workflow, args.apps)


def _run_here(args: Arguments) -> NoReturn:
    from holdshort.runtime import shutdown

    # Keep what users' code prints apart from the result.
    with redirect_stdout(sys.stderr), _open_local(args) as local:
        client, signals = connection.in_process(), shutdown.Signals()
        run, seen = _begin(args, client, local.start, local.retry)
        local.work_on(run.id, signals.force)
        last = _follow(client, run.id, seen, lambda: signals.stop.is_set() or (not args.wait and local.is_idle()))
        if signals.stop.is_set():
            terminal.say("Handing the run back when its step in flight ends. Ctrl-C again not to wait.", err=True)
    run, gates = client.run(last), local.open_gates()
    status = _report(args, run)
    if run.status not in ENDED:
        for id, title in gates:
            terminal.say(f"Gate {id}: {title}", err=True)
        if gates:
            terminal.say("Decide in the console, which `holdshort serve` starts.", err=True)
        terminal.say(f"To go on: {args.resume_command(run.id)}", err=True)
        status = INTERRUPTED if signals.stop.is_set() else status
    shutdown.leave(status)


def _run_elsewhere(args: Arguments, client: "Client", run: "Record", seen: int) -> int:
    if args.wait:
        try:
            last = _follow(client, run.id, seen)
        except KeyboardInterrupt:
            terminal.say(f"The run goes on. To follow it again: {args.resume_command(run.id)}", err=True)
            return INTERRUPTED
        run = client.run(last)
    return _report(args, run)


def _begin(
    args: Arguments,
    client: "Client",
    start: Callable[[str, Json, str | None, Json, str | None], str],
    retry: Callable[[str, str], object],
) -> "tuple[Record, int]":
    """Starts or resumes the run. Returns it, and the seq of the last entry from before this command."""
    existing = None
    with suppress(NotFound):
        existing = client.run(args.id) if args.id else None
    if existing is None or args.input is not None or args.memory is not None:
        id = start(args.workflow, args.input or {}, args.id, args.memory, args.start_at)
    elif existing.workflow != args.workflow:
        raise Conflict(f"Run {args.id} exists already, with the workflow {existing.workflow}. Choose another id.")
    else:
        id = existing.id
    if existing and existing.get("continued_as"):
        (existing,) = client.runs(chain=existing.chain, limit=1)
        id = existing.id
    if existing and existing.status == Status.FAILED:
        retry(id, RESUMING)
    if not existing or existing.status not in (Status.COMPLETED, Status.ABORTED):
        terminal.say(f"{'Going on with' if existing else 'Started'} run {id} of {args.workflow}.", err=True)
    return client.run(id), existing.head if existing else 0


def _follow(client: "Client", id: str, seen: int, should_stop: Callable[[], bool] = lambda: False) -> str:
    """Prints the run's progress, and that of each run that it continues as. Returns the id of the last."""

    def look(left: float) -> bool | None:
        nonlocal id, seen
        stopping, run = should_stop(), client.run(id)  # read first, so that the last entries are shown
        for entry in client.journal(id, after=seen):
            seen = entry.seq
            if line := summaries.progress(entry):
                terminal.say(line, err=True)
        return stopping or run.status in ENDED or None

    while client.poll(look, every=0.25) and (following := client.run(id).get("continued_as")):
        terminal.say(f"Continued as run {following}.", err=True)
        id, seen = following, 0
    return id


def _report(args: Arguments, run: "Record") -> int:
    if run.status not in (Status.QUEUED, Status.RUNNING):
        terminal.say(summaries.of_run(run), err=True)
    if run.status == Status.FAILED:
        terminal.say(f"Its finished steps are kept. To resume it: {args.resume_command(run.id)}", err=True)
    if args.as_json:
        terminal.print_json(run)
    elif run.status == Status.COMPLETED and (args.apps or args.wait):
        terminal.print_value(run.output)
    elif run.status not in ENDED or not (args.apps or args.wait):
        terminal.say(run.id)
    return int(run.status in (Status.FAILED, Status.ABORTED))
