"""What the API gives."""

from typing import Any


class Record(dict[str, Any]):
    """A run, a gate or the like, as plain JSON: `run["status"]`, or just `run.status`."""

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(f"There is no field {name!r}. There are: {', '.join(self)}.") from None
