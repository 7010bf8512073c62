"""The payload of each kind of entry in a run's journal.

This is the stored format. A field that holds its default is left out, so a field may be added with a default, but none
may be renamed, dropped or given another default. Values are encoded unless marked plain, and times are ISO 8601 in UTC.
"""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import ClassVar, NotRequired, TypedDict, dataclass_transform

from holdshort.runs.enums import GateKind, GateStatus, Mode, StepKind, Then, Verdict, WaitsOn
from holdshort.runs.values import Json
from holdshort.runs.values.attachments import Reference


class Kind(StrEnum):
    STARTED = "started"
    INPUT_CHECKED = "input_checked"
    CLAIMED = "claimed"
    RELEASED = "released"
    RESCUED = "rescued"
    WAITING = "waiting"
    WOKEN = "woken"
    PAUSED = "paused"
    RESUMED = "resumed"
    ABORT_REQUESTED = "abort_requested"
    ABORTED = "aborted"
    COMPLETED = "completed"
    FAILED = "failed"
    REWOUND = "rewound"
    STEP_OPENED = "step_opened"
    STEP_COMPLETED = "step_completed"
    ATTEMPT_FAILED = "attempt_failed"
    STEP_CANCELLED = "step_cancelled"
    COST_REPORTED = "cost_reported"
    VERIFIED = "verified"
    WRITE_SETTLED = "write_settled"
    PATCH_MARKED = "patch_marked"
    ACTION_PROPOSED = "action_proposed"
    ACTION_ALLOWED = "action_allowed"
    EDIT_CHECKED = "edit_checked"
    FACT_CHECKED = "fact_checked"
    DOUBT_INHERITED = "doubt_inherited"
    ACTION_STARTED = "action_started"
    LATE_RESULT = "late_result"
    GATE_OPENED = "gate_opened"
    DECIDED = "decided"
    GATE_WITHDRAWN = "gate_withdrawn"
    ASSIGNED = "assigned"
    DEADLINE_PASSED = "deadline_passed"
    EVENT_SENT = "event_sent"
    CHILD_ENDED = "child_ended"
    CHILD_REOPENED = "child_reopened"
    UNDO_REQUESTED = "undo_requested"
    UNDO_STARTED = "undo_started"
    UNDONE = "undone"
    UNDO_ENDED = "undo_ended"


class Error(TypedDict):
    type: str
    message: str
    step: NotRequired[int]
    name: NotRequired[str]  # that step's name
    traceback: NotRequired[str]


class Write(TypedDict):
    key: str
    value: Json
    labels: NotRequired[list[str]]


class SharedRead(TypedDict):
    """The version of a shared entry that a step saw. Both numbers are 0 if the key had no value."""

    scope: str
    key: str
    version: int
    id: int  # of that version's row


class SharedWrite(Write):
    """A write to a scope. Without `version` and `id` it is still to be made: see `WriteSettled`."""

    scope: str
    version: NotRequired[int]
    id: NotRequired[int]


Mark = tuple[str, int, str]
"""A position in a journal: its run, a seq, and the hash there."""


class CarriedGuard(TypedDict):
    """A guard that is passed between a run and its child."""

    name: str
    asked: str  # the fingerprint of its step's arguments
    mark: Mark  # that step's last entry
    redo: tuple[str, int]  # the run to rewind for a new result, and to which step
    next: bool  # it guards the next action, and not only those that name it


class Origin(TypedDict):
    """The step that spawned a child, and what the child inherits from its parent."""

    parent: str
    step: int
    kind: str  # workflow, step or action
    module: str  # an address: see `sdk.identity`
    at_once: int | None
    facts: list[Mark]  # how far each ancestor's facts are read
    guards: list[CarriedGuard]
    labels: list[str]
    masked: bool
    waived: NotRequired[list[str]]  # the retractions despite which an operator has let the parent go on
    budgets: NotRequired[dict[str, list[float]]]  # the limits on each ancestor's cost, from the root down


class Previous(TypedDict):
    """The run that continued as this one, and what it hands over besides its facts."""

    run: str
    guards: list[CarriedGuard]
    labels: list[str]
    masked: bool
    waived: list[str]  # see `Origin`


@dataclass_transform(kw_only_default=True, field_specifiers=(field,))
class Body:
    """The base of all payloads: makes each a keyword-only dataclass and ties it to its kind."""

    kind: ClassVar[Kind]

    def __init_subclass__(cls, kind: Kind | None = None) -> None:
        dataclass(kw_only=True)(cls)
        if kind is not None:
            cls.kind = kind


# The life of a run


class Started(Body, kind=Kind.STARTED):
    workflow: str
    input: Json
    checked: bool = False  # the input came from Python, so no worker needs to check it
    memory: list[Write] = field(default_factory=list)
    origin: Origin | None = None
    held_back: bool = False
    over_defaults: bool = False  # the input is a form's edit of the parameters' defaults
    origins: dict[str, Json] = field(default_factory=dict)  # for that edit: see `values.origins`
    outside: str = ""  # the fingerprint of the request, if an outside agent made it
    previous: Previous | None = None
    team: str = ""  # the group for which alone the run exists. All runs of a family have the same
    start_at: str | None = None  # the run waits until then
    starters: list[str] = field(default_factory=list)  # of a schedule's run: all whom a policy counts as its starter
    masked: bool = False  # its input is known to be sensitive


class InputChecked(Body, kind=Kind.INPUT_CHECKED):
    input: Json


class Claimed(Body, kind=Kind.CLAIMED):
    worker: str
    claim: str


class Released(Body, kind=Kind.RELEASED):
    why: str


CANNOT_REPLAY = "its code cannot replay the run"  # a `why` that workers search journals for


class Rescued(Body, kind=Kind.RESCUED):
    worker: str


class Waiting(Body, kind=Kind.WAITING):
    on: WaitsOn
    name: str = ""
    gate: str | None = None
    until: str | None = None  # with `more`, the earliest of all
    more: int = 0  # how many other calls of an async workflow wait too. Then anything that could end a wait wakes it
    rate: str = ""  # the limit that it waits under, such as 60/min. Empty after a `RetryAfter`


class Woken(Body, kind=Kind.WOKEN):
    pass


class Paused(Body, kind=Kind.PAUSED):
    reason: str
    until: str | None = None
    origin: str  # the run that was paused, or the maintenance window: a resume lifts only its own pause


class Resumed(Body, kind=Kind.RESUMED):
    reason: str


class AbortRequested(Body, kind=Kind.ABORT_REQUESTED):
    reason: str


class Aborted(Body, kind=Kind.ABORTED):
    reason: str
    by: str


class Completed(Body, kind=Kind.COMPLETED):
    output: Json
    guards: list[CarriedGuard] = field(default_factory=list)
    continued_as: str = ""


class Failed(Body, kind=Kind.FAILED):
    error: Error


class Rewound(Body, kind=Kind.REWOUND):
    """The run went back to just before the entry's step."""

    mode: Mode
    reason: str
    name: str = ""  # the name of the step that the edits below are for
    memory: list[Write] = field(default_factory=list)
    forget: list[str] = field(default_factory=list)
    instructions: tuple[str, str] | None = None  # the text asked for, and its replacement
    arguments: dict[str, Json] = field(default_factory=dict)  # plain
    output: list[Json] = field(default_factory=list)  # plain; empty, or the one corrected output
    exact: bool = False  # the output is encoded, and needs no check
    effects: list[dict[str, Json]] = field(default_factory=list)  # each side effect that is set aside, and its handling
    via: str = ""
    labels: list[str] = field(default_factory=list)  # from the descendants whose side effects it quotes
    masked: bool = False
    kept: list[str] = field(default_factory=list)  # the ids of earlier edits that it would otherwise drop
    siblings: list[int] = field(default_factory=list)  # earlier steps of other branches, which are set aside too
    dropped_events: list[int] = field(default_factory=list)  # by seq
    origins: dict[str, Json] = field(default_factory=dict)  # for `arguments` and `output`: see `values.origins`
    rejected: int = 0  # a step whose unverified result was rejected. Only the work that relied on it is set aside


# Steps


class Attempted(Body):
    """The fields of any attempt, however it ended. A step's first entry also gives its name."""

    name: str
    type: StepKind = StepKind.STEP
    preview: dict[str, Json] = field(default_factory=dict)  # plain: a plain step's arguments, cut short
    arguments: Json = None  # in full, for steps that keep them
    ms: float = 0
    reads: list[str] = field(default_factory=list)
    writes: list[Write] = field(default_factory=list)
    shared_reads: list[SharedRead] = field(default_factory=list)
    shared_writes: list[SharedWrite] = field(default_factory=list)
    asked: list[str] = field(default_factory=list)  # default instructions not yet in memory
    logs: list[tuple[str, str]] = field(default_factory=list)
    attachments: list[Reference] = field(default_factory=list)
    report: dict[str, Json] = field(default_factory=dict)
    labels: list[str] = field(default_factory=list)
    output: Json = None
    module: str = ""  # the address of a step with `fresh_for`, so that a child can call it again
    call: str = ""  # in the first entry of an async workflow's step: its branch's path, `#`, and its position there


class StepCompleted(Attempted, kind=Kind.STEP_COMPLETED):
    source: str = ""  # fallback, reconciled, reused or operator; empty if the call itself returned the output
    effect: str | None = None
    guards: list[CarriedGuard] = field(default_factory=list)  # from the children that it gathered
    event: int | None = None  # the seq of the event that it consumed
    edit: dict[str, str] | None = None  # who had edited the arguments of a reused effect, and why
    unverified: bool = False  # `verify` is still to accept it. An `AttemptFailed` may yet take the result back


class AttemptFailed(Attempted, kind=Kind.ATTEMPT_FAILED):
    error: Error
    final: bool = False
    free: bool = False  # it used up no attempt, as for a rate limit or a lost worker
    retry_at: str | None = None
    possibly_done: bool = False
    rejected: bool = False  # it returned `output`, which is held for another attempt or a review


class Verified(Body, kind=Kind.VERIFIED):
    """The `verify` of an unverified result has ended. The other fields are added to those of the result's attempt."""

    name: str
    of: int  # the seq of that attempt
    passed: bool = False
    ms: float = 0
    reads: list[str] = field(default_factory=list)
    shared_reads: list[SharedRead] = field(default_factory=list)
    logs: list[tuple[str, str]] = field(default_factory=list)
    attachments: list[Reference] = field(default_factory=list)
    report: dict[str, Json] = field(default_factory=dict)
    labels: list[str] = field(default_factory=list)


class CostReported(Body, kind=Kind.COST_REPORTED):
    """A call had reported a cost when its async workflow cancelled it. The call may have no step."""

    name: str
    report: dict[str, Json]


def cost_of(body: Body) -> float:
    """Returns the cost that this entry reports."""
    return body.report.get("cost", 0.0) if isinstance(body, Attempted | Verified | CostReported) else 0.0


def add_costs(one: float, other: float) -> float:
    """Adds to nine decimals, so that 0.1 and 0.2 are not over a budget of 0.3."""
    return round(min(one + other, 1e15), 9)


class WriteSettled(Body, kind=Kind.WRITE_SETTLED):
    """A shared write that had to wait after its step has been made, or was skipped."""

    write: str  # the seq of the entry that finished the step, a dot, and the write's position
    scope: str
    key: str
    version: int = 0  # 0 if it was skipped
    id: int = 0


class StepOpened(Body, kind=Kind.STEP_OPENED):
    name: str
    type: StepKind
    preview: dict[str, Json] = field(default_factory=dict)
    until: str | None = None
    call: str = ""  # see `Attempted`


class StepCancelled(Body, kind=Kind.STEP_CANCELLED):
    """An async workflow cancelled the branch that was waiting for this step."""

    name: str


class PatchMarked(Body, kind=Kind.PATCH_MARKED):
    name: str
    call: str = ""  # in an async workflow, the key of the branch's next call

    @property
    def id(self) -> str:
        return f"{self.name} {self.call}" if self.call else self.name


# Actions


class ActionProposed(Body, kind=Kind.ACTION_PROPOSED):
    name: str
    arguments: Json  # after defaults and validators
    given: str  # the fingerprint of the arguments as the workflow passed them
    labels: list[str] = field(default_factory=list)
    masked: bool = False  # it reuses, or is shown beside, side effects of a masked run
    module: str = ""  # the address of its class, if it is a method: see `sdk.identity`
    call: str = ""  # see `Attempted`


class ActionAllowed(Body, kind=Kind.ACTION_ALLOWED):
    name: str
    title: str
    category: str = ""
    labels: list[str] = field(default_factory=list)
    why: list[str]
    policies: dict[str, int] = field(default_factory=dict)


class EditChecked(Body, kind=Kind.EDIT_CHECKED):
    arguments: Json


class FactChecked(Body, kind=Kind.FACT_CHECKED):
    """A guard was fetched again, and still holds."""

    guard: str
    name: str


class DoubtInherited(Body, kind=Kind.DOUBT_INHERITED):
    """The proposal is one that an earlier step may already have carried out."""

    effect: str
    arguments: Json
    error: Error


class ActionStarted(Body, kind=Kind.ACTION_STARTED):
    name: str
    effect: str
    key: str
    idempotent: bool = False


class LateResult(Body, kind=Kind.LATE_RESULT):
    name: str
    effect: str
    output: Json = None
    settles: bool = False  # it is the result that its step was still missing
    stands: bool = False  # it is a side effect that no step accounts for
    writes: list[Write] = field(default_factory=list)
    shared_reads: list[SharedRead] = field(default_factory=list)
    shared_writes: list[SharedWrite] = field(default_factory=list)
    labels: list[str] = field(default_factory=list)
    masked: bool = False  # it wrote a sensitive fact


# Gates


class GateOpened(Body, kind=Kind.GATE_OPENED):
    gate: str
    type: GateKind
    name: str
    title: str = ""  # a template over the arguments
    category: str = ""
    arguments: Json = None
    schema: Json = None  # the schema that an edit must fit
    why: list[str]
    memory: list[dict[str, Json]] = field(default_factory=list)  # plain
    context: dict[str, Json] = field(default_factory=dict)  # plain
    labels: list[str] = field(default_factory=list)
    demands: list[dict[str, Json]] = field(default_factory=list)
    call: str = ""  # see `Attempted`
    write: str = ""  # the shared write that it is about, if any: see `WriteSettled`


class Decided(Body, kind=Kind.DECIDED):
    gate: str
    type: GateKind
    name: str
    title: str
    verdict: Verdict
    reason: str = ""
    outcome: GateStatus  # still `open` while more approvals are needed
    arguments: Json = None  # plain, as they now stand
    changes: dict[str, Json] = field(default_factory=dict)  # plain: name -> {"from", "to"}
    value: Json = None  # plain
    edit: dict[str, str] | None = None  # who made the earlier edit that this decides on, and why
    demands: list[dict[str, Json]] = field(default_factory=list)  # the approvals that the gate needed
    seen: dict[str, Json]
    of_budget: bool = False  # the overrun is of a cost, and not of time
    origins: dict[str, Json] = field(default_factory=dict)  # by argument, or of `value`: see `values.origins`


class GateWithdrawn(Body, kind=Kind.GATE_WITHDRAWN):
    gate: str
    why: str


class Assigned(Body, kind=Kind.ASSIGNED):
    gate: str
    title: str
    to: str = ""
    note: str = ""


class DeadlinePassed(Body, kind=Kind.DEADLINE_PASSED):
    """A gate's deadline passed, and the gate is still open."""

    gate: str
    title: str
    escalated_to: list[str] = field(default_factory=list)


# Events and children


class EventSent(Body, kind=Kind.EVENT_SENT):
    id: str | None = None  # first, so that a resend is found by the payload's start
    name: str
    value: Json


class ChildEnded(Body, kind=Kind.CHILD_ENDED):
    child: str
    output: Json = None
    error: Error | None = None
    labels: list[str] = field(default_factory=list)  # the child's labels, since its outcome may hold that data
    guards: list[CarriedGuard] = field(default_factory=list)
    masked: bool = False
    last: bool = False  # it is the last of those that the parent waits for


class ChildReopened(Body, kind=Kind.CHILD_REOPENED):
    child: str


# Compensation


class UndoRequested(Body, kind=Kind.UNDO_REQUESTED):
    effects: list[str]  # newest first
    reason: str
    then: Then


class UndoStarted(Body, kind=Kind.UNDO_STARTED):
    effect: str
    title: str


class Undone(Body, kind=Kind.UNDONE):
    effect: str
    title: str
    by_hand: bool = False


class UndoEnded(Body, kind=Kind.UNDO_ENDED):
    left: list[str] = field(default_factory=list)  # the titles of effects that were not undone


OPENING = (Attempted, StepOpened, ActionProposed)  # the payloads that can be a step's first entry

Payload = (
    StepCompleted
    | AttemptFailed
    | StepOpened
    | StepCancelled
    | CostReported
    | Verified
    | WriteSettled
    | PatchMarked
    | Started
    | InputChecked
    | Claimed
    | Released
    | Rescued
    | Waiting
    | Woken
    | Paused
    | Resumed
    | AbortRequested
    | Aborted
    | Completed
    | Failed
    | Rewound
    | ActionProposed
    | ActionAllowed
    | EditChecked
    | FactChecked
    | DoubtInherited
    | ActionStarted
    | LateResult
    | GateOpened
    | Decided
    | GateWithdrawn
    | Assigned
    | DeadlinePassed
    | EventSent
    | ChildEnded
    | ChildReopened
    | UndoRequested
    | UndoStarted
    | Undone
    | UndoEnded
)
