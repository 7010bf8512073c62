"""The table of side effects: those that were made or may have been, and which step accounts for each."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from django.db.models import Q, QuerySet

from holdshort.runs.apps import runs_app
from holdshort.runs.db import backend, statements
from holdshort.runs.enums import StepKind
from holdshort.runs.journal.transitions import Transition, transition
from holdshort.runs.labels import RUNS
from holdshort.runs.models import Effect, EffectPlace, EffectState, JournalEntry, Run
from holdshort.runs.operations import scopes
from holdshort.runs.operations.gatekeeper import withdraw_gates
from holdshort.runs.sdk.context import StepContext
from holdshort.runs.state import payloads
from holdshort.runs.values import Json, loads

STANDING = (EffectState.DONE, EffectState.POSSIBLY_DONE)


@dataclass(frozen=True)
class Call:
    """One call of an action."""

    effect: str
    key: str
    number: int
    doubted: bool  # an earlier call with this key may have gone through


def detached(run: Run, action: str) -> QuerySet[Effect]:
    """Returns this action's effects, anywhere in the run's tree, that no step accounts for, oldest first."""
    return Effect.objects.filter(root=run.root, place=EffectPlace.DETACHED, action=action).order_by("at", "id")


def any_detached(run: Run, action: str) -> bool:
    """Returns whether `detached` has any rows. Every action calls this, so it bypasses the ORM."""
    query = f"SELECT 1 FROM {RUNS}_effect WHERE root = %s AND place = %s AND action = %s LIMIT 1"
    return bool(backend.execute(query, [run.root, str(EffectPlace.DETACHED), action]).fetchall())


def equal_to(among: QuerySet[Effect], fingerprint: str, *, or_proposed: bool) -> Effect | None:
    """Returns a standing effect that this proposal would repeat. It prefers these exact arguments, then a done one."""
    equal = Q(ran=fingerprint) | Q(proposed=fingerprint) if or_proposed else Q(ran=fingerprint)
    found = among.filter(equal, state__in=STANDING)
    return min(found, key=lambda e: (e.ran != fingerprint, e.state != EffectState.DONE), default=None)


def unfinished(among: QuerySet[Effect], fingerprint: str) -> Effect | None:
    """Returns an earlier call with these exact arguments and no result. It prefers one that may have gone through."""
    found = among.filter(ran=fingerprint).exclude(state__in=(EffectState.DONE, EffectState.UNDONE))
    return found.order_by("-state").first()


def update(effect: str, **fields: Any) -> None:
    statements.update(Effect, effect, fields)


def attach(effect: Effect, run: Run, step: int, **fields: Any) -> None:
    update(effect.id, run_id=run.id, step=step, place=EffectPlace.ATTACHED, **fields)


def any_of(run: Run) -> bool:
    """Returns whether the run has an effect. An abort asks for each child of a map, so this skips the ORM."""
    return bool(backend.execute(f"SELECT 1 FROM {RUNS}_effect WHERE run_id = %s LIMIT 1", [run.id]).fetchall())


def detach(run: Run, step: int | None = None) -> None:
    """Detaches the unfinished effects of a run or step that has ended, so that the next equal proposal finds them."""
    left = run.effects.filter(place=EffectPlace.ATTACHED).filter(
        ~Q(state=EffectState.DONE) | Q(result=[]) | Q(undo_started=True)
    )
    (left if step is None else left.filter(step=step)).update(place=EffectPlace.DETACHED)


def writes_of(effect: Effect) -> dict[str, Any]:
    """Returns the fields of what the effect's action wrote, from the entries of the last step that had the effect.

    The rewind that set that step aside retracted its shared writes, so they are to be made again too.
    """
    kinds = (
        payloads.Kind.ACTION_STARTED,
        payloads.Kind.DOUBT_INHERITED,
        payloads.Kind.STEP_COMPLETED,
        payloads.Kind.LATE_RESULT,
    )
    rows = JournalEntry.objects.filter(run=effect.run_id, step=effect.step, kind__in=kinds).order_by("seq")
    found: dict[str, Any] = {"writes": [], "shared_writes": []}
    called = None  # the result of a call does not name its effect again
    for payload in map(loads, rows.values_list("payload", flat=True)):
        called = payload.get("effect") or (called if payload.get("type") == StepKind.ACTION else None)
        if called == effect.id:
            found = {name: payload.get(name) or earlier for name, earlier in found.items()}
    again = [{name: write[name] for name in ("scope", "key", "value")} for write in found["shared_writes"]]
    return found | {"shared_writes": again}


@contextmanager
def locked(effect: str) -> Iterator[Transition]:
    """Locks the run that made an effect, and the later run of its chain to which the effect may have been carried."""
    owners = Effect.objects.filter(id=effect).values_list("root", "run")
    while True:
        root, run = owners.get()
        with transition(root), transition(run) as tx:
            if owners.get() == (root, run):
                yield tx
                return


def record_late(tx: Transition, call: Call, result: list[Json], wrote: StepContext, *, actor: str) -> None:
    """Records a call that returned after its worker lost the run or timed out. `result` is empty if unstorable."""
    effect = Effect.objects.get(id=call.effect)
    owner = tx.other(effect.run_id)
    entry = payloads.LateResult(name=effect.action, effect=effect.id, output=result[0] if result else None)
    entry.writes, entry.labels = list(wrote.writes.values()), sorted(wrote.labels)
    entry.masked = any("labels" in write for write in entry.writes)
    entry.shared_reads, entry.shared_writes = list(wrote.shared_reads.values()), list(wrote.shared_writes.values())

    if call.number < effect.calls and not effect.idempotent and effect.state != EffectState.NOT_DONE:
        # An operator said that this call had not happened, and another was made. Now there are two.
        effect.id = entry.effect = f"{effect.id}+{call.number}"
        effect.state, effect.place = EffectState.DONE, EffectPlace.DETACHED
        effect.result, effect.undo_started = result, False
        effect.save()
        entry.stands = True
    elif effect.state == EffectState.UNDONE and not effect.result:
        # It was marked undone while it was in doubt, and now it has happened.
        update(effect.id, state=EffectState.DONE, place=EffectPlace.DETACHED, result=result)
        entry.stands = True
    elif effect.state in (EffectState.POSSIBLY_DONE, EffectState.NOT_DONE):
        entry.stands = effect.place != EffectPlace.ATTACHED
        entry.settles = not entry.stands and bool(result)
        if entry.stands or entry.settles:
            update(effect.id, state=EffectState.DONE, result=result)
        if entry.settles:
            scopes.record_reads(owner, effect.step, entry.shared_reads)
            withdraw_gates(owner, "The action's result arrived after all.", step=effect.step)
    owner.append(entry, actor=actor, step=effect.step)
    if entry.stands:
        alarm(owner, effect, "went through late, and no step accounts for it.")


def alarm(tx: Transition, effect: Effect, what_happened: str) -> None:
    """Raises an alarm about the effect. Its title may hold sensitive values, so a masked run gives only the action."""
    runs_app().gatekeeper.alarm(tx, f"“{effect.action if tx.life.masked else effect.title}” {what_happened}")
