"""Model fields that both databases store byte for byte."""

from collections.abc import Iterable
from datetime import datetime
from typing import TYPE_CHECKING, Any

from django.db import models

from holdshort.runs.db import backend
from holdshort.runs.values import Json, dumps, loads

if TYPE_CHECKING:
    _Field = models.Field[Any, Any]
    _DateTimeField = models.DateTimeField[Any, Any]
else:
    _Field = models.Field
    _DateTimeField = models.DateTimeField


class JsonText(_Field):
    """JSON kept as text. PostgreSQL's `jsonb` would reject some text, reorder keys and rewrite numbers."""

    def get_internal_type(self) -> str:
        return "TextField"

    def from_db_value(self, value: str, expression: object, connection: object) -> Json:
        return loads(value)

    def get_prep_value(self, value: Json) -> str:
        return dumps(value)

    def value_to_string(self, obj: models.Model) -> Any:
        """Gives Django's serializers the value itself, as `JSONField` does."""
        return self.value_from_object(obj)


class _UtcDateTime(_DateTimeField):
    """Stores and returns times as `DateTimeField` does with `USE_TZ`, in a project that has that off."""

    def get_db_prep_value(self, value: Any, connection: Any, prepared: bool = False) -> Any:
        value = value if prepared else self.get_prep_value(value)
        return backend.sqlite_time(value) if connection.vendor == "sqlite" and isinstance(value, datetime) else value

    def from_db_value(self, value: datetime | None, expression: object, connection: Any) -> datetime | None:
        return value and backend.in_utc(value, connection)

    def deconstruct(self) -> Any:
        name, _, *arguments = super().deconstruct()
        return name, "django.db.models.DateTimeField", *arguments  # so that no migration is due


def keep_time_zones(of: Iterable[type[models.Model]]) -> None:
    for field in (field for model in of for field in model._meta.fields):
        if type(field) is models.DateTimeField:
            field.__class__ = _UtcDateTime
