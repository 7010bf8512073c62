"""The client's calls for schedules."""

from collections.abc import Mapping
from typing import Any

from holdshort.client.connection import Connection, Record
from holdshort.client.serializers import given


class ScheduleCalls(Connection):
    """In these calls a `key` is an id or a name, and a change is refused if its `version` is out of date."""

    def schedules(self, *, limit: int | None = None) -> list[Record]:
        return self._list("/schedules", limit)

    def schedule(self, key: int | str) -> Record:
        return self.request("GET", self._path_of("schedules", key))

    def add_schedule(self, /, name: str, workflow: str, input: Mapping[str, Any] | None = None, **parts: Any) -> Record:
        """Adds a schedule. It needs `cron` or `every`, and takes `timezone`, `overlap` and `catch_up`."""
        return self.request("POST", "/schedules", given(name=name, workflow=workflow, input=input, **parts))

    def change_schedule(self, key: int | str, /, **parts: Any) -> Record:
        """Changes the given parts of a schedule. None resets a part to its default."""
        return self.request("PATCH", self._path_of("schedules", key), parts)

    def pause_schedule(self, key: int | str, reason: str | None = None) -> Record:
        return self.request("POST", f"{self._path_of('schedules', key)}/pause", given(reason=reason))

    def resume_schedule(self, key: int | str, reason: str | None = None) -> Record:
        return self.request("POST", f"{self._path_of('schedules', key)}/resume", given(reason=reason))

    def run_schedule(self, key: int | str, reason: str | None = None) -> Record:
        """Starts one more run now, and returns that run."""
        return self.request("POST", f"{self._path_of('schedules', key)}/run", given(reason=reason))

    def delete_schedule(self, key: int | str, *, version: int | None = None) -> None:
        self.request("DELETE", self._path_of("schedules", key), version=version)
