"""Keeps Holdshort's times in UTC, also in a project that has `USE_TZ` off."""

from collections.abc import Iterable
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any
from zoneinfo import ZoneInfo

from django.db import models
from django.db.backends.base.base import BaseDatabaseWrapper

if TYPE_CHECKING:
    _DateTimeField = models.DateTimeField[Any, Any]
else:
    _DateTimeField = models.DateTimeField


def sqlite_time(moment: datetime) -> str:
    return str(moment.astimezone(UTC).replace(tzinfo=None))


def in_utc(moment: datetime, connection: BaseDatabaseWrapper) -> datetime:
    """Returns a time that was read. Without `USE_TZ`, Django has dropped its zone, but not which of two hours it is."""
    if moment.tzinfo is None:
        moment = moment.replace(tzinfo=UTC if connection.vendor == "sqlite" else ZoneInfo(connection.timezone_name))
    return moment.astimezone(UTC)


class _UtcDateTime(_DateTimeField):
    """Stores and returns times as `DateTimeField` does with `USE_TZ`, in a project that has that off."""

    def get_db_prep_value(self, value: Any, connection: Any, prepared: bool = False) -> Any:
        value = value if prepared else self.get_prep_value(value)
        return sqlite_time(value) if connection.vendor == "sqlite" and isinstance(value, datetime) else value

    def from_db_value(self, value: datetime | None, expression: object, connection: Any) -> datetime | None:
        return value and in_utc(value, connection)

    def deconstruct(self) -> Any:
        name, _, *arguments = super().deconstruct()
        return name, "django.db.models.DateTimeField", *arguments  # so that no migration is due


def keep_time_zones(of: Iterable[type[models.Model]]) -> None:
    for field in (field for model in of for field in model._meta.fields):
        if type(field) is models.DateTimeField:
            field.__class__ = _UtcDateTime
