"""The `check` command."""

import sys
from contextlib import redirect_stdout

import click

from holdshort.cli import connection, options, summaries, terminal


@click.command()
@options.apps
@options.as_json
def check(apps: tuple[str, ...], as_json: bool) -> None:
    """Replay unfinished runs on new code, before you deploy it.

    No step is called and no run is changed. Each run that would break is named, and the exit status is then 1. Give
    every APP that will be deployed: a run whose workflow is in none of them would be left with no code.
    """
    apps = options.apps_or_projects(apps, "which code to check")
    connection.open_existing_database("Set HOLDSHORT_HOME, or a cluster's settings, to those of the deployment.")

    from holdshort.runs.engine.replay_check import check_replay
    from holdshort.runtime import loader

    with redirect_stdout(sys.stderr):  # a workflow's body may print
        findings = list(check_replay(loader.load(apps)))
    broken = [finding for finding in findings if finding.error]
    if as_json:
        terminal.print_json({"checked": len(findings), "broken": [vars(finding) for finding in broken]})
    else:
        for finding in broken:
            terminal.say(f"Run {finding.run} of {finding.workflow} would break. {summaries.error(finding.error)}")
        terminal.say(f"Unfinished runs: {len(findings)}. Would break: {len(broken) or 'none'}.")
    raise click.exceptions.Exit(int(bool(broken)))
