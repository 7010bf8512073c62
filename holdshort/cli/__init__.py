"""The `holdshort` command. A command imports what it needs when it runs, so that the others start quickly."""

from typing import Any

import click

from holdshort.cli import accounts, demo, processes
from holdshort.runs.refusals import Refusal


class _Group(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except Refusal as refusal:
            raise click.ClickException(str(refusal)) from None


@click.group("holdshort", cls=_Group, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="holdshort", prog_name="holdshort")
def main() -> None:
    """Run AI-agent workflows durably, and hold them short of risky actions until an operator decides."""


for _command in (
    demo.demo,
    processes.serve,
    processes.worker,
    processes.migrate,
    accounts.user,
    accounts.token,
):
    main.add_command(_command)
