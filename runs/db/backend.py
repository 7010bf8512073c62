"""Everything that differs between SQLite and PostgreSQL."""

import asyncio
import contextvars
import json
import logging
import threading
import time
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext, suppress
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar
from weakref import WeakSet

import psycopg
from django.db import InterfaceError, InternalError, OperationalError, connections, transaction
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.models import CharField, Func, IntegerField, Model, QuerySet, TextField, lookups
from psycopg.abc import Buffer
from psycopg.adapt import Loader
from psycopg_pool import PoolTimeout

from holdshort.runs.apps import runs_app
from holdshort.runs.db import pool
from holdshort.runs.db.zones import in_utc, sqlite_time

T = TypeVar("T")
logger = logging.getLogger(__name__)

_FIRST_DELAY = 0.05

UNAVAILABLE = (OperationalError, InterfaceError, InternalError)
"""The errors of a database that is down, full or has dropped the connection. The same request may work later."""

# Writers queue here, because SQLite waits for its write lock by sleeping, which lets a busy thread starve the others.
# The lock is process-wide because the file's is.
_sqlite_writer = threading.Lock()


class _TimestampLoader(Loader):
    """Loads timestamps. Django's own loader takes several times as long, and a list page reads hundreds."""

    timezone = UTC  # Django reads this, and has set the connection to UTC

    def load(self, data: Buffer) -> datetime:
        return datetime.fromisoformat(str(data, "ascii"))


_configured: WeakSet[object] = WeakSet()
_writing: set[object] = set()  # Django's wrappers that are inside `atomic`


def on_connection(connection: Any, **_: object) -> None:
    """Configures a new connection. Django also calls this each time that it takes one from the pool."""
    if "SESSION" in connection.settings_dict:  # PostgreSQL, and not an alias of another project's
        if pool.is_pooled(connection):
            pool.note_borrower(connection)
        if connection.connection not in _configured:
            connection.connection.adapters.register_loader("timestamptz", _TimestampLoader)
            pool.configure_session(connection)
            _configured.add(connection.connection)
    elif connection.vendor == "sqlite":
        connection.connection.create_function("casefold", 1, lambda text: text and text.casefold(), deterministic=True)


class _IContains(lookups.IContains):
    """Ignores case in every alphabet. SQLite's own LIKE does so only from A to Z."""

    template = "instr(casefold({}), %s) > 0"

    def as_sqlite(self, compiler: Any, connection: Any) -> Any:
        if not isinstance(self.rhs, str) or self.rhs.isascii():
            return self.as_sql(compiler, connection)
        column, values = compiler.compile(self.lhs)
        return self.template.format(column), [*values, self.rhs.casefold()]


class _IExact(lookups.IExact):
    template = "casefold({}) = %s"
    as_sqlite = _IContains.as_sqlite


def fold_case_in(models: Iterable[type[Model]]) -> None:
    """Gives these models' text fields the two lookups. On the field classes, they would change a project's queries."""
    for field in (field for model in models for field in model._meta.fields):
        if isinstance(field, CharField | TextField):
            _fold_case(field)


def folded_text() -> Any:
    """Returns the output field for an expression whose text is searched."""
    return _fold_case(TextField())


def _fold_case(field: Any) -> Any:
    field.register_lookup(_IContains)
    field.register_lookup(_IExact)
    return field


class ByteLength(Func):
    """The size of a text column in bytes."""

    function, output_field = "octet_length", IntegerField()

    def as_sqlite(self, compiler: Any, connection: Any, **context: Any) -> Any:
        return self.as_sql(compiler, connection, template="length(CAST(%(expressions)s AS BLOB))", **context)


class JsonPart(Func):
    """The JSON text at a path of fixed keys within a text column."""

    output_field = folded_text()

    def __init__(self, column: str, *path: str) -> None:
        super().__init__(column, path=path)

    def as_sqlite(self, compiler: Any, connection: Any, **context: Any) -> Any:
        template = f"json_quote(json_extract(%(expressions)s, '$.{'.'.join(self.extra['path'])}'))"
        return self.as_sql(compiler, connection, template=template, **context)

    def as_postgresql(self, compiler: Any, connection: Any, **context: Any) -> Any:
        # PostgreSQL refuses the escapes of NUL and of lone surrogates, so those are dropped first.
        accepted = r"regexp_replace(%(expressions)s, '(\\\\)|\\u(?:0000|d...)', '\1', 'g')"
        template = f"({accepted}::json #> '{{{','.join(self.extra['path'])}}}')::text"
        return self.as_sql(compiler, connection, template=template, **context)


def get_connection() -> BaseDatabaseWrapper:
    """Returns this thread's connection to the database to which Django's routers send Holdshort's tables."""
    return connections[runs_app().database]


def on_commit(callback: Callable[[], object]) -> None:
    transaction.on_commit(callback, using=runs_app().database)


def is_sqlite() -> bool:
    return get_connection().vendor == "sqlite"


def sqlite_file() -> Path | None:
    return Path(get_connection().settings_dict["NAME"]) if is_sqlite() else None


@contextmanager
def atomic() -> Iterator[None]:
    """Opens a writing transaction. Use it in place of Django's `atomic`."""
    connection = get_connection()
    if connection.in_atomic_block and connection in _writing:
        with transaction.atomic(connection.alias, savepoint=False):
            yield
        return
    # Inside a project's transaction this is a savepoint, so that a refusal leaves that transaction usable.
    first, sqlite = not connection.in_atomic_block, connection.vendor == "sqlite"
    with _sqlite_writer if first and sqlite else nullcontext(), transaction.atomic(connection.alias):
        if first and (settings := connection.settings_dict.get("BEGIN")):  # see `pool.configure_session`
            with connection.cursor() as cursor:
                cursor.execute(settings)
        elif sqlite and connection.settings_dict["OPTIONS"].get("transaction_mode") != "IMMEDIATE":
            # Takes the write lock now, when SQLite will wait for it. After a read it would fail at once.
            execute(f"UPDATE {runs_app().label}_systemjournal SET head = head WHERE 0", [])
        _writing.add(connection)
        try:
            yield
        finally:
            _writing.discard(connection)


def serialize(name: str, *, shared: bool = False) -> None:
    """Takes a named lock until the transaction ends. SQLite needs none, since it has one writer at a time."""
    if not is_sqlite():
        scalar(f"SELECT pg_advisory_xact_lock{'_shared' * shared}(%s)", [zlib.crc32(name.encode())])


def process_locks() -> set[int]:
    """Returns the `pool.process_lock` of each process that has a connection to PostgreSQL."""
    query = "SELECT objid FROM pg_locks WHERE locktype = 'advisory' AND classid = %s::int AND objsubid = 2"
    return {key for (key,) in execute(query, [pool.PROCESS_LOCKS]).fetchall()}


def row_lock() -> str:
    """Returns the clause that locks the rows that a query finds."""
    return "" if is_sqlite() else " FOR NO KEY UPDATE"


def among(keys: Collection[str | int], type: str = "text") -> tuple[str, Any]:
    """Returns the end of a condition such as `id IN …`, and its one parameter."""
    if is_sqlite():
        return "IN (SELECT value FROM json_each(%s))", json.dumps(list(keys))
    return f"= ANY(%s::{type}[])", list(keys)


def chunks(items: Iterable[T], size: int = 500) -> Iterator[list[T]]:
    """Yields the items in lists that are short enough for the parameters of one query."""
    rest = iter(items)
    while chunk := list(islice(rest, size)):
        yield chunk


def now() -> datetime:
    """Returns the time by the database's own clock."""
    return datetime.now(UTC) if is_sqlite() else in_utc(scalar("SELECT clock_timestamp()"), get_connection())


def ping() -> None:
    scalar(f"SELECT count(*) FROM {runs_app().label}_systemjournal")


def durability_problems() -> Iterator[tuple[str, str]]:
    """Yields each way in which the database could lose or change what is recorded, with its remedy."""
    entry = f"{runs_app().label}_entry"
    if is_sqlite():
        triggers = scalar("SELECT count(*) FROM sqlite_master WHERE type = 'trigger' AND tbl_name = %s", [entry])
    else:
        for setting in ("fsync", "synchronous_commit"):
            if scalar("SELECT current_setting(%s)", [setting]) == "off":
                yield f"{setting} is off, so a crash could lose decisions and repeat side effects.", "Turn it on."
        triggers = scalar("SELECT count(*) FROM pg_trigger WHERE tgrelid = %s::regclass AND tgenabled <> 'D'", [entry])
    if triggers < sum("CREATE TRIGGER" in line for line in guard_journal(get_connection().vendor)):
        yield "A trigger that keeps the journal append-only is gone.", "Run `holdshort audit verify`, and restore it."


def up_since() -> datetime | None:
    """Returns when the database server last started."""
    return None if is_sqlite() else in_utc(scalar("SELECT pg_postmaster_start_time()"), get_connection())


def sql_of(rows: QuerySet[Any, Any]) -> tuple[str, Any]:
    """Returns a query's SQL and parameters. Django's `sql_with_params` would write them for the default database."""
    query, values = rows.query.get_compiler(runs_app().database).as_sql()
    return query, values


def few_groups(rows: QuerySet[Any, T]) -> list[T]:
    """Returns the result of a query that sums many rows into few groups, by an expression.

    PostgreSQL expects as many groups as the expression's column has values, and would sort on disk, on one core.
    """
    if is_sqlite():
        return list(rows)
    with transaction.atomic(runs_app().database), get_connection().cursor() as cursor:
        cursor.execute("SET LOCAL enable_sort = off; SET LOCAL parallel_tuple_cost = 0")
        found = list(rows)
        transaction.set_rollback(True, runs_app().database)  # ends the settings, even in a project's transaction
    return found


def scalar(query: str, values: Sequence[Any] | None = None) -> Any:
    """Returns the first column of a query's first row."""
    with get_connection().cursor() as cursor:
        cursor.execute(query, values)
        return cursor.fetchone()[0]


def execute(statement: str, values: Sequence[Any]) -> Any:
    """Runs a frequently used statement, and returns its cursor. PostgreSQL plans it once for each connection."""
    connection = connected()
    with connection.wrap_database_errors:
        if connection.vendor == "sqlite":
            return connection.connection.execute(statement.replace("%s", "?"), _for_sqlite(values))
        return psycopg.Cursor(connection.connection).execute(statement, values, prepare=True)


def execute_many(statement: str, rows: Sequence[Sequence[Any]]) -> None:
    connection = connected()
    if len(rows) == 1 or connection.vendor == "sqlite":
        for values in rows:
            execute(statement, values)
    else:
        with connection.wrap_database_errors:
            psycopg.Cursor(connection.connection).executemany(statement, rows)


def connected() -> Any:
    database = get_connection()
    if database.connection is None:
        database.ensure_connection()
    return database


def _for_sqlite(values: Sequence[Any]) -> list[Any]:
    return [sqlite_time(value) if isinstance(value, datetime) else value for value in values]


def disconnect() -> None:
    """Closes this thread's connection, or returns it to the pool."""
    with suppress(*UNAVAILABLE):
        get_connection().close()


def release() -> None:
    """Returns this thread's connection to the pool, if it has one from there. Call it before any long wait."""
    connection = get_connection()
    if connection.connection is not None and pool.is_pooled(connection) and not connection.in_atomic_block:
        disconnect()


def recover() -> None:
    """Drops connections that may be dead after an error, so that the next query makes a new one."""
    disconnect()
    if idle := getattr(get_connection(), "pool", None):
        with suppress(psycopg.Error, *UNAVAILABLE):
            pool.reclaim()
            idle.check()


def retry_until_available(work: Callable[[], T]) -> T:
    """Calls `work` until the database answers. `work` must cope with an earlier try that committed unconfirmed."""
    delay = 0.0
    while True:
        try:
            return work()
        except UNAVAILABLE as error:
            if delay == _FIRST_DELAY:  # logs once for an outage. A first error is often only a stale connection
                logger.warning(
                    "The database cannot be used (%s). Work is kept, and resumes when it can.", explain(error)
                )
            recover()
            time.sleep(delay)
            delay = min(delay * 2 or _FIRST_DELAY, 1)


def for_step(query: Callable[[], T]) -> T:
    """Calls `query` for users' code, and leaves it with no connection. Django refuses queries on an event loop."""

    def work(finish: Callable[[], None]) -> T:
        try:
            return retry_until_available(query)
        finally:
            finish()

    if asyncio._get_running_loop() is None:
        return work(release)
    with ThreadPoolExecutor(1, "holdshort-query") as elsewhere:
        return elsewhere.submit(contextvars.Context().run, work, disconnect).result()


def explain(error: Exception) -> str:
    """Returns a database error as one line."""
    text = (isinstance(error.__cause__, PoolTimeout) and pool.Connection.refusal) or str(error)
    message = next(iter(text.strip().splitlines()), type(error).__name__)
    full = any(sign in message for sign in ("disk I/O", "disk is full", "could not extend file", "No space left"))
    return f"{message}; is the disk full?" if full else message


def guard_journal(vendor: str) -> list[str]:
    """Returns the SQL that makes entries append-only. A migration that rebuilds the table must run it again."""
    refusal = "'The journal is append-only'"
    entry = f"{runs_app().label}_entry"
    kept = f"NOT EXISTS (SELECT 1 FROM {runs_app().label}_pruned WHERE id = OLD.run)"
    if vendor == "sqlite":
        refuse = f"BEGIN SELECT RAISE(ABORT, {refusal}); END"
        taken = f"SELECT 1 FROM {entry} WHERE id = NEW.id OR (run = NEW.run AND seq = NEW.seq)"
        return [
            f"CREATE TRIGGER entry_no_update BEFORE UPDATE ON {entry} {refuse}",
            f"CREATE TRIGGER entry_no_delete BEFORE DELETE ON {entry} WHEN {kept} {refuse}",
            # INSERT OR REPLACE deletes without firing delete triggers.
            f"CREATE TRIGGER entry_no_replace BEFORE INSERT ON {entry} WHEN EXISTS ({taken}) {refuse}",
        ]
    return [
        f"CREATE FUNCTION {entry}_refuse() RETURNS trigger LANGUAGE plpgsql SET search_path FROM CURRENT AS $$ BEGIN "
        f"IF TG_OP <> 'DELETE' OR {kept} THEN "
        f"RAISE EXCEPTION {refusal} USING ERRCODE = 'integrity_constraint_violation'; END IF; RETURN OLD; END $$",
        f"CREATE TRIGGER entry_no_change BEFORE UPDATE OR TRUNCATE ON {entry} "
        f"FOR EACH STATEMENT EXECUTE FUNCTION {entry}_refuse()",
        f"CREATE TRIGGER entry_no_delete BEFORE DELETE ON {entry} FOR EACH ROW EXECUTE FUNCTION {entry}_refuse()",
    ]


def unguard_journal(vendor: str) -> list[str]:
    """Returns the SQL that removes those triggers, from a project's test database."""
    if vendor == "sqlite":
        return [f"DROP TRIGGER IF EXISTS entry_no_{change}" for change in ("update", "delete", "replace")]
    return [f"DROP FUNCTION IF EXISTS {runs_app().label}_entry_refuse CASCADE"]
