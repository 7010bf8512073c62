"""Reads shared memory for a user, with sensitive values masked."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from django.db.models import Count, Exists, OuterRef, Q, QuerySet

from holdshort.approvals.access import masks, permissions
from holdshort.approvals.access.masker import Masker
from holdshort.approvals.access.models import User
from holdshort.runs.apps import runs_app
from holdshort.runs.db.backend import JsonPart
from holdshort.runs.enums import MASK
from holdshort.runs.models import JournalEntry, MemoryRead, MemoryVersion, Scope
from holdshort.runs.queries import exposure, pagination
from holdshort.runs.queries import scopes as scope_queries
from holdshort.runs.queries.pagination import Page
from holdshort.runs.search.sources import in_json, words
from holdshort.runs.values import Json, loads, plain, printable

MAX_FOUND = 500
MAX_AFFECTED = 500  # the most runs, and the most entries, that a preview lists


@dataclass(frozen=True)
class Name:
    scope: str
    key: str
    version: int

    @classmethod
    def of(cls, row: MemoryVersion) -> "Name":
        return cls(row.scope_id, row.key, row.version)


@dataclass(frozen=True)
class Retraction:
    by: str
    reason: str
    at: datetime


@dataclass(kw_only=True)
class Entry:
    """One version of a shared entry."""

    id: int
    scope: str
    key: str
    version: int
    value: Json  # plain
    author: str
    run: str | None
    step: int | None
    at: datetime
    reason: str
    labels: list[str]
    team: str | None
    masked: bool
    current: bool
    retracted: Retraction | None
    relies_on: Name | None  # a retracted version that its writer had read
    journal: str = field(repr=False)
    stored: Json = field(repr=False)  # encoded, or None if it is masked


@dataclass(kw_only=True)
class Reader:
    """A run that relies on a version."""

    run: str
    workflow: str
    status: str  # or `pruned`
    step: int | None  # None if it has the value from another run of its tree or chain
    read_by: str  # the run that read it
    read: Name
    at: datetime
    set_aside: bool
    actions: list[dict[str, Json]]  # what the run did afterwards


@dataclass(kw_only=True)
class Impact:
    """All that relies on a version. The lists are cut at `MAX_AFFECTED`, and the counts are not."""

    readers: list[Reader]  # the unfinished ones first
    unfinished: int
    finished: int
    derived: list[Entry]  # the versions that those runs wrote since
    derived_count: int


def scopes(user: User, *, query: str = "", cursor: str | None = None, limit: int = 50) -> Page[Scope]:
    """Returns a page of the scopes, by name. Each word of `query` must be in the name."""
    _require_read(user)
    named = scope_queries.among(permissions.of_teams(user)).filter(*(Q(name__icontains=word) for word in words(query)))
    page = pagination.page(named, ("name",), cursor=cursor, limit=limit)
    _count_visible(user, page.items)
    return page


def scope(user: User, name: str) -> Scope:
    _require_read(user)
    _count_visible(user, [found := scope_queries.get(name, permissions.of_teams(user))])
    return found


def is_masked(user: User, found: Scope) -> bool:
    return found.masked and bool(Masker(user).hidden_scopes([found.journal]))


def entries(user: User, *, scope: str = "", query: str = "", cursor: str | None = None, limit: int = 50) -> Page[Entry]:
    """Returns a page of current entries, by key. A `query` within one scope ranks them as a step's search does.

    Without a scope, each word of `query` must be in an entry's key or value. A masked value is never searched.
    """
    _require_read(user)
    rows = _versions(user).filter(current=True, **({"scope": printable(scope)} if scope else {}))
    if scope and query.strip():
        journals = Scope.objects.filter(name=printable(scope)).values_list("journal", flat=True)
        revealed = not Masker(user).hidden_scopes(list(journals))
        teams, wanted = permissions.teams(user), min(pagination.span(cursor, limit)[1] + 1, MAX_FOUND)
        ids = runs_app().scope_search.by_words(printable(scope), query, wanted, sensitive=revealed, teams=teams)
        ranked = pagination.part(ids, cursor=cursor, limit=limit)
        found = _versions(user).filter(current=True).in_bulk(ranked.items)  # naming the scope would make SQLite scan it
        return _page(user, Page([found[id] for id in ranked.items if id in found], ranked.next))
    for word in words(query):
        written = JournalEntry.objects.filter(run=OuterRef("scope__journal"), seq=OuterRef("seq"))
        in_value = written.alias(value=JsonPart("payload", "value")).filter(
            payload__icontains=in_json(word), value__icontains=in_json(word)
        )
        rows = rows.filter(Q(key__icontains=word) | Q(Exists(in_value), labels=[]))
    return _page(user, pagination.page(rows, ("key",) if scope else ("-id",), cursor=cursor, limit=limit))


def entry(user: User, scope: str, key: str, version: int | None = None) -> Entry:
    """Returns one version: by default the current one, or the newest if all are retracted."""
    _require_read(user)
    return shown(user, [scope_queries.version(scope, key, version, permissions.of_teams(user))])[0]


def history(user: User, scope: str, key: str, *, cursor: str | None = None, limit: int = 50) -> Page[Entry]:
    """Returns a page of an entry's versions, newest first."""
    _require_read(user)
    rows = _versions(user).filter(
        scope=scope, key=scope_queries.version(scope, key, None, permissions.of_teams(user)).key
    )
    return _page(user, pagination.page(rows, ("-version",), cursor=cursor, limit=limit))


def left_without(user: User, id: int) -> Entry | None:
    """Returns the version that the key has once the version with this id is retracted."""
    _require_read(user)
    row = MemoryVersion.objects.get(id=id)
    others = _versions(user).filter(scope=row.scope_id, key=row.key, retracted_in=None).exclude(id=id)
    return next(iter(shown(user, list(others.order_by("-version")[:1]))), None)


def among(user: User, ids: Iterable[int]) -> dict[int, Entry]:
    """Returns the versions with these ids. One whose scope was pruned is missing."""
    if not (wanted := set(ids)) or not permissions.has_permission(user, permissions.Permission.READ):
        return {}
    return {each.id: each for each in shown(user, list(_versions(user).filter(id__in=wanted)))}


def readers(user: User, read: Entry, *, cursor: str | None = None, limit: int = 50) -> Page[Reader]:
    """Returns a page of the steps that read this version, newest first."""
    _require_read(user)
    page = pagination.page(
        MemoryRead.objects.filter(permissions.of_teams(user), version=read.id), ("-id",), cursor=cursor, limit=limit
    )
    return Page(_readers(user, exposure.readers(page.items)), page.next)


def count_readers(user: User, read: Entry) -> int:
    _require_read(user)
    return MemoryRead.objects.filter(permissions.of_teams(user), version=read.id).count()


def impact(user: User, id: int, *, limit: int = MAX_AFFECTED) -> Impact:
    """Returns the runs and entries that rely on the version with this id, which its retraction would reach."""
    _require_read(user)
    spread = exposure.spread([id])
    spread.derived = [version for version in spread.derived if permissions.is_in(user, version.team)]
    reached = exposure.reached([read for read in spread.reads if permissions.is_in(user, read.team)])
    unfinished = sum(reader.is_unfinished for reader in reached)
    derived = _versions(user).filter(id__in=[each.pk for each in spread.derived[:limit]]).order_by("id")
    return Impact(
        readers=_readers(user, reached[:limit]),
        unfinished=unfinished,
        finished=len(reached) - unfinished,
        derived=shown(user, list(derived)),
        derived_count=len(spread.derived),
    )


def shown(user: User, rows: Sequence[MemoryVersion]) -> list[Entry]:
    """Returns these versions with their values, masked for the user."""
    written = scope_queries.entries((row.scope, seq) for row in rows for seq in (row.seq, row.retracted_in) if seq)
    hidden = Masker(user).hidden_scopes({row.scope.journal for row in rows if row.labels})
    sources = MemoryVersion.objects.in_bulk({row.doubt for row in rows if row.doubt and not row.retracted_in})
    found = []
    for row in rows:
        said, masked = loads(written[row.scope_id, row.seq].payload), bool(row.labels) and row.scope.journal in hidden
        taken_back = written.get((row.scope_id, row.retracted_in or 0))
        source = None if taken_back else sources.get(row.doubt)
        found.append(
            Entry(
                **{name: getattr(row, name) for name in ("id", "key", "version", "author", "step", "at", "labels")},
                scope=row.scope_id,
                journal=row.scope.journal,
                value=MASK if masked else plain(said["value"]),
                stored=None if masked else said["value"],
                run=row.run or None,
                team=row.team or None,
                reason=said["reason"],
                masked=masked,
                current=row.current,
                retracted=_retraction(taken_back) if taken_back else None,
                relies_on=Name.of(source) if source else None,
            )
        )
    return found


def _count_visible(user: User, found: Sequence[Scope]) -> None:
    """Takes other teams' entries out of the sizes of these copies."""
    if (seen := permissions.teams(user)) is not None:
        hidden = MemoryVersion.objects.filter(scope__in=found, current=True, team__gt="").exclude(team__in=seen)
        counts = dict(hidden.values_list("scope").annotate(Count("id")))
        for each in found:
            each.size -= counts.get(each.name, 0)


def _retraction(row: JournalEntry) -> Retraction:
    return Retraction(row.actor, loads(row.payload)["reason"], row.at)


def _page(user: User, page: Page[MemoryVersion]) -> Page[Entry]:
    page = page.within_budget(scope_queries.sizes(page.items))
    return Page(shown(user, page.items), page.next)


def _readers(user: User, found: Sequence[exposure.Reader]) -> list[Reader]:
    exposure.add_actions(found)
    hidden = Masker(user).hidden([reader.id for reader in found if reader.actions])
    versions = MemoryVersion.objects.in_bulk({reader.read.version_id for reader in found})
    return [
        Reader(
            run=reader.id,
            workflow=reader.run.workflow if reader.run else "",
            status=reader.run.status if reader.run else "pruned",
            step=reader.read.step if reader.read.run == reader.id else None,
            read_by=reader.read.run,
            read=Name.of(versions[reader.read.version_id]),
            at=reader.read.at,
            set_aside=reader.read.set_aside,
            actions=[
                {"step": effect.step, "action": effect.action, "state": effect.state}
                | {"title": masks.title(effect.action) if reader.id in hidden else effect.title}
                for effect in reader.actions
            ],
        )
        for reader in found
    ]


def _versions(user: User) -> QuerySet[MemoryVersion]:
    return MemoryVersion.objects.filter(permissions.of_teams(user)).select_related("scope").defer("position")


def _require_read(user: User) -> None:
    permissions.require(user, permissions.Permission.READ)
