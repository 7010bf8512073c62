"""The statements that append and read entries. Every step runs them, so they are written by hand."""

import json
import threading
from collections.abc import Sequence
from datetime import UTC, datetime
from functools import cache
from typing import Any

import psycopg

from holdshort.runs.db.backend import atomic, connected, execute
from holdshort.runs.labels import RUNS
from holdshort.runs.state.entries import Entry

_COLUMNS = "run, seq, kind, step, actor, at, payload, hash, format"
_cursors = threading.local()


def append(entry: Entry, columns: dict[str, Any]) -> bool:
    """Moves the run's head to this entry and inserts it. Returns False if another writer moved the head first.

    This is all that a step costs the database. On PostgreSQL it is one statement.
    """
    values = [entry.seq, entry.hash, *columns.values(), entry.run, entry.seq - 1]
    if (connection := connected()).vendor != "sqlite":
        with connection.wrap_database_errors:
            cursor = _appending(connection.connection)
            return bool(cursor.execute(_one_statement(tuple(columns)), [*values, *entry], prepare=True).rowcount)
    with atomic():
        if not execute(_move_head(tuple(columns)), values).rowcount:
            return False
        execute(f"INSERT INTO {RUNS}_entry ({_COLUMNS}) VALUES ({'%s, ' * 8}%s)", entry)
        return True


def append_all(appends: Sequence[tuple[Entry, dict[str, Any]]]) -> set[str]:
    """Does `append` for each entry in one PostgreSQL statement, and returns the hashes of those that it inserted.

    A locked run is skipped, so that it neither delays the others nor causes a deadlock.
    """
    columns = tuple(sorted({name for _, changed in appends for name in changed}))
    values = json.dumps(
        [entry._asdict() | {"changed": changed} for entry, changed in appends], default=datetime.isoformat
    )
    return {hash for (hash,) in execute(_statement_for_all(columns), [values]).fetchall()}


def entries(run: str, *, after: int, through: int | None, limit: int) -> list[Entry]:
    """Returns part of a journal, in order. Every replay calls this, and the ORM would take three times as long."""
    query = f"SELECT {_COLUMNS} FROM {RUNS}_entry WHERE run = %s AND seq > %s AND seq <= %s ORDER BY seq LIMIT %s"
    return read_entries(query, [run, after, 2**31 - 1 if through is None else through, limit])


def read_entries(query: str, values: list[Any], *, prepare: bool | None = None) -> list[Entry]:
    """Runs a query that selects an entry's fields, in their order."""
    connection = connected()
    with connection.wrap_database_errors:
        if connection.vendor != "sqlite":
            rows = psycopg.Cursor(connection.connection).execute(query, values, binary=True, prepare=prepare).fetchall()
            if connection.timezone_name != "UTC":  # as in a project without USE_TZ
                rows = [(*row[:5], row[5].astimezone(UTC), *row[6:]) for row in rows]
            return list(map(Entry._make, rows))
        rows = connection.connection.execute(query.replace("%s", "?"), values).fetchall()
        return [Entry._make((*row[:5], row[5].replace(tzinfo=UTC), *row[6:])) for row in rows]


def _appending(connection: psycopg.Connection[Any]) -> psycopg.Cursor[Any]:
    """Returns this thread's cursor for appends. A new cursor would look up each value's adapter again."""
    cursor = getattr(_cursors, "appending", None)
    if cursor is None or cursor.connection is not connection:
        cursor = _cursors.appending = psycopg.Cursor(connection)
    return cursor


@cache
def _move_head(columns: tuple[str, ...]) -> str:
    assignments = ", ".join(f"{column} = %s" for column in ("head", "hash", *columns))
    return f"UPDATE {RUNS}_run SET {assignments} WHERE id = %s AND head = %s"


@cache
def _one_statement(columns: tuple[str, ...]) -> str:
    return (
        f"WITH moved AS ({_move_head(columns)} RETURNING 1) INSERT INTO {RUNS}_entry ({_COLUMNS}) "
        "SELECT %s, %s, %s, %s::integer, %s, %s, %s, %s, %s FROM moved"
    )


@cache
def _statement_for_all(columns: tuple[str, ...]) -> str:
    # The first check of the head makes the planner expect one row, and so look each run up by its key. Otherwise a plan
    # that was made for a small table would scan all runs, and go on doing so as the table grew.
    kept = "".join(f", {column}" for column in columns)
    return f"""
        WITH free AS (
            SELECT new.* FROM json_to_recordset(%s::json) AS new (
                run text, seq integer, kind text, step integer, actor text, at timestamptz, payload text, hash text,
                format smallint, changed json
            ), LATERAL (SELECT head FROM {RUNS}_run WHERE id = new.run FOR NO KEY UPDATE SKIP LOCKED) locked
            WHERE locked.head = new.seq - 1
        ), moved AS (
            UPDATE {RUNS}_run old SET (head, hash{kept}) = (
                SELECT free.seq, free.hash{kept} FROM json_populate_record(old, free.changed)
            )
            FROM free WHERE old.id = free.run AND old.head = free.seq - 1
            RETURNING free.*
        )
        INSERT INTO {RUNS}_entry ({_COLUMNS}) SELECT {_COLUMNS} FROM moved RETURNING hash
    """
