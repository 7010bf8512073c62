"""Lets steps on several threads wait for the results of the users' own Celery tasks."""

from contextvars import ContextVar
from typing import Any

import celery._state
import celery.result

_will_block: ContextVar[bool | None] = ContextVar("holdshort_task_join_will_block", default=None)


def separate_join_guard() -> None:
    """Makes Celery's guard against `result.get()` inside a task apply only to the thread that runs that task.

    Celery sets one flag for the whole process while an eager task runs, and then restores what it found. So another
    step's `get()` fails meanwhile, and after two tasks have overlapped the flag can stay set for good.
    """
    result: Any = celery.result
    result.task_join_will_block, result._set_task_join_will_block = _join_will_block, _will_block.set


def _join_will_block() -> bool:
    state: Any = celery._state
    own = _will_block.get()
    return bool(state.task_join_will_block()) if own is None else own
