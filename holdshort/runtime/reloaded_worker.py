"""The entry point of the subprocess that runs the workflows for `reloader`. Its argument is its connection's number."""

import importlib
import os
import sys
import threading
from contextlib import suppress
from multiprocessing.connection import Connection

import django

from holdshort.runs.apps import runs_app
from holdshort.runtime import loader, logs, setup, shutdown
from holdshort.runtime.config import Config, SetupError

# The slow imports that need no settings. A project's settings import its code, so they are loaded after the save.
_LIBRARIES = ("celery.app.base", "celery.app.trace", "httpx", "holdshort.runs.schemas.signatures.shape")


def main(server: Connection) -> None:
    signals, sending = shutdown.Signals(), threading.Lock()

    def send(kind: str, text: str) -> None:
        with sending, suppress(OSError):
            server.send((kind, text))

    for library in _LIBRARIES:
        importlib.import_module(library)
    try:
        orders = server.recv()
    except EOFError:
        return
    apps, started = orders.pop("apps"), threading.Event()

    def listen() -> None:
        with suppress(EOFError, OSError):
            while server.recv() == "wake":
                if started.is_set():
                    runs_app().hooks.wake("", "", False)
        if not started.is_set():  # an import may never return
            os._exit(0)
        signals.stop.set()

    threading.Thread(target=listen, name="holdshort-reloader", daemon=True).start()
    sys.dont_write_bytecode = True  # cached bytecode would hide a second save within a second, if the size is the same
    if path := orders.pop("project_path"):  # `DJANGO_SETTINGS_MODULE` is inherited
        sys.path[:] = path
        django.setup()
    config = Config.from_environment()
    setup.configure(config, worker=True)
    logs.to_terminal()
    from holdshort.runtime.worker_service import WorkerService

    try:
        service = WorkerService(config, apps, loader.load(apps), **orders)
    except SetupError as error:
        send("loaded", str(error))
        return
    setup.complete_url()
    runs_app().hooks.changed = lambda journal: send("changed", journal)
    started.set()
    service.start()
    send("loaded", "")
    signals.wait(service.worker.needs_restart)
    service.stop(signals.force)
    shutdown.leave(int(not signals.stop.is_set()))


if __name__ == "__main__":
    main(Connection(int(sys.argv[1])))
    shutdown.leave()
