"""Deletes whole finished trees of runs, or a scope, after recording their heads. Nothing else deletes entries."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any

from django.db.models import Exists, F, OuterRef, Q, QuerySet, Subquery

from holdshort.approvals.alerts.models import Alert
from holdshort.approvals.audit import job, seals, verification
from holdshort.approvals.audit.keys import Key
from holdshort.approvals.audit.models import SealedHead
from holdshort.approvals.gates.filters import SOURCES
from holdshort.approvals.gates.models import Decision, Gate
from holdshort.approvals.schedules.models import Schedule
from holdshort.runs.db import backend
from holdshort.runs.enums import ENDED, Status, scope_of
from holdshort.runs.errors import Conflict
from holdshort.runs.journal import store as journal
from holdshort.runs.models import (
    Effect,
    JournalEntry,
    MemoryRead,
    MemoryVector,
    MemoryVersion,
    Pruned,
    RateWait,
    Run,
    Scope,
    SentEvent,
    StoredFile,
)
from holdshort.runs.operations import attachments, scopes
from holdshort.runs.queries import scopes as scope_queries
from holdshort.runs.search import indexer
from holdshort.runs.state.payloads import Mark
from holdshort.runs.values import printable

Tree = list[Mark]
"""The heads of a root and its descendants, the root's first."""

_CHUNK = 200


def older_than(moment: datetime) -> list[Tree]:
    """Returns the trees in which every run ended before this moment."""
    recent = Run.objects.filter(root=OuterRef("id"), parent__isnull=False).exclude(status__in=ENDED, since__lt=moment)
    roots = Run.objects.filter(~Exists(recent), parent__isnull=True, status__in=ENDED, since__lt=moment)
    return list(_trees(list(roots.exclude(_still_needed()).order_by("id").values_list("id", flat=True))))


def one(run_id: str) -> Tree:
    run = Run.objects.filter(id=printable(run_id)).first()
    if run is None:
        raise journal.no_such_run(run_id)
    if run.parent_id:
        raise Conflict(f"Run {run.id} is a child, and a tree is pruned whole. Name its root, {run.root}.")
    if unfinished := _members([run.id]).exclude(status__in=ENDED).first():
        raise Conflict(f"Run {unfinished.id} is {unfinished.status}, and only finished runs are pruned.")
    if Run.objects.filter(_still_needed(), id=run.id).exists():
        raise Conflict(f"Run {run.id} has continued as a run that may still need its facts' checks or side effects.")
    return next(_trees([run.id]))


def scope(name: str) -> Mark:
    """Returns the head of a scope that may be pruned."""
    found = scope_queries.get(name)
    readers = MemoryRead.objects.filter(version__scope=found, set_aside=False).values("family")
    unfinished = Run.objects.exclude(status__in=ENDED).filter(Q(root__in=readers) | Q(chain__in=readers))
    if run := unfinished.first():
        raise Conflict(f"Run {run.id} is {run.status}, and may rely on the scope {name!r}. Let it end, or abort it.")
    return found.journal, found.head, found.hash


def prune_scope(head: Mark, *, actor: str) -> None:
    """Deletes a scope with all its versions. Raises `Conflict` if it has changed since `head` was read."""
    name, signer = scope_of(head[0]), seals.key()
    with backend.atomic():
        scopes.lock_for_retraction()
        scopes.lock([name])
        if scope(name) != head:
            raise Conflict(f"The scope {name!r} was changed meanwhile, so it was not pruned.")
        teams = MemoryVersion.objects.filter(scope=name).order_by("team").values_list("team", flat=True)
        _record([head], signer, actor, teams.first() or "")
        journals = Scope.objects.filter(name=name).values("journal")
        indexer.forget(journals, ())
        versions = MemoryVersion.objects.filter(scope=name)
        for table in (MemoryVersion, MemoryRead):  # an entry of another scope can no longer show why it is in doubt
            table.objects.filter(doubt__in=versions.values("id")).update(doubt=None)
        _delete_rows(
            MemoryVector.objects.filter(version__in=versions),
            MemoryRead.objects.filter(version__in=versions),
            versions,
            SealedHead.objects.filter(journal=head[0]),
            JournalEntry.objects.filter(run=head[0]),
            Scope.objects.filter(name=name),
        )
    seals.seal()
    attachments.delete_unused()


def require_intact() -> None:
    """Raises unless the trail verifies, so that pruning cannot be used to hide tampering."""
    seals.seal()
    if problem := job.verify().problem:
        raise Conflict(f"Nothing is pruned while the audit trail does not verify. {problem}")


def prune(trees: Sequence[Tree], *, actor: str) -> int:
    """Deletes the trees, except any that changed since it was chosen. Returns how many runs were deleted."""
    signer, deleted = seals.key(), 0
    for chosen in backend.chunks(trees, _CHUNK):
        with backend.atomic():
            roots = [tree[0][0] for tree in chosen]
            sensitive = Run.objects.filter(id__in=roots, masked=True).values("schedule")
            Schedule.objects.filter(id__in=sensitive).update(masked=True)  # its input stays masked without these runs
            list(Run.objects.filter(id__in=roots).select_for_update().order_by("id").values_list("id"))
            unchanged = [tree for tree in _trees(roots) if tree in chosen]
            if heads := [head for tree in unchanged for head in tree]:
                teams = dict(Run.objects.filter(id__in=roots).values_list("id", "team"))
                for team in sorted({teams[tree[0][0]] for tree in unchanged}):
                    _record(
                        [head for tree in unchanged if teams[tree[0][0]] == team for head in tree], signer, actor, team
                    )
                _delete(_members([tree[0][0] for tree in unchanged]))
                deleted += len(heads)
    seals.seal()
    attachments.delete_unused()
    return deleted


def _members(roots: Sequence[str]) -> QuerySet[Run]:
    return Run.objects.filter(Q(id__in=roots) | Q(root__in=roots, parent__isnull=False))


def _trees(roots: list[str]) -> Iterator[Tree]:
    for chunk in backend.chunks(roots, _CHUNK):
        trees: dict[str, Tree] = {}
        members = _members(chunk).order_by("path", "id")
        for root, run, head, hash in members.values_list("root", "id", "head", "hash"):
            trees.setdefault(root, []).append((run, head, hash))
        yield from trees.values()


def _still_needed() -> Q:
    """Returns a filter for the runs of a chain from which a run that may yet go on has guards or side effects."""
    open_ended = Run.objects.filter(chain__gt="").exclude(status=Status.COMPLETED)
    carried = Effect.objects.filter(root__in=open_ended.values("id")).exclude(run__root=F("root"))
    return Q(id__in=open_ended.values("continued_from")) | Q(id__in=carried.values("run__root"))


def _record(heads: Sequence[Mark], signer: Key, actor: str, team: str) -> None:
    signed = {"heads": heads, "key": signer.public, "signature": signer.sign(verification.pruning_digest(heads))}
    journal.append_system_entry(verification.PRUNED, journal.for_team(team, signed), actor=actor)
    Pruned.objects.bulk_create([Pruned(id=run) for run, _, _ in heads], batch_size=500)


def _delete(runs: QuerySet[Run]) -> None:
    ids = runs.values("id")
    indexer.forget(ids, SOURCES)
    StoredFile.objects.filter(run__in=ids.filter(masked=True)).update(masked=True)
    chain = Subquery(Run.objects.filter(id=OuterRef("id")).values("chain"))
    Pruned.objects.filter(id__in=ids.filter(chain__gt="")).update(chain=chain)
    _delete_rows(
        SentEvent.objects.filter(chain__in=runs.filter(chain__gt="", continued_as="").values("chain")),
        Decision.objects.filter(gate__run__in=ids),
        Gate.objects.filter(run__in=ids),
        Effect.objects.filter(run__in=ids),
        RateWait.objects.filter(run__in=ids),
        Alert.objects.filter(run__in=ids),
        SealedHead.objects.filter(journal__in=ids),
        JournalEntry.objects.filter(run__in=ids),
        runs,
    )


def _delete_rows(*tables: QuerySet[Any]) -> None:
    for rows in tables:
        # `delete()` would load every row to look for references, and refuse to delete a child with its parent.
        rows._raw_delete(rows.db)
