"""Refuses a change to a user, policy, alert rule, channel, window or schedule that has changed since it was read.

Each of them has a `version`. The system journal's entries about one carry its `id` and the `version` that they made,
which is how an error can say who changed what.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import takewhile
from typing import Any, TypeVar

from django.db.models import Q

from holdshort.runs.enums import SYSTEM
from holdshort.runs.errors import Conflict, NotFound
from holdshort.runs.models import JournalEntry
from holdshort.runs.values import Json, dumps, loads, printable

Row = TypeVar("Row")

_MAX_LISTED = 5  # changes in one error; the rest are only counted


class Stale(Conflict):
    """The version that was seen is out of date. `version` is the current one, or None after a deletion."""

    def __init__(self, message: str, *, version: int | None, by: str = "") -> None:
        super().__init__(message, state="deleted" if version is None else f"version {version}", by=by)
        self.version = version


@dataclass(frozen=True)
class Setting:
    """A kind of setting, and the kinds of the system journal's entries about it."""

    noun: str
    added: str
    changed: str = ""
    deleted: str = ""
    identity: str = "id"  # the field that an entry and its row have in common


USER = Setting("user", "user_added", "user_changed", identity="name")
POLICY = Setting("policy", "policy_added", "policy_changed", "policy_deleted", identity="name")
ALERT_RULE = Setting("alert rule", "alert_rule_added", "alert_rule_changed", "alert_rule_deleted")
CHANNEL = Setting("channel", "channel_added", "channel_changed", "channel_deleted")
SCHEDULE = Setting("schedule", "schedule_added", "schedule_changed", "schedule_deleted")
WINDOW = Setting("maintenance window", "maintenance_scheduled", deleted="maintenance_cancelled")


@dataclass(frozen=True)
class Change:
    """One entry of the system journal about a setting."""

    setting: Setting
    entry: JournalEntry
    payload: dict[str, Json]

    def __str__(self) -> str:
        actor, name = self.entry.actor, self.payload.get("name")
        what = f"the {self.setting.noun} “{name}”" if name else f"{self.setting.noun} {self.payload['id']}"
        if self.entry.kind == self.setting.changed:
            return f"{actor} changed {what}: {', '.join(self._details())}."
        return f"{actor} {'added' if self.entry.kind == self.setting.added else 'deleted'} {what}."

    def _details(self) -> Iterator[str]:
        payload = self.payload
        if self.setting == CHANNEL:  # its target is a secret
            yield f"a new target, at {payload['destination']}"
        elif self.setting == USER:
            for field, change in payload["changes"].items():
                switched = "enabled" if change["to"] else "disabled"
                yield from [switched] if field == "is_active" else _differences(change["from"], change["to"], field)
            yield from ["a new password"] * payload["password"]
        elif self.setting == SCHEDULE:  # its input may be sensitive
            yield from _differences(payload["before"], payload["schedule"], "")
            yield from ["a new input"] * payload["new_input"]
        else:
            yield from _differences(payload["before"], payload["policy" if self.setting == POLICY else "rule"], "")


def current(setting: Setting, find: Callable[[str], Row], key: str, seen: int | None, *visible: Q) -> Row:
    """Returns the row that `find` gives for the key, unless the version `seen` is out of date. None checks nothing.

    Call it under the lock that guards the change. The error quotes only the entries that pass the `visible` filters.
    """
    try:
        row: Any = find(key)
    except NotFound:
        field, value = ("id", int(key)) if key.isascii() and key.isdecimal() and len(key) < 18 else ("name", key)
        last = None if seen is None else next(_history(setting, field, value, *visible), None)
        if last and last.entry.kind == setting.deleted:
            raise _stale([last], None) from None
        raise
    if seen is not None and seen != row.version:
        history = _history(setting, setting.identity, getattr(row, setting.identity), *visible)
        since = list(takewhile(lambda change: change.payload.get("version", 0) > seen, history))
        if not since:
            raise Stale(f"This {setting.noun} is at version {row.version}, not {seen}.", version=row.version)
        raise _stale(since, row.version)
    found: Row = row
    return found


def first(setting: Setting, name: str) -> int:
    """Returns the version that a new row starts at: one past the last version of a deleted row of that name."""
    last = next(_history(setting, "name", name), None)
    return int(last.payload.get("version", 1)) + 1 if last else 1


def of_all() -> int:
    """Returns a version of all settings together, for a change to many: the length of the system journal."""
    return JournalEntry.objects.filter(run=SYSTEM).order_by("-seq").values_list("seq", flat=True).first() or 0


def require_unchanged(setting: Setting, names: Iterable[str] | None, seen: int | None) -> None:
    """Raises `Stale` if a setting of these names (any, for None) has changed since `of_all` returned `seen`."""
    if seen is not None:
        wanted = None if names is None else set(names)
        since = [c for c in _changes(setting, seq__gt=seen) if wanted is None or c.payload["name"] in wanted]
        if since:
            raise _stale(since, of_all())


def _history(setting: Setting, field: str, value: Json, *visible: Q) -> Iterator[Change]:
    found = _changes(setting, *visible, payload__contains=printable(f'"{field}":{dumps(value)}'))
    return (change for change in found if change.payload.get(field) == value)


def _changes(setting: Setting, *visible: Q, **filters: Any) -> Iterator[Change]:
    """Yields the changes to this kind of setting, newest first."""
    kinds = (setting.added, setting.changed, setting.deleted)
    for entry in JournalEntry.objects.filter(*visible, run=SYSTEM, kind__in=kinds, **filters).order_by("-seq")[:1000]:
        yield Change(setting, entry, loads(entry.payload))


def _stale(changes: list[Change], version: int | None) -> Stale:
    sentences = [printable(str(change), 600) for change in reversed(changes[:_MAX_LISTED])]
    if len(changes) > _MAX_LISTED:
        sentences.append(f"There were {len(changes) - _MAX_LISTED:,} more changes.")
    return Stale(
        f"Meanwhile, {' '.join(sentences)} Your change was not made.", version=version, by=changes[0].entry.actor
    )


def _differences(before: Json, after: Json, path: str) -> Iterator[str]:
    if isinstance(before, dict) and isinstance(after, dict):
        for key in before | after:
            yield from _differences(before.get(key), after.get(key), f"{path}.{key}".lstrip("."))
    elif before != after:
        yield f"{path} from {_shown(before)} to {_shown(after)}"


def _shown(value: Json) -> str:
    if isinstance(value, list):
        return f"({', '.join(map(_shown, value))})" if value else "none"
    return "unset" if value is None else value if isinstance(value, str) else dumps(value)
