"""The connections that users' code opens through another Django project's models."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from asgiref.sync import SyncToAsync
from django.db import connections, transaction

from holdshort.runs.apps import runs_app
from holdshort.runs.db.backend import UNAVAILABLE
from holdshort.runs.sdk.outcomes import UsageError

_async_checked_at = float("-inf")  # process-wide, as the async ORM's thread is


@contextmanager
def as_in_a_request() -> Iterator[None]:
    """Around code that uses a project's models, closes its old and broken connections, as Django does for a request.

    A transaction that the code leaves open is rolled back, or it would take in all later writes of this thread.
    """
    _close_old()
    before = open_transactions()
    try:
        yield
    finally:
        left = [each for each in open_transactions() if each not in before]
        for block in reversed(left):
            block.__exit__(UsageError, None, None)
        _close_old()
    if left:
        raise UsageError("A transaction.atomic() was left open, and is rolled back. Use it in a with statement.")


def open_transactions() -> list[transaction.Atomic]:
    """Returns the `atomic` blocks that this thread is in, outermost first for each database."""
    return [block for each in connections.all(initialized_only=True) for block in each.atomic_blocks]


def check_async() -> None:
    """Closes the broken connections of the thread on which Django's async ORM runs, before that runs anything else.

    All async steps share those, so one that works stays open. They are checked at most once a second.
    """
    global _async_checked_at
    if time.monotonic() - _async_checked_at > 1:
        _async_checked_at = time.monotonic()
        SyncToAsync.single_thread_executor.submit(_close_broken)


def _close_old() -> None:
    for each in connections.all(initialized_only=True):
        if each.alias != runs_app().own_database and not each.in_atomic_block:
            with suppress(*UNAVAILABLE):
                each.close_if_unusable_or_obsolete()


def _close_broken() -> None:
    for each in connections.all(initialized_only=True):
        if each.connection is not None and not each.is_usable():
            each.close()
