"""Model fields that both databases store byte for byte."""

from typing import TYPE_CHECKING, Any

from django.db import models

from holdshort.runs.values import Json, dumps, loads

if TYPE_CHECKING:
    _Field = models.Field[Any, Any]
else:
    _Field = models.Field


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
