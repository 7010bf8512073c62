"""The `holdshort` command. Each subcommand imports what it needs when it runs, so that the others start quickly."""

import gc  # noqa: TID251 - for a process's entry point
from typing import Any

import click

from holdshort.cli import (
    accounts,
    agents,
    alerts,
    attachments,
    audit,
    channels,
    check,
    demo,
    gates,
    installation,
    maintenance,
    memory,
    policies,
    processes,
    replay,
    runs,
    schedules,
    start,
)
from holdshort.cli.terminal import visible
from holdshort.runs.errors import RequestError


class _Group(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        # Imports create many objects and no garbage. Python's default threshold would slow a start by a fifth.
        usual = gc.get_threshold()
        gc.set_threshold(50_000)
        try:
            return super().invoke(ctx)
        except (RequestError, TimeoutError) as refusal:
            raise click.ClickException(visible(str(refusal), keep="\n")) from None
        finally:
            gc.set_threshold(*usual)  # `call_command` runs this in a project's own process


@click.group(
    "holdshort", cls=_Group, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110}
)
@click.version_option(package_name="holdshort", prog_name="holdshort")
def main() -> None:
    """Run AI-agent workflows durably, and hold them short of risky actions until an operator decides.

    Commands that decide or change something ask the server at HOLDSHORT_URL, as the user of HOLDSHORT_TOKEN. With no
    token, those that only read use the database itself.
    """


for _command in (
    demo.demo,
    processes.serve,
    processes.worker,
    processes.migrate,
    accounts.user,
    accounts.token,
    start.run,
    check.check,
    replay.replay,
    runs.runs,
    schedules.schedules,
    gates.gates,
    attachments.attachments,
    memory.memory,
    policies.policies,
    maintenance.maintenance,
    alerts.alerts,
    alerts.alert_rules,
    channels.channels,
    audit.audit,
    audit.prune,
    agents.mcp,
    agents.hook,
    installation.doctor,
    installation.backup,
    installation.restore,
):
    main.add_command(_command)
