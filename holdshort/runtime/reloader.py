"""For `serve --reload`: runs the workflows in a subprocess, and replaces it whenever a Python file is saved.

The server never imports the app, so it outlives any error in it. The next subprocess is started in advance, and has
imported the libraries by the time of the save.
"""

import importlib.util
import logging
import multiprocessing.connection
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import watchfiles

from holdshort.console.apps import console_app
from holdshort.runs.apps import runs_app
from holdshort.runs.conf import in_project
from holdshort.runs.enums import SYSTEM
from holdshort.runtime.loader import is_module

logger = logging.getLogger(__name__)


class _Subprocess:
    """One `reloaded_worker`. It stops when its connection closes, also if the server is killed."""

    def __init__(self) -> None:
        self.connection, theirs = multiprocessing.connection.Pipe()
        with theirs:
            command = [sys.executable, "-m", "holdshort.runtime.reloaded_worker", str(theirs.fileno())]
            self.process = subprocess.Popen(command, pass_fds=[theirs.fileno()])
        self._sending = threading.Lock()

    def send(self, message: object) -> None:
        with self._sending, suppress(OSError):
            self.connection.send(message)


class Reloader:
    def __init__(self, apps: Sequence[str], **worker_options: int | None) -> None:
        self._orders = {"apps": list(apps), "project_path": sys.path if in_project() else None, **worker_options}
        self._folders = set(map(_folder_of, apps))
        if any(map(is_module, apps)):
            self._folders.add(Path.cwd())
        self._stopping = threading.Event()
        self._started: list[_Subprocess] = []
        self._watcher = threading.Thread(target=self._watch, name="holdshort-reloader", daemon=True)

    def start(self) -> "Reloader":
        self._next = _Subprocess()
        self._replace()
        runs_app().hooks.wake = lambda run, route, urgent: self._current.send("wake")
        self._watcher.start()
        return self

    def stop(self, force: threading.Event) -> None:
        """Stops the subprocesses, each after its steps in flight, or at once if `force` is set."""
        self._stopping.set()
        self._watcher.join()
        self._next.process.kill()
        for each in self._started:
            each.send("stop")
            while each.process.poll() is None:
                if force.wait(0.05):
                    each.process.kill()

    def _watch(self) -> None:
        logging.getLogger("watchfiles").setLevel(logging.WARNING)
        python, folders = watchfiles.PythonFilter(), [folder for folder in self._folders if folder.is_dir()]
        for changes in watchfiles.watch(
            *folders or [Path.cwd()], watch_filter=python, stop_event=self._stopping, ignore_permission_denied=True
        ):
            logger.info("%s has changed. Reloading.", min(path for _, path in changes))
            self._replace()

    def _replace(self) -> None:
        self._started = [each for each in self._started if each.process.poll() is None]
        for each in self._started:
            each.send("stop")
        self._current = current = self._next
        self._started.append(current)
        current.send(self._orders)
        self._next = _Subprocess()
        threading.Thread(target=self._listen, args=[current], name="holdshort-reloader", daemon=True).start()

    def _listen(self, worker: _Subprocess) -> None:
        error = ""
        with worker.connection, suppress(EOFError, OSError):
            while True:
                kind, text = worker.connection.recv()
                if kind == "changed":
                    runs_app().hooks.changed(text)
                else:
                    self._show(worker, error := text)
        status = worker.process.wait()
        if not error:
            self._show(worker, f"Its process has ended with the status {status}. The server's log may say why.")

    def _show(self, worker: _Subprocess, error: str) -> None:
        """Shows on every page why the current code does not run, or with "" that it does."""
        if worker is self._current and not self._stopping.is_set():
            if error:
                logger.error("%s", error)
            else:
                logger.info("The workflows are loaded.")
            console_app().load_error = error
            runs_app().hooks.changed(SYSTEM)


def _folder_of(app: str) -> Path:
    """Returns the folder of the app's top package, or else the one that holds it. Nothing is imported."""
    if is_module(app):
        spec = importlib.util.find_spec(name) if (name := app.partition(".")[0]) else None
        return Path(spec.origin).parent if spec and spec.origin and spec.has_location else Path.cwd()
    folder = Path(app).expanduser().resolve().parent
    while (folder / "__init__.py").exists() and (folder.parent / "__init__.py").exists():
        folder = folder.parent
    return folder
