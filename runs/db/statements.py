"""Reads and writes rows on the path that every run takes.

On that path the ORM would take several times as long to build a statement as the database takes to run it. These
functions build theirs once for each model, and convert values with the model's own fields.
"""

from collections.abc import Callable, Sequence
from datetime import datetime
from functools import cache
from typing import Any, NamedTuple, TypeVar

from django.db import models

from holdshort.runs.db import backend
from holdshort.runs.db.clock import clock

M = TypeVar("M", bound=models.Model)


class _Reading(NamedTuple):
    statement: str
    names: list[str]
    converters: list[tuple[int, Callable[..., Any], Any]]


def get(model: type[M], id: str | int, *, only: tuple[str, ...] = ()) -> M | None:
    return next(iter(select(model, "id = %s", [id], only=only)), None)


def select(model: type[M], rest: str, values: Sequence[Any], *, only: tuple[str, ...] = ()) -> list[M]:
    """Returns the matching rows. `rest` is the SQL that follows WHERE."""
    connection = backend.get_connection()
    statement, names, converters = _reading(model, only, connection.vendor)
    found = []
    for row in map(list, backend.execute(statement + rest, values).fetchall()):
        for place, convert, column in converters:
            row[place] = convert(row[place], column, connection)
        found.append(model.from_db(connection.alias, names, row))
    return found


def earliest(model: type[models.Model], column: str) -> datetime | None:
    """Returns the earliest time in an indexed column. Each process calls this several times a second."""
    rest = f"{column} IS NOT NULL ORDER BY {column} LIMIT 1"
    return next((getattr(row, column) for row in select(model, rest, [], only=(column,))), None)


def any_due(model: type[models.Model], *columns: str) -> bool:
    return any((first := earliest(model, column)) and first <= clock.now() for column in columns)


def insert(rows: Sequence[models.Model]) -> None:
    """Inserts rows of one model. An id that the database generates is not read back."""
    if rows:
        connection, (statement, fields) = backend.get_connection(), _inserting(type(rows[0]))
        values = [[field.get_db_prep_save(getattr(row, field.attname), connection) for field in fields] for row in rows]
        backend.execute_many(statement, values)
        for row in rows:
            row._state.adding, row._state.db = False, connection.alias


def update(model: type[models.Model], id: str | int, changes: dict[str, Any]) -> None:
    """Updates one row. `changes` names a foreign key by its column, such as `run_id`."""
    connection, (statement, fields) = backend.get_connection(), _updating(model, tuple(changes))
    backend.execute(statement, [*(field.get_db_prep_save(changes[field.attname], connection) for field in fields), id])


@cache
def _reading(model: type[models.Model], only: tuple[str, ...], vendor: str) -> _Reading:
    connection, table = backend.get_connection(), model._meta.db_table
    fields = _fields(model, ("id", *only) if only else ())
    columns = [field.get_col(table) for field in fields]
    converters = [
        (place, convert, column)
        for place, column in enumerate(columns)
        for convert in (*connection.ops.get_db_converters(column), *column.get_db_converters(connection))
    ]
    return _Reading(f"SELECT {_listed(fields)} FROM {table} WHERE ", [field.attname for field in fields], converters)


@cache
def _inserting(model: type[models.Model]) -> tuple[str, list[Any]]:
    fields = [field for field in _fields(model) if field is not model._meta.auto_field]
    return f"INSERT INTO {model._meta.db_table} ({_listed(fields)}) VALUES ({', '.join(['%s'] * len(fields))})", fields


@cache
def _updating(model: type[models.Model], names: tuple[str, ...]) -> tuple[str, list[Any]]:
    fields = _fields(model, names)
    return f"UPDATE {model._meta.db_table} SET {_listed(fields, ' = %s')} WHERE id = %s", fields


def _fields(model: type[models.Model], names: tuple[str, ...] = ()) -> list[Any]:
    """Returns the named fields, or all if none is named, in the model's order."""
    fields = [field for field in model._meta.concrete_fields if not names or field.attname in names]
    if unknown := set(names).difference(field.attname for field in fields):
        raise LookupError(f"{model.__name__} has no column {unknown.pop()}.")
    return fields


def _listed(fields: list[Any], suffix: str = "") -> str:
    return ", ".join(f'"{field.column}"{suffix}' for field in fields)
