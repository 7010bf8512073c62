"""Continues a run as a new one, and finds the current run of such a chain."""

from collections.abc import Iterator
from contextlib import contextmanager

from django.db.models import Q

from holdshort.runs.db import statements
from holdshort.runs.enums import MemoryKind
from holdshort.runs.journal.transitions import Transition, transition
from holdshort.runs.models import Effect, EffectPlace, Pruned, Run, SentEvent
from holdshort.runs.operations import effects, start
from holdshort.runs.state import payloads
from holdshort.runs.state.history import History
from holdshort.runs.values import Json, digest, fingerprint, printable


def start_next(
    tx: Transition, history: History, id: str, input: Json, guards: list[payloads.CarriedGuard], *, actor: str
) -> None:
    """Starts the run that this one continues as, in the transaction that ends this one."""
    run, chain = tx.run, tx.run.chain or tx.run.id
    facts = (m for m in history.written.current.values() if m.kind == MemoryKind.FACT and not m.forgotten)
    memory = [payloads.Write(key=fact.key, value=fact.value) for fact in facts]
    for write in memory:
        if labels := history.written.current[write["key"]].labels:
            write["labels"] = list(labels)
    previous = payloads.Previous(
        run=run.id, guards=guards, labels=tx.life.labels, masked=tx.life.masked, waived=sorted(history.waived)
    )
    started = payloads.Started(workflow=run.workflow, input=input, checked=True, memory=memory, previous=previous)
    started.team = run.team
    following = Run(id=id, root=id, route=run.route, started_by=run.started_by)
    following.schedule, following.starters = run.schedule, run.starters
    following.chain, following.generation, following.continued_from = chain, run.generation + 1, run.id
    start.create([(following, started)], actor=actor)
    if not run.chain:
        statements.update(Run, run.id, {"chain": chain})

    # A side effect that no step accounts for must not be repeated silently by the new run either.
    Effect.objects.filter(root=run.id, place=EffectPlace.DETACHED, state__in=effects.STANDING).update(root=id)
    known = [
        SentEvent(id=event_key(chain, event.body), chain=chain, value=fingerprint(event.body.value), by=event.by)
        for event in history.events.values()
        if event.body.id
    ]
    SentEvent.objects.bulk_create(known, ignore_conflicts=True, batch_size=200)
    if unread := sorted(event for events in history.unconsumed.values() for event in events):
        with transition(id) as new:
            for event in unread:
                new.append(event.body, actor=event.by)


def event_key(chain: str, event: payloads.EventSent) -> str:
    return digest([chain, event.id, event.name])


def current_id(run_id: str) -> str:
    """Returns the id of the newest run of the chain that this run is, or was, a part of; or else the same id."""
    id = printable(run_id)
    found = statements.get(Run, id, only=("chain",)) or statements.get(Pruned, id)
    if not (found and found.chain):
        return run_id
    newest = "chain = %s AND chain > '' ORDER BY generation DESC LIMIT 1"
    return next((run.id for run in statements.select(Run, newest, [found.chain], only=("chain",))), run_id)


@contextmanager
def current(run_id: str) -> Iterator[Transition]:
    """Does what `transition` does, for the run that this one has since continued as, if it has."""
    while True:
        with transition(run_id := current_id(run_id)) as tx:
            if not tx.run.continued_as:
                yield tx
                return
        if current_id(run_id) == run_id:  # the later runs were pruned
            with transition(run_id) as tx:
                yield tx
                return


def with_later_runs(root: str) -> Q:
    """Returns a filter for the runs of a tree, and for those of every other generation if `root` began a chain."""
    roots = Run.objects.filter(chain=root, chain__gt="").values("id")
    return Q(id=root) | Q(id__in=roots) | (Q(root=root) | Q(root__in=roots)) & Q(parent__isnull=False)
