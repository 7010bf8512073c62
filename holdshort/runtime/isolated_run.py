"""The entry point of the subprocess that executes an isolated run. Its arguments are `APP... -- RUN WORKER CLAIM`."""

import sys

from holdshort.runtime import loader, logs, setup, shutdown
from holdshort.runtime.config import Config

COMMAND = "isolated-run"  # in a project, this is reached through `manage.py holdshort`


def main(arguments: list[str]) -> None:
    *apps, run_id, worker, token = (each for each in arguments if each != "--")
    setup.configure(Config.from_environment(), worker=True)
    logs.to_terminal()

    from holdshort.runs.engine.host import Host
    from holdshort.runs.workers.isolation import run_alone

    run_alone(run_id, Host(worker, loader.load(apps)), token)
    shutdown.leave()


if __name__ == "__main__":
    main(sys.argv[1:])
