"""Computes the plan of a retry or a rollback: everything that it would change, before anything is changed."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from enum import StrEnum
from functools import partial

from django.db.models import Q

from holdshort.runs.enums import GateStatus, MemoryKind, Mode, Status, StepKind, StepStatus, Then
from holdshort.runs.errors import Conflict, Invalid
from holdshort.runs.journal.transitions import Transition, descendants
from holdshort.runs.models import Effect, EffectState, MemoryVersion, Run
from holdshort.runs.operations import carryover, scopes
from holdshort.runs.operations.effects import STANDING
from holdshort.runs.queries import exposure
from holdshort.runs.state import payloads
from holdshort.runs.state.history import History
from holdshort.runs.state.memory import Memory
from holdshort.runs.state.steps import Step
from holdshort.runs.values import Json, digest, plain, same


class EffectHandling(StrEnum):
    KEEP = "keep"  # the effect stands, and an equal proposal reuses its result
    UNDO = "undo"
    REPEAT = "repeat"  # the effect stands, and an equal proposal makes a new one
    MARK_UNDONE = "mark_undone"


@dataclass(frozen=True)
class Planned:
    effect: Effect
    through: int  # the step of the rewound run that made it, or that spawned the child that did
    fate: EffectHandling

    def shown(self) -> dict[str, Json]:
        return self.effect.shown() | {"through": self.through, "fate": str(self.fate)}


@dataclass(kw_only=True)
class Plan:
    run: str
    from_step: int
    mode: Mode
    then: Then
    token: str = ""
    steps: list[Step]  # those that are set aside
    memory: list[dict[str, Json]]
    effects: list[Planned]  # newest first
    edits: list[carryover.EarlierEdit]
    events: list[carryover.KeptEvent]
    children: list[Run]  # those that are set aside, with their descendants
    revived: list[Run]  # failed or aborted children that are retried too
    replacement: list[Json]  # plain: empty, or the corrected output of the step
    reviewed: list[dict[str, Json]]  # the approvals that a review of that step's output needed
    retracted: list[MemoryVersion]  # the shared writes of what is set aside
    affected: list[exposure.Reader] = field(default_factory=list)  # the other runs that rely on those
    notes: list[str] = field(default_factory=list)
    needs: list[str] = field(default_factory=list)  # the approvals that the operator cannot give alone
    gate: str | None = None  # the gate that asks for those

    @property
    def touched(self) -> list[Planned]:
        """The side effects that are undone, marked so, repeated, or given another result."""
        replaced = (self.run, self.from_step) if self.replacement else None
        return [
            e for e in self.effects if e.fate != EffectHandling.KEEP or (e.effect.run_id, e.effect.step) == replaced
        ]

    @property
    def siblings(self) -> list[Step]:
        """The steps that are set aside though they ran beside the chosen one, in other branches of an async run."""
        chosen = next((step for step in self.steps if step.number == self.from_step), None)
        if chosen and not chosen.call:  # a sync run
            return []

        def is_beside(step: Step) -> bool:
            if chosen is None or step.number < self.from_step:
                return True
            return step.branch != chosen.branch and (chosen.ended_at is None or step.started_at < chosen.ended_at)

        return list(filter(is_beside, self.steps))

    @property
    def demands(self) -> list[dict[str, Json]]:
        return [*(demand for planned in self.touched for demand in planned.effect.demands), *self.reviewed]

    def shown(self) -> dict[str, Json]:
        siblings = {step.number for step in self.siblings}
        return {
            "run": self.run,
            "from_step": self.from_step,
            "mode": str(self.mode),
            "then": str(self.then),
            "plan": self.token,
            "steps": [
                {"number": s.number, "name": s.name, "status": str(s.status), "sibling": s.number in siblings}
                for s in self.steps
            ],
            "memory": self.memory,
            "effects": [planned.shown() for planned in self.effects],
            "edits": [asdict(edit) for edit in self.edits],
            "events": [asdict(event) for event in self.events],
            "children": [{"id": c.id, "workflow": c.workflow, "status": c.status} for c in self.children],
            "retried_children": [child.id for child in self.revived],
            "retracted": [{"scope": v.scope_id, "key": v.key, "version": v.version} for v in self.retracted],
            "affected": [{"run": r.id, "status": r.run.status if r.run else "pruned"} for r in self.affected],
            "notes": self.notes,
            "needs": self.needs,
            "gate": self.gate,
        }


def check_rewind(run: Run, family: Sequence[Run]) -> Conflict | None:
    """Returns the error that a retry or a rollback would raise for the run and these descendants, or None."""
    conflict = partial(Conflict, state=run.status)
    if run.life.outside:
        return conflict(f"Run {run.id} belongs to an outside agent, so it cannot be rewound. Have the agent ask again.")
    if run.continued_as:
        return conflict(f"Run {run.id} has continued as run {run.continued_as}. Only the current run can be rewound.")
    if run.set_aside:
        return conflict(f"Run {run.id} was set aside when an ancestor was rewound. Work on that run instead.")
    if run.status == Status.QUEUED or run.worker:
        return conflict(f"Run {run.id} is {run.status}. Pause it first.")
    for member in (run, *family):
        if member.life.undoing:
            return conflict(f"Run {member.id} is undoing its side effects. Let it finish, or abort it.")
        if member.worker:
            return conflict(f"Its child run {member.id} is running. Pause run {run.id} first.")
    return None


def default_step(history: History) -> int:
    """Returns the step that a retry starts from by default: the one that failed, or else the first unfinished one."""
    return min(history.error.get("step", history.next_step), history.next_step) if history.error else history.next_step


def make_plan(
    tx: Transition,
    *,
    from_step: int,
    rewound: payloads.Rewound,
    then: Then,
    choices: Mapping[str, str],
    family: Sequence[Run],
) -> Plan:
    history = tx.history
    through = _spawned_at(tx.run, family)
    children = [child for child in family if through[child.id] >= from_step]
    effects = _effects(tx.run, from_step, rewound.siblings, through, rewound.mode, choices)
    aside = scopes.steps_from(tx.run, from_step, rewound.siblings, children)
    plan = Plan(
        run=tx.run.id,
        from_step=from_step,
        mode=rewound.mode,
        then=then,
        steps=[*(history.steps[number - 1] for number in rewound.siblings), *history.steps[from_step - 1 :]],
        memory=_memory_changes(history, from_step, rewound, effects),
        effects=effects,
        edits=carryover.earlier_edits(history, from_step, rewound.kept),
        events=carryover.kept_events(history, from_step, rewound.dropped_events),
        children=[child for child in children if not child.set_aside],
        revived=_revived(tx, from_step, family) if then == Then.RUN else [],
        reviewed=carryover.review_demands(history, from_step) if rewound.output else [],
        replacement=plain(rewound.output) if rewound.exact else rewound.output,
        retracted=scopes.written_by(tx, aside),
    )
    if plan.retracted:
        ours = {tx.run.id, *(child.id for child in children)}
        reads = exposure.spread([version.pk for version in plan.retracted]).reads
        plan.affected = exposure.reached([read for read in reads if read.run not in ours])
    plan.notes, plan.token = _notes(plan, tx.run), _token(tx, family, plan, rewound)
    return plan


def require_unchanged(plan: Plan, token: str, status: Status) -> None:
    """Raises `Conflict` unless `token` is from a plan for this same request and the run's current state."""
    if token == plan.token:
        return
    if token[: len(token) // 2] == plan.token[: len(plan.token) // 2]:
        raise Conflict("The choices that were sent are not those of that plan. Look at a new plan.", state=status)
    raise Conflict("The run has changed since that plan was made. Look at a new plan.", state=status)


def check_continue(run: Run) -> Conflict | None:
    """Returns the error for a rewind of this run that does not end in an abort, or None if it may go on or pause."""
    if run.parent_id and Run.objects.filter(id=run.parent_id, status=Status.ABORTED).exists():
        message = f"Its parent run {run.parent_id} was aborted. Retry that run, or roll this one back and abort it."
        return Conflict(message, state=run.status)
    return None


def family_at_rest(tx: Transition) -> list[Run]:
    """Locks and returns the run's descendants. Raises `Conflict` unless the run and all of them are at rest."""
    family = [member.run for member in tx.among(descendants(tx.run))]
    if conflict := check_rewind(tx.run, family):
        raise conflict
    return family


def require_step(history: History, number: int) -> None:
    if not 1 <= number <= history.next_step:
        raise Invalid(f"this run has no step {number}. Choose one from 1 to {history.next_step}.", field="from_step")


def _token(tx: Transition, family: Sequence[Run], plan: Plan, rewound: payloads.Rewound) -> str:
    """Returns a digest of the journals that the plan was made from, followed by one of every choice in the request."""
    heads = [tx.hash, *sorted(member.hash for member in family)]
    edits = replace(rewound, reason="", via="", memory=sorted(rewound.memory, key=lambda write: write["key"]))
    handlings = {planned.effect.id: planned.fate for planned in plan.effects}
    return digest(heads) + digest([plan.from_step, plan.then, handlings, vars(edits)])


def _spawned_at(run: Run, family: Sequence[Run]) -> dict[str, int]:
    """Maps each descendant to the step of this run that it descends from. `family` must list parents first."""
    through: dict[str, int] = {}
    for member in family:
        through[member.id] = member.parent_step or 0 if member.parent_id == run.id else through[member.parent_id or ""]
    return through


def _effects(
    run: Run, from_step: int, siblings: Sequence[int], through: dict[str, int], mode: Mode, choices: Mapping[str, str]
) -> list[Planned]:
    ours = Q(run=run, step__gte=from_step) | Q(run=run, step__in=siblings) | Q(run__in=descendants(run))
    planned, unused = [], dict(choices)
    for effect in Effect.objects.filter(ours, root=run.root, state__in=STANDING).order_by("-at", "-id"):
        step = through.get(effect.run_id, effect.step)
        if step >= from_step or step in siblings:
            unused.pop(str(step), None), unused.pop(effect.id, None)
            planned.append(
                Planned(effect, step, _handling(effect, mode, choices.get(effect.id) or choices.get(str(step))))
            )
    if unused:
        raise Invalid("names no side effect that this retry sets aside.", field=f"effects.{next(iter(unused))}")
    return planned


def _handling(effect: Effect, mode: Mode, choice: str | None) -> EffectHandling:
    if mode == Mode.SOFT:
        return EffectHandling.MARK_UNDONE
    if mode == Mode.HARD and effect.can_be_undone:
        return EffectHandling.UNDO
    if choice not in (None, EffectHandling.KEEP, EffectHandling.UNDO, EffectHandling.REPEAT):
        raise Invalid(f"must be keep, undo or repeat, not {choice!r}.", field=f"effects.{effect.step}")
    if choice == EffectHandling.UNDO and not effect.can_be_undone:
        why = "its result is not known" if effect.undoable else "its action has no undo"
        raise Invalid(f"This {effect.action} cannot be undone: {why}.", field=f"effects.{effect.step}")
    return EffectHandling(choice or EffectHandling.KEEP)


def _memory_changes(
    history: History, from_step: int, rewound: payloads.Rewound, effects: Sequence[Planned]
) -> list[dict[str, Json]]:
    def values(known: Mapping[str, Memory]) -> dict[str, Json]:
        return {key: m.value for key, m in known.items() if m.kind == MemoryKind.FACT and not m.forgotten}

    written = history.written
    kept = {memory.key: memory for memory in written.log if memory.id in rewound.kept}
    now, then = values(written.current), values(written.at(from_step - 1) | kept)
    standing = {
        each.through for each in effects if each.fate == EffectHandling.KEEP and each.effect.run_id == history.run
    }
    edited = {write["key"]: write["value"] for write in rewound.memory}
    after = {key: value for key, value in (then | edited).items() if key not in rewound.forget}
    return [
        {
            "key": key,
            "change": "removed" if key not in after else "changed" if key in now else "added",
            "before": plain(now.get(key)),
            "after": plain(after.get(key)),
            "edited": key in edited or key in rewound.forget,
            # A side effect that stands wrote it, and writes it again when its action is proposed again.
            "stands": key in now and written.current[key].step in standing,
        }
        for key in now | after
        if key not in now or key not in after or not same(now[key], after[key])
    ]


def _revived(tx: Transition, from_step: int, family: Sequence[Run]) -> list[Run]:
    """Returns the children that were spawned before this step, are not gathered before it, and have no result."""
    ended = [
        child
        for child in family
        if child.parent_id == tx.run.id
        and child.status in (Status.FAILED, Status.ABORTED)
        and not child.set_aside
        and (child.parent_step or 0) < from_step
    ]
    gathers = (step for step in tx.history.steps[: from_step - 1] if step.kind == StepKind.GATHER)
    answered = {child for step in gathers if step.status == StepStatus.FAILED for child in step.preview["failed"]}
    return [child for child in ended if child.id not in answered]


def _notes(plan: Plan, run: Run) -> list[str]:
    notes = []
    if siblings := plan.siblings:
        gated = {step.number for step in siblings if step.gate and step.gate.status == GateStatus.OPEN}
        named = [f"{s.number} {s.name}{' (its gate is withdrawn)' * (s.number in gated)}" for s in siblings[:10]]
        more = f", and {len(siblings) - 10:,} more" if len(siblings) > 10 else ""
        notes.append(f"Steps of other branches are set aside too, and will be made again: {', '.join(named)}{more}.")
    for planned in plan.effects:
        effect = planned.effect
        if effect.state == EffectState.POSSIBLY_DONE and planned.fate == EffectHandling.KEEP:
            notes.append(f"“{effect.title}” may or may not have happened. It will not be repeated without asking.")
        elif effect.undo_started and planned.fate == EffectHandling.KEEP:
            notes.append(f"“{effect.title}” may or may not have been undone. It will not be repeated without asking.")
        elif plan.mode == Mode.HARD and planned.fate == EffectHandling.KEEP:
            notes.append(f"“{effect.title}” cannot be taken back, and stands.")
    if any(step.kind == StepKind.UNDO for step in plan.steps):
        notes.append("The workflow undid earlier side effects in one of these steps. They stay undone.")
    if run.parent_id:
        notes.append(f"If the parent run {run.parent_id} has used this run's outcome, retry it too to use the new one.")
    return notes
