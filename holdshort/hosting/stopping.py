"""How a process ends: the first Ctrl-C or SIGTERM asks it to, and a second stops it waiting."""

import logging
import os
import signal
import sys
import threading
from typing import NoReturn


class Signals:
    def __init__(self) -> None:
        self.asked, self.impatient = threading.Event(), threading.Event()
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self._heard)

    def wait(self) -> None:
        """Until the first signal. The system may hand that to any thread, but only the main one, awake, handles it."""
        while not self.asked.wait(0.1):
            pass

    def _heard(self, number: int, frame: object) -> None:
        # Not here: the main thread may be inside the very event's lock.
        threading.Thread(target=(self.impatient if self.asked.is_set() else self.asked).set).start()


def leave(code: int = 0) -> NoReturn:
    """Exit without waiting for threads: a step that was cut off may never return."""
    logging.shutdown()
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(code)
