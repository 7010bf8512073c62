"""A run's whole state, built by applying its entries in order."""

from collections import Counter, deque
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from itertools import takewhile
from operator import attrgetter
from typing import Any, NamedTuple, assert_never

from holdshort.runs.enums import GateKind, GateStatus, MemoryKind, StepKind, StepStatus, Verdict, is_person
from holdshort.runs.state import payloads
from holdshort.runs.state.entries import Entry, EntryFilter
from holdshort.runs.state.lifecycle import Lifecycle
from holdshort.runs.state.memory import Memory, WrittenMemory, derived, episode, observation
from holdshort.runs.state.shared_memory import RETRACTION, SharedState
from holdshort.runs.state.steps import COMPLETED, Attempt, GateRecord, Step
from holdshort.runs.values import Json
from holdshort.runs.values.origins import Origins, Tree, after_both, within

_BYTES_PER_ENTRY = 2000  # the approximate memory for one entry, besides its payload
_NO_CALL = "#0"  # the key of a stand-in, which no call has
_new = tuple.__new__  # a named tuple's own constructor takes three times as long


class Event(NamedTuple):
    seq: int
    at: datetime
    by: str
    body: payloads.EventSent


@dataclass(slots=True)
class ActiveTime:
    """How long workers have held a run, since it began or was last granted more time."""

    spent: timedelta = timedelta()
    claimed_at: datetime | None = None
    overrun: bool = False  # the run was stopped for overrunning, and nobody has granted more time

    def since_grant(self, now: datetime) -> timedelta:
        return self.spent + (now - self.claimed_at) if self.claimed_at else self.spent

    def release(self, at: datetime) -> None:
        self.spent, self.claimed_at = self.since_grant(at), None


@dataclass
class Edit:
    """What an operator changed about one step in a retry."""

    name: str
    by: str
    arguments: dict[str, Json]
    output: list[Json]
    exact: bool
    replaced: list[Json]  # empty, or the encoded output that `output` is an edit of
    origins: Origins  # for the arguments
    output_tree: Tree
    call: str = ""  # in an async workflow, the key of the call, which may get another number when it is made again


@dataclass
class Undo:
    """Compensation in progress."""

    request: payloads.UndoRequested
    step: int | None
    by: str
    pending: deque[str]
    gate: GateRecord | None = None

    def is_at(self, effect: str) -> bool:
        return bool(self.pending) and self.pending[0] == effect


@dataclass
class History:
    run: str
    started: payloads.Started
    started_by: str
    seed: str  # the first entry's hash: keys and children's ids derive from it
    started_at: datetime
    head: int = 0
    hash: str = ""
    cost: float = 0  # what its steps have reported, also those that failed or were set aside
    size: int = 0  # its approximate memory, in bytes
    life: Lifecycle = field(default_factory=Lifecycle)
    input: Json = None
    input_checked: bool = False
    output: Json = None
    error: payloads.Error | None = None
    steps: list[Step] = field(default_factory=list)
    calls: dict[str, Step] = field(default_factory=dict)  # an async workflow's steps, by key
    outcomes: list[Step] = field(default_factory=list)  # those of them that have finished, in the journal's order
    set_aside: list[Step] = field(default_factory=list)
    rewinds: list[Entry] = field(default_factory=list)
    edits: dict[int, Edit] = field(default_factory=dict)
    gates: dict[str, GateRecord] = field(default_factory=dict)
    written: WrittenMemory = field(default_factory=WrittenMemory)
    shared: SharedState = field(default_factory=SharedState)
    discards: Counter[int | str] = field(default_factory=Counter)  # how often each step, or key of one, was discarded
    patches: set[tuple[str, int]] = field(default_factory=set)
    patch_ids: set[str] = field(default_factory=set)  # the same, without the step numbers
    events: dict[int, Event] = field(default_factory=dict)
    unconsumed: dict[str, deque[Event]] = field(default_factory=dict)
    children: dict[str, payloads.ChildEnded] = field(default_factory=dict)
    checked_at: dict[str, datetime] = field(default_factory=dict)  # by guard
    undo: Undo | None = None
    overrun: GateRecord | None = None  # the latest gate of that kind
    entry_filter: EntryFilter | None = None  # its ancestors' entries must be read through the same filter
    active_time: ActiveTime = field(default_factory=ActiveTime)
    answers: dict[str, tuple[object, Any]] = field(default_factory=dict, compare=False)  # kept by `queries.memory`
    _last_at: datetime | None = None
    _by_end: dict[int, Step] = field(default_factory=dict)
    _speculated: list[Step] = field(default_factory=list)  # the steps that have had an unverified result

    def step(self, number: int) -> Step | None:
        return self.steps[number - 1] if 0 < number <= len(self.steps) else None

    @property
    def labels(self) -> set[str]:
        return set(self.life.labels)

    @property
    def waived(self) -> set[str]:
        """The retractions despite which an operator has let this run go on, or the run that it comes from."""
        handed_over = self.started.origin or self.started.previous
        return {*self.shared.waivers, *(handed_over.get("waived", ()) if handed_over else ())}

    @property
    def next_step(self) -> int:
        """The number of the first step that a replay cannot answer from the record."""
        return len(self.steps) + (not self.steps or self.steps[-1].finished)

    @property
    def has_unverified(self) -> bool:
        return any(not step.set_aside_by and step.unverified for step in self._speculated)

    def ended_by(self, seq: int) -> Step:
        """Returns the step whose last entry this is."""
        return self._by_end[seq]

    def siblings(self, number: int) -> list[Step]:
        """Returns the earlier steps that a rewind to this one sets aside too, which only an async workflow has.

        They are those that are unfinished; those that were cancelled later, perhaps because of what is set aside; and
        timers that fired later, which would otherwise cancel the new attempt at once.
        """
        since = next((step.first_seq for step in self.steps[number - 1 :] if step.call != _NO_CALL), self.head)
        earlier = (step for step in self.calls.values() if step.number < number)
        return [
            step
            for step in earlier
            if not step.end or (step.end[1] > since and (step.status == StepStatus.CANCELLED or step.is_fired_timer))
        ]

    def canceller(self, number: int) -> Step | None:
        """Returns the step whose outcome made the workflow cancel this one, if it did cancel it."""
        if not ((step := self.step(number)) and step.status == StepStatus.CANCELLED):
            return None
        before = takewhile(lambda other: other is not step, self.outcomes)
        return next((other for other in reversed([*before]) if other.status != StepStatus.CANCELLED), None)

    def latest_version(self, number: int) -> Step | None:
        """Returns the step of this number that is on record, or else the last one that was set aside."""
        return self.step(number) or next((step for step in reversed(self.set_aside) if step.number == number), None)

    def memory(self, checkpoint: int | None = None, *, edited: bool = True) -> list[Memory]:
        """Returns this run's own memory once that many steps were done, oldest first, with forgotten keys."""
        written = self.written.current if checkpoint is None else self.written.at(checkpoint, edited=edited)
        return sorted([*written.values(), *derived(self.steps[:checkpoint])], key=attrgetter("checkpoint"))

    def recall(self, memory_id: str) -> Memory | None:
        """Returns this run's memory entry of that id, even if it has been set aside."""
        seq, _, suffix = memory_id.partition(".")
        derive = {MemoryKind.OBSERVATION[0]: observation, MemoryKind.EPISODE[0]: episode}.get(suffix)
        if derive and seq.isdecimal() and (step := self._by_end.get(int(seq))):
            return derive(step)
        return self.written.by_id.get(memory_id)

    def apply(self, entry: Entry, body: payloads.Payload) -> None:
        self.head, self.hash, life = entry.seq, entry.hash, self.life.after(entry, body)
        self.size += len(entry.payload) + _BYTES_PER_ENTRY
        if life is not self.life:
            self.life = life
            if self.active_time.claimed_at and not life.claim:
                # For a lost worker, the time counts until its last entry, and not until its lease ended.
                self.active_time.release(
                    self._last_at if isinstance(body, payloads.Rescued) and self._last_at else entry.at
                )
        self._last_at = entry.at
        if getattr(body, "report", None):
            self.cost = payloads.add_costs(self.cost, payloads.cost_of(body))
        if isinstance(body, payloads.StepCompleted):  # most of any long journal
            self._completed(entry, body)
            return
        match body:
            case payloads.AttemptFailed():
                if (step := self.step(_number(entry))) and step.unverified:
                    body = self._reject(entry, step, body)
                step = self._attempted(entry, body)
                step.failed(entry, body)
                if step.finished:
                    self._finished(entry, step)
            case payloads.Claimed():
                self.active_time.claimed_at = entry.at
            case (
                payloads.Released()
                | payloads.Rescued()
                | payloads.Waiting()
                | payloads.Woken()
                | payloads.CostReported()
                | payloads.Assigned()
                | payloads.DeadlinePassed()
            ):
                pass
            case payloads.Started():
                self.input, self.input_checked = body.input, body.checked
                self.written.write_facts(entry, body.memory, author=entry.actor, step=None, checkpoint=0)
            case payloads.InputChecked():
                self.input, self.input_checked = body.input, True
            case payloads.StepOpened():
                step = self._step(entry, body.name, body.type, body.call)
                step.preview, step.status = body.preview, StepStatus.WAITING
                step.until = datetime.fromisoformat(body.until) if body.until else None
            case payloads.PatchMarked():
                self.patches.add((body.id, _number(entry)))
                self.patch_ids.add(body.id)
            case payloads.StepCancelled():
                step = self._at(entry)
                step.finish(entry, StepStatus.CANCELLED)
                self._finished(entry, step)
            case payloads.Verified():
                if step := self._by_end.get(body.of):
                    step.verified(body)
                    if body.shared_reads and not step.set_aside_by:
                        self.shared.read(step, body.shared_reads)
            case payloads.WriteSettled():
                self.shared.settle(body)
            case payloads.ActionProposed():
                step = self._step(entry, body.name, StepKind.ACTION, body.call)
                step.proposal, step.arguments = body, body.arguments
            case payloads.ActionAllowed():
                self._at(entry).cleared = True
            case payloads.EditChecked():
                step = self._at(entry)
                step.arguments, step.cleared, step.gate = body.arguments, True, None
            case payloads.FactChecked():
                self.checked_at[body.guard] = entry.at
            case payloads.DoubtInherited():
                step = self._at(entry)
                step.effect, step.arguments, step.doubt = body.effect, body.arguments, body.error
                step.cleared = False
            case payloads.ActionStarted():
                step = self._at(entry)
                step.effect, step.repeatable, step.calling = body.effect, body.idempotent, True
                step.status, step.until = StepStatus.RUNNING, None
            case payloads.LateResult():
                if body.settles:
                    step = self._at(entry)
                    step.source = "late"
                    step.finish(entry, COMPLETED, body.output)
                    if body.shared_reads:
                        self.shared.read(step, body.shared_reads)
                    self._finished(entry, step, body)
            case payloads.GateOpened():
                self._gate_opened(entry, body)
            case payloads.Decided():
                self._decided(entry, body)
            case payloads.GateWithdrawn():
                gate = self.gates[body.gate]
                gate.status, gate.settled_at = GateStatus.WITHDRAWN, entry.at
            case payloads.EventSent():
                event = self.events[entry.seq] = Event(entry.seq, entry.at, entry.actor, body)
                self.unconsumed.setdefault(body.name, deque()).append(event)
            case payloads.ChildEnded():
                self.children[body.child] = body
            case payloads.ChildReopened():
                self.children.pop(body.child, None)
            case payloads.UndoRequested():
                self.undo = Undo(body, entry.step, entry.actor, deque(body.effects))
            case payloads.UndoStarted() | payloads.Undone():
                if self.undo and self.undo.is_at(body.effect):  # a late result may arrive after the undo has moved on
                    self.undo.gate = None
                    if isinstance(body, payloads.Undone):
                        self.undo.pending.popleft()
            case payloads.UndoEnded():
                self.undo = None
            case payloads.Paused() | payloads.Resumed() | payloads.AbortRequested():
                self._remember(entry, {"verdict": body.kind.value, "reason": body.reason})
            case payloads.Completed():
                self.output = body.output
            case payloads.Failed():
                self.error = body.error
                self._stop()
            case payloads.Aborted():
                self._remember(entry, {"verdict": body.kind.value, "reason": body.reason})
                self._stop()
            case payloads.Rewound():
                (self._discard if body.rejected else self._rewind)(entry, body)
            case _:
                assert_never(body)

    def _at(self, entry: Entry) -> Step:
        return self.steps[_number(entry) - 1]

    def _step(self, entry: Entry, name: str, kind: StepKind, call: str, ms: float = 0) -> Step:
        number, steps = entry.step, self.steps
        assert number is not None
        if number > len(steps):
            steps.append(Step(number, name, kind, entry.at, ms, entry.seq, call))
            if call:
                self.calls[call] = steps[-1]
                if self.edits:
                    self._move_edit(call, number)
        return steps[number - 1]

    def _move_edit(self, call: str, number: int) -> None:
        """Files an operator's edit of this call under the number that the call has now got."""
        if (place := next((place for place, edit in self.edits.items() if edit.call == call), number)) != number:
            edit, other = self.edits.pop(place), self.edits.get(number)
            self.edits |= {number: edit} | ({place: other} if other else {})

    def _attempted(self, entry: Entry, body: payloads.StepCompleted | payloads.AttemptFailed) -> Step:
        step = self._step(entry, body.name, body.type, body.call, body.ms)
        step.attempts.append(_new(Attempt, (entry.seq, entry.at, body)))
        step.preview = body.preview or step.preview
        if body.arguments is not None:
            step.arguments = body.arguments
        if body.asked:
            self.written.ask(entry, step, body.asked)
        if body.shared_reads:
            self.shared.read(step, body.shared_reads)
        return step

    def _completed(self, entry: Entry, body: payloads.StepCompleted) -> None:
        step = self._attempted(entry, body)
        step.source, step.effect, step.unverified = body.source, body.effect or step.effect, body.unverified
        step.finish(entry, COMPLETED, body.output)
        if body.unverified:
            self._speculated.append(step)
        if body.event:
            self.unconsumed[body.name].popleft()
        self._finished(entry, step)

    def _reject(self, entry: Entry, step: Step, failure: payloads.AttemptFailed) -> payloads.AttemptFailed:
        assert step.end is not None
        del self._by_end[step.end[1]]
        self.outcomes = [other for other in self.outcomes if other is not step]
        self.written.discard(entry, [step.number], len(self.steps))
        failure = step.reject(failure)
        self.shared.rewind()
        return replace(failure, asked=[])  # its instructions are in memory already

    def _finished(self, entry: Entry, step: Step, late: payloads.LateResult | None = None) -> None:
        self._by_end[entry.seq] = step
        if step.call:
            self.outcomes.append(step)
        # A step's writes count only once it has a result, which a review may give it later.
        if step.status is COMPLETED and (wrote := late or (step.attempts and step.attempts[-1].body)):
            if wrote.writes:
                author = f"step:{step.name}"
                self.written.write_facts(entry, wrote.writes, author=author, step=step.number, checkpoint=step.number)
            if wrote.shared_writes:
                self.shared.write(entry.seq, step, wrote.shared_writes)

    def _gate_opened(self, entry: Entry, body: payloads.GateOpened) -> None:
        gate = self.gates[body.gate] = GateRecord(body, entry.at)
        if body.write:
            self.shared.pending[body.write].gates.append(gate)
        elif body.type == GateKind.UNDO_FAILED:
            assert self.undo is not None
            self.undo.gate = gate
        elif body.type == GateKind.OVERRUN:
            self.active_time.overrun, self.overrun = "budget" not in body.context, gate
        elif body.type != GateKind.REWIND:  # a rewind's gate, like an overrun's, is about the run and not a step
            self._at(entry).held(gate)

    def _decided(self, entry: Entry, body: payloads.Decided) -> None:
        values = {
            "verdict": str(body.verdict),
            "about": body.title,
            "reason": body.reason,
            "changes": body.changes,
        }
        self._remember(entry, values | {"action": body.name})
        if body.outcome == GateStatus.OPEN:
            return
        gate = self.gates[body.gate]
        gate.status, gate.settled_at = GateStatus(body.outcome), entry.at
        gate.decided, gate.by = body, entry.actor
        if body.type == GateKind.OVERRUN:
            if body.verdict == Verdict.APPROVE and not body.of_budget:
                self.active_time = ActiveTime(claimed_at=entry.at if self.life.claim else None)
        elif body.type == GateKind.REWIND:
            if body.verdict != Verdict.APPROVE and (edit := self.edits.get(self.next_step)):
                edit.output = []
        elif body.type != GateKind.UNDO_FAILED and body.verdict != Verdict.ABORT and not gate.opened.write:
            step = self._at(entry)
            step.decided(entry, gate)
            self.shared.waivers |= {guard: step for guard in step.waived if guard.startswith(RETRACTION)}
            if step.finished:
                self._finished(entry, step)

    def _remember(self, entry: Entry, values: dict[str, Json]) -> None:
        if is_person(entry.actor):
            self.written.decide(entry, values, checkpoint=len(self.steps))

    def _stop(self) -> None:
        self.undo = None
        for step in self.calls.values() if self.calls else self.steps[-1:]:
            if not step.finished:
                step.status = StepStatus.STOPPED

    def _set_aside(self, entry: Entry, body: payloads.Rewound) -> list[Step]:
        """Sets aside the entry's step, those after it and its siblings, and returns them."""
        aside, mark = self.steps[_number(entry) - 1 :], (entry.run, entry.seq, entry.hash)
        del self.steps[_number(entry) - 1 :]
        for place in body.siblings:
            if (step := self.steps[place - 1]).call:  # a partial fold has blanks
                aside.append(step)
                # Numbers stay dense, so a stand-in keeps this one. The call gets a new number when it is made again.
                stand_in = Step(
                    place, step.name, step.kind, entry.at, call=_NO_CALL, status=StepStatus.STOPPED, end=mark
                )
                self.steps[place - 1], stand_in.ended_at = stand_in, entry.at
        for step in aside:
            step.set_aside_by = entry.seq
        self.set_aside += aside
        self.calls = {call: step for call, step in self.calls.items() if not step.set_aside_by}
        self.outcomes = [step for step in self.outcomes if not step.set_aside_by]
        self.shared.rewind()
        return aside

    def _discard(self, entry: Entry, body: payloads.Rewound) -> None:
        """Sets aside the work that relied on a rejected result. Other branches, and operators' edits, stay."""
        aside = self._set_aside(entry, body)
        for step in aside:
            step.discarded, step.status = True, step.status if step.finished else StepStatus.STOPPED
        self.discards.update(step.call or step.number for step in aside)
        self.written.discard(entry, {step.number for step in aside}, len(self.steps))

    def _rewind(self, entry: Entry, body: payloads.Rewound) -> None:
        number = _number(entry)
        self._stop()
        self.rewinds.append(entry)
        self.output = self.error = None
        if not self.active_time.overrun:  # a retry must not bypass an overrun's gate
            self.active_time = ActiveTime()
        self._set_aside(entry, body)
        self.patches = {(name, place) for name, place in self.patches if place < number}
        self.patch_ids = {name for name, _ in self.patches}
        for seq in body.dropped_events:
            self.events.pop(seq, None)
        self._unconsume()
        self.written.rewind(entry, body, number - 1)
        self._remember(entry, {"verdict": "retry" if body.mode == "retry" else "rollback", "reason": body.reason})

        # Changed arguments stay with their step. A corrected output doesn't, since rewinding to a step redoes it.
        before = self.edits.get(number)
        earlier, trees = (before.arguments, before.origins) if before and before.name == body.name else ({}, {})
        arguments = earlier | body.arguments
        later = {name: within(body.origins.get("arguments"), name) for name in body.arguments}
        origins = after_both(trees, earlier, later, body.arguments)
        for place in [place for place in self.edits if place >= number]:
            edit = self.edits.pop(place)
            edit = edit if f"arguments.{place}" in body.kept else replace(edit, arguments={})
            edit = edit if f"output.{place}" in body.kept else replace(edit, output=[])
            if edit.arguments or edit.output:
                self.edits[place] = edit
        if arguments or body.output:
            subject = self.latest_version(number)
            replaced = [subject.output] if subject and subject.status is COMPLETED else []
            self.edits[number] = Edit(
                body.name,
                entry.actor,
                arguments,
                body.output,
                body.exact,
                replaced,
                origins,
                body.origins.get("output"),
                subject.call if subject else "",
            )

    def _unconsume(self) -> None:
        last = (step.attempts[-1].body for step in self.steps if step.attempts)
        consumed = {body.event for body in last if isinstance(body, payloads.StepCompleted)}
        self.unconsumed = {}
        for event in self.events.values():
            if event.seq not in consumed:
                self.unconsumed.setdefault(event.body.name, deque()).append(event)


def fold(entries: Iterable[Entry]) -> History:
    """Returns the state after these entries, which start at the journal's first."""
    rest = iter(entries)
    first = next(rest)
    started = first.body()
    assert isinstance(started, payloads.Started)
    history = History(first.run, started, first.actor, first.hash, first.at)
    history.apply(first, started)
    for entry in rest:
        history.apply(entry, entry.body())
    return history


def _number(entry: Entry) -> int:
    assert entry.step is not None
    return entry.step
