"""Ends a process: the first Ctrl-C or SIGTERM asks it to stop, and a second stops it without waiting for steps."""

import itertools
import logging
import os
import signal
import sys
import threading
from typing import NoReturn

from holdshort.runs import conf

_STOPS = (signal.SIGINT, signal.SIGTERM)


class Signals:
    """Sets the event `stop` at the first signal, and `force` at the second."""

    def __init__(self) -> None:
        self.stop, self.force = threading.Event(), threading.Event()
        self._count = itertools.count()  # the next signal may come before `stop` is set, or within the handler
        self._forking = threading.local()
        for number in _STOPS:
            signal.signal(number, self._handle)
        os.register_at_fork(before=self._block, after_in_parent=self._unblock, after_in_child=self._reset_in_child)

    def wait(self, also: threading.Event | None = None) -> None:
        """Waits for the first signal, or for `also`. It polls, since only the main thread handles a signal."""
        while not (self.stop.wait(0.1) or (also and also.is_set())):
            pass

    def _block(self) -> None:
        """Holds signals back during a fork, since Python discards those that a child gets before it is set up."""
        self._forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, _STOPS)

    def _unblock(self) -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, self._forking.mask)

    def _reset_in_child(self) -> None:
        """Lets SIGTERM end a step's child, as `multiprocessing` expects. A terminal's Ctrl-C is left to the worker."""
        if signal.getsignal(signal.SIGTERM) == self._handle:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            signal.signal(signal.SIGINT, lambda *_: None)
        self._unblock()

    def _handle(self, number: int, frame: object) -> None:
        event = self.force if next(self._count) or self.stop.is_set() else self.stop
        threading.Thread(target=event.set).start()  # on a thread, since the main thread may hold the event's lock


def command() -> list[str]:
    """Returns the start of a command line that runs `holdshort` as this process was run."""
    if not conf.in_project():
        return [sys.executable, "-m", "holdshort"]
    # A project's manage.py may do more than name its settings, such as read a file of variables.
    return [sys.executable, *sys.orig_argv[1 : len(sys.orig_argv) - len(sys.argv) + 1], "holdshort"]


def arguments() -> list[str]:
    """Returns what followed `command` for this process."""
    return sys.argv[2 if conf.in_project() else 1 :]


def leave(code: int = 0, *, restart: bool = False) -> NoReturn:
    """Exits without waiting for threads, since a step that was cut off may never return.

    With `restart`, the process runs its command again instead, under the same process id.
    """
    logging.shutdown()
    sys.stdout.flush()
    sys.stderr.flush()
    if restart:
        os.execv(sys.executable, [*command(), *arguments()])
    os._exit(code)
