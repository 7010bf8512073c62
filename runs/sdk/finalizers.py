"""Tells a finalizer from the code that it interrupts.

Python finalizes an object wherever the garbage collector happens to start, or the last reference goes. A replay does
not repeat that. So a run must not count as its own the task that an HTTP client starts in `__del__`, or a call in the
`finally` of a generator that another run left unfinished. The collector is process-wide, and so is this record.
"""

import gc  # noqa: TID251 - it is watched here, and not tuned
import sys
import threading
from functools import cache
from typing import Any

_collecting_thread: int | None = None  # Python runs one collection at a time


@cache
def watch() -> None:
    """From now on, notes which thread is collecting garbage."""
    gc.callbacks.append(_note)


def in_collection() -> bool:
    """Returns whether the garbage collector called the caller."""
    return _collecting_thread is not None and _collecting_thread == threading.get_ident()


def in_finalizer() -> bool:
    """Returns whether the garbage collector or any `__del__` called the caller. It reads the stack, so it is slower."""
    frame: Any = sys._getframe()
    while frame and frame.f_code.co_name != "__del__":
        frame = frame.f_back
    return frame is not None or in_collection()


def _note(phase: str, _: object) -> None:
    global _collecting_thread
    _collecting_thread = threading.get_ident() if phase == "start" else None
