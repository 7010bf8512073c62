"""`manage.py holdshort COMMAND...` runs any of Holdshort's commands with the project's settings."""

import argparse
import os
import sys
from contextlib import redirect_stdout
from typing import Any

from django.core import checks
from django.core.management.base import BaseCommand, CommandError, CommandParser

from holdshort.cli import main
from holdshort.runtime import isolated_run, setup


class Command(BaseCommand):
    help = "Run one of Holdshort's commands."
    requires_system_checks = []  # `handle` runs Holdshort's own, and leaves their warnings to `manage.py check`

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("args", nargs=argparse.REMAINDER)

    def print_help(self, prog_name: str, subcommand: str) -> None:
        main(["--help"], prog_name=f"{prog_name} {subcommand}")

    def run_from_argv(self, argv: list[str]) -> None:
        # Django has applied these two, wherever they stand. Every other option is for Holdshort's command.
        parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
        parser.add_argument("--settings")
        parser.add_argument("--pythonpath")
        djangos, ours = parser.parse_known_args(argv[2:])
        if djangos.pythonpath:  # for subprocesses
            os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, (djangos.pythonpath, os.environ.get("PYTHONPATH"))))
        try:
            self.handle(*ours)
        except CommandError as error:
            if str(error):
                self.stderr.write(str(error))
            sys.exit(error.returncode)

    def handle(self, *args: str, **options: Any) -> None:
        found = checks.run_checks(tags=["holdshort"])
        if errors := [str(each) for each in found if each.is_serious() and not each.is_silenced()]:
            raise CommandError("\n".join(errors))
        if args[:1] == ("serve",):
            setup.complete_url(default="")  # a server's is the address that it listens on
        else:
            setup.complete_url()
        if args[:1] == (isolated_run.COMMAND,):
            isolated_run.main(list(args[1:]))
        try:
            with redirect_stdout(options.get("stdout") or sys.stdout):
                main(args, prog_name="manage.py holdshort")
        except SystemExit as exit:  # which `call_command` must not pass on
            if exit.code:
                raise CommandError("", returncode=exit.code if isinstance(exit.code, int) else 1) from None
