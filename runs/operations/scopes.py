"""Changes shared memory: writes and retracts versions, and records which steps read them.

Locks are taken in this order: a run's tree, the retraction lock, and scopes by name. A retraction holds the retraction
lock alone. A step's commit and an action's start share it, so each either sees a retraction whole or is seen by it.
"""

from collections.abc import Collection, Iterable, Sequence
from itertools import count

from django.db.models import Q, QuerySet

from holdshort.runs.db import backend, statements
from holdshort.runs.db.clock import clock
from holdshort.runs.journal.hooks import announce_change
from holdshort.runs.journal.store import for_team
from holdshort.runs.journal.transitions import Transition
from holdshort.runs.labels import RUNS
from holdshort.runs.models import JournalEntry, MemoryRead, MemoryVersion, Pruned, Run, Scope
from holdshort.runs.operations.gatekeeper import Proposal
from holdshort.runs.queries import exposure
from holdshort.runs.queries.exposure import Cause, Exposure
from holdshort.runs.state import payloads
from holdshort.runs.state.entries import chain
from holdshort.runs.state.shared_memory import RETRACTION
from holdshort.runs.values import Json, dumps, plain

WRITTEN, RETRACTED = "memory_written", "memory_retracted"
"""The kinds of entry in a scope's journal."""


WRITE = "shared.put"
"""The name of a write as an action, at its gate."""


def proposal(scope: str, key: str, value: Json, workflow: str, labels: Iterable[str]) -> Proposal:
    """Returns a write of an encoded value as policies judge it."""
    arguments = {"scope": scope, "key": key, "value": plain(value)}
    return Proposal(workflow=workflow, action=WRITE, scope=scope, arguments=arguments, labels=frozenset(labels))


def hold_off_retractions() -> None:
    backend.serialize("retractions", shared=True)


def lock_for_retraction() -> None:
    backend.serialize("retractions")


def lock(names: Iterable[str]) -> None:
    for name in sorted(set(names)):
        backend.serialize(f"scope {name}")


def current(scope: str, key: str) -> MemoryVersion | None:
    return next(iter(statements.select(MemoryVersion, "scope_id = %s AND key = %s AND current", [scope, key])), None)


def write(new: MemoryVersion, value: Json, *, actor: str, reason: str = "") -> None:
    """Appends an encoded value to a locked scope, and completes and saves its row, `new`. A key keeps its labels."""
    scope, newest = _found_or_new(new.scope_id), "scope_id = %s AND key = %s ORDER BY version DESC LIMIT 1"
    last = next(iter(statements.select(MemoryVersion, newest, [scope.name, new.key])), None)
    before = last if not last or last.current else current(scope.name, new.key)
    new.version, new.labels = last.version + 1 if last else 1, sorted({*new.labels, *(last.labels if last else ())})
    new.team = new.team or (before.team if before else "")
    scope.size, scope.masked = scope.size + (before is None), scope.masked or bool(new.labels)
    more = {"labels": new.labels, "run": new.run, "step": new.step, "author": new.author}
    said = {"key": new.key, "reason": reason, "version": new.version, "value": value}
    _append(scope, WRITTEN, for_team(new.team, said | {name: part for name, part in more.items() if part}), actor)
    if before:
        _set_current(before, False, scope)
    new.seq, new.changed_in, new.at = scope.head, scope.head, scope.changed_at
    new.save(force_insert=True)


def write_from(
    tx: Transition, step: int, name: str, write_: payloads.SharedWrite, *, waived: Collection[str], actor: str
) -> MemoryVersion:
    """Makes a step's write, under both locks. It is in doubt if a retracted version has reached the step."""
    root = tx.other(tx.run.root).run
    new = MemoryVersion(scope_id=write_["scope"], key=write_["key"], author=f"step:{name}", run=tx.run.id, step=step)
    new.labels, new.family = [*tx.life.labels, *write_.get("labels", ())], exposure.family(root)
    new.team = tx.run.team
    new.position = list(exposure.position(tx.run, root, step))
    if cause := doubted_read(tx, step, waived):
        new.doubt = cause.read.doubt
    write(new, write_["value"], actor=actor)
    return new


def record_reads(tx: Transition, step: int, reads: Sequence[payloads.SharedRead]) -> None:
    """Adds the step to the readers of these versions, unless an earlier attempt has."""
    if not (ids := {read["id"] for read in reads if read["id"]}):
        return
    hold_off_retractions()
    among, values = backend.among(ids, "bigint")
    unrecorded = backend.execute(
        f"SELECT id, doubt FROM {RUNS}_memoryversion v WHERE id {among} "
        f"AND NOT EXISTS (SELECT 1 FROM {RUNS}_memoryread r "
        "WHERE r.run = %s AND r.step = %s AND NOT r.set_aside AND r.version_id + 0 = v.id)",  # + 0: use the run's index
        [values, tx.run.id, step],
    ).fetchall()
    root, now = tx.other(tx.run.root).run, clock.now()
    place = {"family": exposure.family(root), "position": list(exposure.position(tx.run, root, step)), "at": now}
    statements.insert(
        [
            MemoryRead(version_id=id, doubt=doubt, run=tx.run.id, team=root.team, step=step, **place)
            for id, doubt in unrecorded
        ]
    )


def doubted_read(tx: Transition, step: int, waived: Collection[str]) -> Cause | None:
    """Returns a read that has reached this step, of a version that is retracted or relies on a retracted one."""
    hold_off_retractions()
    root = tx.other(tx.run.root).run
    query = f"SELECT DISTINCT doubt FROM {RUNS}_memoryread WHERE family = %s AND doubt IS NOT NULL AND NOT set_aside"
    for (doubt,) in sorted(backend.execute(query, [family := exposure.family(root)]).fetchall()):
        if f"{RETRACTION}{doubt}" not in waived:
            reads = statements.select(MemoryRead, "family = %s AND doubt = %s AND NOT set_aside", [family, doubt])
            if cause := Exposure(reads).cause(family, exposure.position(tx.run, root, step)):
                return cause
    return None


def retract(versions: Sequence[MemoryVersion], *, reason: str, actor: str) -> None:
    """Retracts versions, newest first, and puts all that relies on them in doubt. Take the retraction lock first."""
    lock(version.scope_id for version in versions)
    for version in sorted(versions, key=lambda version: -version.pk):
        scope, was_current = _found_or_new(version.scope_id), current(version.scope_id, version.key) == version
        restored = restored_without(version) if was_current else None
        scope.size -= was_current and not restored
        said = {"key": version.key, "reason": reason, "version": version.version}
        _append(
            scope, RETRACTED, for_team(version.team, said | ({"restored": restored.version} if restored else {})), actor
        )
        version.retracted_in, version.doubt = scope.head, version.pk
        version.save(update_fields=["retracted_in", "doubt"])
        _set_current(version, False, scope)
        if restored:
            _set_current(restored, True, scope)
    done: set[int] = set()
    for version in sorted(versions, key=lambda version: version.pk):
        found = exposure.spread([version.pk], skip=done)
        done.update(each.pk for each in found.derived)
        for ids in backend.chunks(each.pk for each in (version, *found.derived)):
            MemoryVersion.objects.filter(id__in=ids).update(doubt=version.pk)
            MemoryRead.objects.filter(version__in=ids).update(doubt=version.pk)


def restored_without(version: MemoryVersion) -> MemoryVersion | None:
    """Returns the version that the key has once this one is retracted."""
    others = MemoryVersion.objects.filter(scope=version.scope_id, key=version.key, retracted_in=None)
    return others.exclude(id=version.pk).order_by("-version").first()


def steps_from(run: Run, from_step: int, siblings: Sequence[int], children: Sequence[Run] = ()) -> list[Q]:
    """Returns filters that together match the reads or versions of the steps and children that a rewind sets aside."""
    own = Q(run=run.id) & (Q(step__gte=from_step) | Q(step__in=siblings))
    return [own, *(Q(run__in=ids) for ids in backend.chunks(child.id for child in children))]


def written_by(tx: Transition, steps: Sequence[Q]) -> list[MemoryVersion]:
    """Returns the versions that these steps of a run's tree wrote, and that are not retracted yet."""
    ours: QuerySet[MemoryVersion] = MemoryVersion.objects.filter(
        family=exposure.family(tx.other(tx.run.root).run), retracted_in=None
    )
    return [version for wanted in steps for version in ours.filter(wanted).order_by("id")]


def set_reads_aside(steps: Sequence[Q]) -> None:
    for wanted in steps:
        MemoryRead.objects.filter(wanted, set_aside=False).update(set_aside=True)


def _found_or_new(name: str) -> Scope:
    for scope in statements.select(Scope, "name = %s", [name]):
        return scope
    # The id of a pruned journal stays taken, so a scope that is written again gets another.
    journals = (f"scope {name}" if number == 1 else f"scope#{number} {name}" for number in count(1))
    journal = next(journal for journal in journals if not statements.get(Pruned, journal))
    return Scope.objects.create(name=name, journal=journal, changed_at=clock.now())


def _append(scope: Scope, kind: str, payload: dict[str, Json], actor: str) -> None:
    entry = chain(scope.hash, scope.journal, scope.head + 1, kind, None, actor, clock.now(), dumps(payload))
    statements.insert([JournalEntry(**entry._asdict())])
    scope.head, scope.hash, scope.changed_at = entry.seq, entry.hash, entry.at
    scope.save(force_update=True)
    announce_change(scope.journal)


def _set_current(version: MemoryVersion, current: bool, scope: Scope) -> None:
    version.current, version.changed_in = current, scope.head
    version.save(update_fields=["current", "changed_in"])
