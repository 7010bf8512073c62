"""The `doctor`, `backup` and `restore` commands."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from holdshort.cli import connection, options, terminal

if TYPE_CHECKING:
    from holdshort.runtime.config import Config


@click.command()
@options.as_json
def doctor(as_json: bool) -> None:
    """Check the installation, and list what to fix before relying on it. The exit status is 1 if there is a problem."""
    from holdshort.runtime import setup

    config = _existing()
    setup.configure(config)
    from holdshort.runtime.doctor import examine

    findings = list(examine(config))
    if as_json:
        terminal.print_json([finding._asdict() for finding in findings])
    for finding in () if as_json else findings:
        terminal.say(f"{finding.level:8} {finding.topic:11} {finding.said}")
        if finding.remedy:
            terminal.say(f"{'':20} {finding.remedy}")
    if any(finding.level == "problem" for finding in findings):
        raise click.exceptions.Exit(1)


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
def backup(file: Path) -> None:
    """Copy the embedded database and its attachments to a new FILE. The server may go on running."""
    from holdshort.runtime import backups

    config = _embedded(_existing(), "pg_dump")
    lacking = backups.back_up(config, file)
    terminal.say(f"Saved {file}. The keys are not in it: keep a copy of {config.seal_key_file} somewhere else.")
    if lacking and config.attachments_folder:
        cause = f"It lacks {len(lacking):,} of the attachments, such as {lacking[0]}"
        raise click.ClickException(f"{cause}, whose files are missing from {config.attachments_folder}.")
    if lacking:
        terminal.say("The attachments are not in it either: back up the storage that HOLDSHORT_STORAGE names.")


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
def restore(file: Path) -> None:
    """Replace the embedded database with a backup. Stop the server first. Unfinished runs come back paused."""
    from holdshort.runtime import backups, setup
    from holdshort.runtime.config import Config

    config = _embedded(Config.from_environment(), "pg_restore, then `holdshort audit reseal`")
    kept = backups.restore(config, file)
    setup.configure(config)
    setup.migrate(config)
    paused = backups.pause_restored_runs(config, file)
    terminal.say(f"Restored {file}." + (f" The database that it replaces is now {kept}." if kept else ""))
    terminal.say(f"Runs paused: {paused:,}. The backup lacks what they did later, so check each before resuming it.")
    terminal.say("Any schedules are paused too, so that none starts a run twice.")


def _existing() -> "Config":
    return connection.existing("Set HOLDSHORT_HOME, or run `holdshort migrate`.")


def _embedded(config: "Config", instead: str) -> "Config":
    from holdshort.runtime.config import SetupError

    connection.require_stand_alone("Back up and restore its database as you do now.")
    if not config.embedded:
        raise SetupError(f"This command is for an embedded database. For a cluster, use {instead}.")
    return config
