"""An operator's changes to shared memory: checked for permission, and recorded under the operator's name."""

from collections.abc import Sequence
from dataclasses import dataclass

from holdshort.approvals import memory_queries
from holdshort.approvals.access import permissions
from holdshort.approvals.access.models import Reveal, User
from holdshort.approvals.access.permissions import Permission
from holdshort.approvals.gates import attachment_queries, requirements
from holdshort.approvals.gates.requirements import Approver
from holdshort.approvals.memory_queries import Entry, Impact
from holdshort.approvals.policies import evaluator, store
from holdshort.approvals.run_operations import REVEALED_FOR
from holdshort.runs.db import backend
from holdshort.runs.db.clock import clock
from holdshort.runs.errors import Conflict, Forbidden, require_previewed
from holdshort.runs.journal import store as journal
from holdshort.runs.models import MemoryVersion
from holdshort.runs.operations import reasons, scopes
from holdshort.runs.operations.start import storable
from holdshort.runs.queries import scopes as scope_queries
from holdshort.runs.state.memory import check_key
from holdshort.runs.state.shared_memory import check_scope
from holdshort.runs.values import Json, digest, plain, reshape
from holdshort.runs.values.origins import Tree


@dataclass(frozen=True, kw_only=True)
class Write:
    scope: str
    key: str
    value: Json  # plain. It takes the types of the value that it replaces
    reason: str | None = None
    version: int | None = None  # the current version that the operator saw, or 0 for none
    retract: bool = False  # whether that version was wrong, and not only out of date
    tree: Tree = None  # from a form: see `values.origins`
    digest: str | None = None  # of the preview. Any other write is then refused


@dataclass(frozen=True)
class Retracted:
    entry: Entry
    current: Entry | None  # the version that the key has afterwards
    impact: Impact


def preview_write(user: User, asked: Write) -> tuple[Json, str]:
    """Returns the plain value that a write would store, and the digest that the write must carry."""
    value = _checked(user, asked)[1]
    return plain(value), _digest(asked, value)


def write(user: User, asked: Write) -> Entry:
    reason = reasons.checked(asked.reason, needed_to="write to shared memory")
    check_scope(asked.scope)
    with backend.atomic():
        if asked.retract:
            scopes.lock_for_retraction()
        scopes.lock([asked.scope])
        before, value = _checked(user, asked)
        require_previewed(asked.digest, _digest(asked, value))
        new = MemoryVersion(scope_id=asked.scope, key=asked.key, author=user.name)
        new.team = "" if before else _team_of_scope(user, asked.scope)
        scopes.write(new, value, actor=user.name, reason=reason)
        if asked.retract and before:
            scopes.retract([before], reason=reason, actor=user.name)
    return memory_queries.shown(user, [new])[0]


def retract(
    user: User, scope: str, key: str, *, reason: str | None, version: int | None = None, dry_run: bool = False
) -> Retracted:
    """Retracts a version, by default the current one. A dry run says what that would do."""
    permissions.require(user, Permission.INTERVENE)
    reason = reasons.checked(reason, needed_to="" if dry_run else "retract an entry")
    row = _retractable(user, scope, key, version)
    if not dry_run:
        with backend.atomic():
            scopes.lock_for_retraction()
            scopes.lock([scope])
            scopes.retract([row := _retractable(user, scope, key, version)], reason=reason, actor=user.name)
    (entry,) = memory_queries.shown(user, [row])
    return Retracted(entry, memory_queries.left_without(user, row.pk), memory_queries.impact(user, row.pk))


def reveal(user: User, name: str, *, reason: str | None = None) -> None:
    """Lets this user see the scope's sensitive values for `REVEALED_FOR`, and records that."""
    permissions.require(user, Permission.REVEAL)
    if not (scope := scope_queries.get(name, permissions.of_teams(user))).masked:
        raise Conflict(f"The scope {name!r} has no sensitive data, so nothing in it is masked.")
    said = {"scope": name, "reason": reasons.checked(reason)}
    team = scope.versions.filter(permissions.of_teams(user)).order_by("team").values_list("team", flat=True).first()
    with backend.atomic():
        Reveal.objects.create(user=user, root=scope.journal, until=clock.now() + REVEALED_FOR)
        journal.append_system_entry("scope_revealed", journal.for_team(team or "", said), actor=user.name)


def _checked(user: User, asked: Write) -> tuple[MemoryVersion | None, Json]:
    """Returns the version that the write replaces, and its own encoded value."""
    permissions.require(user, Permission.INTERVENE)
    check_scope(asked.scope)
    check_key(asked.key, field="key")
    before, value = scopes.current(asked.scope, asked.key), storable(asked.value, "value")
    if before and not permissions.is_in(user, before.team):
        raise Conflict(f"The key {asked.key!r} is taken. Choose another.")
    if asked.version not in (None, before.version if before else 0):
        now = f"{before.author} wrote version {before.version}" if before else "it has no value now"
        message = f"{asked.key!r} has changed since you saw it: {now}. Look at it again."
        raise Conflict(message, by=before.author if before else "")
    # The error for a value that does not fit the old type would tell something of a masked one.
    seen = None
    if before and (old := memory_queries.shown(user, [before])[0]) and not old.masked:
        seen, value = plain(old.stored), reshape(old.stored, asked.value, field="value", tree=asked.tree)
    attachment_queries.require_may_give(user, asked.value, "value", replaces=seen)
    _require_authority(user, asked.scope, asked.key, value, before.labels if before else [])
    return before, value


def _team_of_scope(user: User, scope: str) -> str:
    """Returns the team that has all of the scope's keys that the user can see, or "" if there is no such team."""
    seen = MemoryVersion.objects.filter(permissions.of_teams(user), scope=scope, current=True)
    first = seen.values_list("team", flat=True).first() or ""
    return first if first and not seen.exclude(team=first).exists() else ""


def _require_authority(user: User, scope: str, key: str, value: Json, labels: Sequence[str], more: str = "") -> None:
    """Refuses a write that the operator could not approve alone if a run had asked for it."""
    holds = evaluator.judge(store.rules(), scopes.proposal(scope, key, value, "", labels)).holds
    needed = [requirements.of(rule, opened_at=clock.now(), may_settle=False) for rule in holds]
    if lacking := requirements.needs(needed, [Approver(user.name, user.groups)], user.name):
        said = f"{more}A policy holds writes to {scope}, and you cannot approve one alone."
        raise Forbidden(" ".join([said, *lacking]))


def _retractable(user: User, scope: str, key: str, version: int | None) -> MemoryVersion:
    if (row := scope_queries.version(scope, key, version, permissions.of_teams(user))).retracted_in:
        told = scope_queries.retraction_of(row)
        raise Conflict(f"{told['by']} has retracted version {row.version} of {key!r} already.", by=told["by"])
    if row.current and (earlier := scopes.restored_without(row)):
        (restored,) = scope_queries.by_id([earlier.pk])
        more = f"This would bring back version {earlier.version}, unless you retract that first. "
        _require_authority(user, scope, key, restored.value, restored.labels, more)
    return row


def _digest(asked: Write, value: Json) -> str:
    return digest([asked.scope, asked.key, asked.version, asked.retract, value])
