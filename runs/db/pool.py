"""PostgreSQL connections from a pool: their time-out, their session settings, and those that one job keeps."""

import os
import secrets
import threading
from functools import cache
from typing import Any, ClassVar, Self
from weakref import WeakSet

import psycopg
from django.db import connections
from psycopg.errors import _WaitTimeout

from holdshort.runs.apps import runs_app
from holdshort.runs.conf import tuning

MIN_SIZE = 4
"""A worker's pool opens this many connections. With fewer, as at `max_connections`, none of them is reserved."""

PROCESS_LOCKS = 0x486F6C64
"""The first of the two keys of each `process_lock`."""


class Connection(psycopg.Connection[Any]):
    """A connection that closes itself when the server does not answer in time. TCP cannot detect a frozen server."""

    open: ClassVar[WeakSet["Connection"]] = WeakSet()  # a process has one pool
    refusal: ClassVar[str] = ""  # why the last attempt to connect failed, which the pool's own error leaves out
    timeout: float | None = None  # replaces HOLDSHORT_DATABASE_TIMEOUT_SECONDS

    @classmethod
    def connect(cls, *args: Any, **kwargs: Any) -> Self:
        try:
            connection = super().connect(*args, **kwargs)
        except psycopg.Error as error:
            Connection.refusal = str(error)
            raise
        Connection.refusal = ""
        cls.open.add(connection)
        return connection

    def close(self) -> None:
        self.open.discard(self)
        super().close()

    def wait(self, gen: Any, interval: float = 0.1, timeout: float | None = None) -> Any:
        limit = timeout or self.timeout or tuning().database_timeout_seconds
        try:
            return super().wait(gen, interval, limit)
        except _WaitTimeout:
            self.close()
            if pool := getattr(self, "_pool", None):
                pool.drain()  # after a failover, each idle connection would otherwise cost a time-out of its own
            raise psycopg.OperationalError(f"The database did not answer within {limit:g} s") from None


class ReservedConnection:
    """Keeps a pooled connection for one job, which then never queues for one. One thread at a time may enter it."""

    def __init__(self, *, timeout: float | None = None) -> None:
        self._connection: Connection | None = None
        self._timeout = timeout
        self._user: Any = None  # Django's wrapper on the thread that has entered

    def __enter__(self) -> None:
        wrapper: Any = connections[runs_app().database]
        if is_pooled(wrapper) and not wrapper.in_atomic_block:
            if self._connection is None:
                wrapper.ensure_connection()
            else:
                if wrapper.connection:
                    wrapper.close()
                wrapper.connection, wrapper.autocommit = self._connection, True
            self._user, wrapper.connection.timeout = wrapper, self._timeout

    def __exit__(self, *_: object) -> None:
        wrapper, self._user, self._connection = self._user, None, None
        if wrapper and (connection := wrapper.connection):
            connection.timeout = None
            if connection.closed or len(Connection.open) < MIN_SIZE:
                wrapper.close()
            else:
                self._connection, wrapper.connection = connection, None


def is_pooled(wrapper: Any) -> bool:
    return bool(wrapper.settings_dict["OPTIONS"].get("pool"))


def configure_session(wrapper: Any) -> None:
    """Applies the `SESSION` of the database's settings to a new connection, unless a pooler such as PgBouncer has it.

    A pooler may give each transaction another session, so nothing may then be kept in one.
    """
    connection, database = wrapper.connection, wrapper.settings_dict
    if (settings := database.get("SESSION")) is not None:
        # A pooler makes up the process id that it gives a client.
        if connection.execute("SELECT pg_backend_pid()").fetchone()[0] == connection.info.backend_pid:
            connection.execute(_setting(settings, "SESSION"))
            if key := process_lock(wrapper):
                connection.execute("SELECT pg_advisory_lock_shared(%s::int, %s::int)", [PROCESS_LOCKS, key])
        else:
            database["DISABLE_SERVER_SIDE_CURSORS"] = True
            database["BEGIN"] = _setting(settings, "LOCAL")
            connection.prepare_threshold = database["POOLER_PREPARE_THRESHOLD"]


def process_lock(wrapper: Any) -> int | None:
    """Returns the key of the advisory lock that all connections of this process's pool hold, or None if they hold none.

    The lock is free once they have all closed, as they do when the process dies. A pooler's sessions cannot hold it.
    """
    return _random_key(os.getpid()) if is_pooled(wrapper) and "BEGIN" not in wrapper.settings_dict else None


@cache
def _random_key(pid: int) -> int:
    """`pid` is only the cache's key, so that a forked process gets a lock of its own."""
    return secrets.randbelow(2**31 - 1) + 1


def _setting(settings: dict[str, str], scope: str) -> str:
    return "; ".join(f"SET {scope} {name} = {value}" for name, value in settings.items())


_borrowers: dict[threading.Thread, Any] = {}  # Django's wrapper on each thread that has used the pool


def note_borrower(wrapper: Any) -> None:
    if (thread := threading.current_thread()) not in _borrowers:
        reclaim()
        _borrowers[thread] = wrapper


def reclaim() -> None:
    """Returns the connections of threads that ended without closing them, as a thread started by a step may."""
    for thread in _borrowers.copy():
        if not thread.is_alive() and (wrapper := _borrowers.pop(thread, None)) and wrapper.connection:
            wrapper._close()
