"""A run's status, and what it waits for. This part of the history is small, so the run's row has a copy."""

from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any, NotRequired, TypedDict

from holdshort.runs.enums import GateStatus, Status, WaitsOn
from holdshort.runs.state import payloads
from holdshort.runs.state.entries import Entry, stamp


class Wait(TypedDict):
    kind: WaitsOn
    step: int | None
    name: str
    gate: str | None
    until: str | None
    more: NotRequired[int]  # see `payloads.Waiting`
    rate: NotRequired[str]


class Request(TypedDict):
    """A pause or an abort that somebody asked for."""

    by: str
    reason: str
    until: NotRequired[str | None]
    origin: NotRequired[str]


@dataclass(frozen=True, kw_only=True)
class Lifecycle:
    labels: list[str] = field(default_factory=list)  # the labels of the sensitive data that it has handled
    masked: bool = False  # it has such labels, or sensitive memory that it has not read
    since: str = ""  # when it last changed status, or began another wait
    ended: Status | None = None
    end_seq: int | None = None
    worker: str = ""
    claim: str = ""
    wait: Wait | None = None
    pause: Request | None = None
    abort: Request | None = None
    undoing: bool = False
    urgent: bool = False  # goes ahead of runs that have not started
    rescues: int = 0  # since it last made progress
    outside: bool = False  # it is an outside agent's run, so it is never queued
    concurrent: bool = False  # its workflow is async, so it may have open gates besides the one that it waits on

    @property
    def status(self) -> Status:
        if self.ended:
            return Status(self.ended)
        if self.pause and not self.claim:
            return Status.PAUSED
        if self.undoing:
            return Status.UNDOING
        if self.claim:
            return Status.RUNNING
        return Status.WAITING if self.wait else Status.QUEUED

    @property
    def runnable(self) -> bool:
        return not (self.ended or self.claim or self.wait or self.pause)

    @property
    def wake_at(self) -> datetime | None:
        """The end of the run's pause, or else of its wait, when the sweeper must wake it."""
        timer = self.pause or self.wait
        until = timer.get("until") if timer else None
        return datetime.fromisoformat(until) if until else None

    def stored(self) -> dict[str, Any]:
        """Returns the fields for the run's row. A sync run's stay readable by a worker of an earlier release."""
        return {name: value for name, value in vars(self).items() if value or name != "concurrent"}

    def after(self, entry: Entry, body: payloads.Payload) -> "Lifecycle":
        """Returns the state after this entry, which is the same object if nothing changes."""
        if type(body) is payloads.StepCompleted and not (
            self.rescues or body.labels or (body.writes and _labelled(body)) or (body.call and not self.concurrent)
        ):
            return self  # as for most entries of a long run
        changes = self._changes(entry, body) | self._label_changes(body)
        if not self.concurrent and getattr(body, "call", False):
            changes["concurrent"] = True
        if not changes:
            return self
        following = replace(self, **changes)
        if following.outside and not (following.wait or following.ended):
            for_agent = Wait(kind=WaitsOn.AGENT, step=1, name="", gate=None, until=None)
            return replace(following, wait=for_agent, since=stamp(entry.at))
        if (following.status, following.runnable) != (self.status, self.runnable) or not self.since:
            return replace(following, since=stamp(entry.at))
        return following

    def _label_changes(self, body: payloads.Payload) -> dict[str, Any]:
        """Returns the changes to `labels` and `masked`. Labels are only ever added, even by a rewind."""
        labels, masked = getattr(body, "labels", ()), getattr(body, "masked", False)
        if isinstance(body, payloads.Attempted):
            masked = _labelled(body)
        elif isinstance(body, payloads.Started) and (earlier := body.origin or body.previous):
            labels, masked = earlier["labels"], earlier["masked"]
        if (masked and not self.masked) or (labels and not set(labels) <= set(self.labels)):
            return {"labels": sorted({*self.labels, *labels}), "masked": True}
        return {}

    def _changes(self, entry: Entry, body: payloads.Payload) -> dict[str, Any]:
        match body:
            case payloads.StepCompleted() | payloads.AttemptFailed(free=False) | payloads.Undone():
                return {"rescues": 0} if self.rescues else {}
            case payloads.Started() if body.start_at:
                return {"wait": Wait(kind=WaitsOn.START, step=None, name="", gate=None, until=body.start_at)}
            case payloads.Started():
                turn = Wait(kind=WaitsOn.TURN, step=None, name="", gate=None, until=None)
                return {"wait": turn if body.held_back else None, "outside": bool(body.outside)}
            case payloads.Claimed():
                return {"worker": body.worker, "claim": body.claim, "urgent": False}
            case payloads.Released():
                return _RELEASED
            case payloads.Rescued():
                return _RELEASED | {"rescues": self.rescues + 1, "urgent": True}
            case payloads.Waiting():
                wait = Wait(kind=body.on, step=entry.step, name=body.name, gate=body.gate, until=body.until)
                if body.more:
                    wait["more"] = body.more
                if body.rate:
                    wait["rate"] = body.rate
                return _RELEASED | {"wait": wait, "rescues": 0}
            case payloads.Paused():
                return {"pause": Request(by=entry.actor, reason=body.reason, until=body.until, origin=body.origin)}
            case payloads.Resumed():
                return {"pause": None, "urgent": True}
            case payloads.AbortRequested():
                return {"abort": Request(by=entry.actor, reason=body.reason)}
            case payloads.Completed() | payloads.Failed() | payloads.Aborted():
                return _AT_REST | {"ended": Status(body.kind.value), "end_seq": entry.seq}
            case payloads.Rewound() if body.rejected:  # a pause or an abort that was asked for still applies
                return _RELEASED | {"urgent": True}
            case payloads.Rewound():
                return (
                    _AT_REST
                    | {"ended": None, "end_seq": None, "urgent": True}
                    | ({"concurrent": False} if entry.step == 1 else {})
                )
            case payloads.UndoRequested() | payloads.UndoEnded():
                return {"undoing": isinstance(body, payloads.UndoRequested)}
            case _ if self.wait and _ends(self.wait, body):
                return {"wait": None, "urgent": self.wait["kind"] != WaitsOn.START}
            case _:
                return {}


_RELEASED: dict[str, Any] = {"worker": "", "claim": ""}
_AT_REST = _RELEASED | {"wait": None, "pause": None, "abort": None, "undoing": False, "rescues": 0}


def _labelled(body: payloads.Attempted) -> bool:
    for write in body.writes:  # noqa: SIM110 - `any` takes three times as long, for each entry of a fold
        if "labels" in write:
            return True
    return False


def _ends(wait: Wait, body: payloads.Payload) -> bool:
    match body:
        case payloads.Woken() | payloads.LateResult(settles=True):
            return True
        case payloads.Decided():
            return ("more" in wait or body.gate == wait["gate"]) and body.outcome != GateStatus.OPEN
        case payloads.EventSent():
            return "more" in wait or (wait["kind"] == WaitsOn.EVENT and wait["name"] == body.name)
        case payloads.ChildEnded():
            return ("more" in wait or wait["kind"] == WaitsOn.CHILDREN) and body.last
        case _:
            return False
