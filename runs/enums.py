"""The statuses, kinds and verdicts that code, pages and API share. Their values are stored: never rename one."""

from enum import StrEnum

SYSTEM = "system"
"""The actor of what the engine does by itself, and the name of the journal that belongs to no run."""

OUTSIDE = "outside:"
"""The prefix that, with a user's name, makes the workflow name of an outside agent."""

OF_TEAM = "of_team"
"""The first key in the payload of a system's or scope's entry that only one team may see."""

MASK = "•••"
"""The text shown in place of a masked value."""

OWN_DIALECT = "urn:holdshort:annotations"
"""The `$schema` of a schema that was made from Python annotations, in which a format such as `decimal` is a rule."""


def is_person(actor: str) -> bool:
    """Returns whether the actor is a user, and not `system`, `policy:NAME` or `worker:ID`."""
    return actor != SYSTEM and ":" not in actor


def scope_of(journal: str) -> str:
    """Returns the name of the scope that has this journal, or "" for a run's journal or the system's."""
    return journal.partition(" ")[2]


class Status(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    WAITING = "waiting"
    PAUSED = "paused"
    UNDOING = "undoing"
    FAILED = "failed"
    COMPLETED = "completed"
    ABORTED = "aborted"


ENDED = (Status.FAILED, Status.COMPLETED, Status.ABORTED)


class StepKind(StrEnum):
    STEP = "step"
    ACTION = "action"
    VALUE = "value"  # now() and uuid()
    MEMORY = "memory"
    SLEEP = "sleep"
    EVENT = "event"
    QUESTION = "question"
    SPAWN = "spawn"
    GATHER = "gather"
    UNDO = "undo"


class StepStatus(StrEnum):
    RUNNING = "running"
    WAITING = "waiting"
    COMPLETED = "completed"
    SKIPPED = "skipped"
    FAILED = "failed"
    STOPPED = "stopped"  # its run ended, or was rewound, before the step finished
    CANCELLED = "cancelled"  # an async workflow stopped waiting for it


class WaitsOn(StrEnum):
    GATE = "gate"
    SLEEP = "sleep"
    BACKOFF = "backoff"
    RATE_LIMIT = "rate_limit"
    EVENT = "event"
    CHILDREN = "children"
    BUDGET = "budget"  # the gate that another run of its tree has opened about a budget
    TURN = "turn"  # a child that `map` has not released yet
    AGENT = "agent"  # an outside agent that has yet to report its result
    START = "start"  # the time at which the run was asked to start


class GateKind(StrEnum):
    ACTION = "action"
    REVIEW = "review"
    QUESTION = "question"
    OVERRUN = "overrun"
    IN_DOUBT = "in_doubt"
    DRIFT = "drift"
    UNDO_FAILED = "undo_failed"
    REWIND = "rewind"  # a retry or a rollback that one operator may not carry out alone


class GateStatus(StrEnum):
    OPEN = "open"
    APPROVED = "approved"
    EDITED = "edited"
    SKIPPED = "skipped"
    ABORTED = "aborted"
    EXPIRED = "expired"
    WITHDRAWN = "withdrawn"


class Verdict(StrEnum):
    APPROVE = "approve"
    EDIT = "edit"
    SKIP = "skip"
    ABORT = "abort"


class MemoryKind(StrEnum):
    FACT = "fact"
    INSTRUCTION = "instruction"
    OBSERVATION = "observation"
    EPISODE = "episode"
    DECISION = "decision"


class Mode(StrEnum):
    """How a run was rewound: by a retry, or by one of the three rollbacks."""

    RETRY = "retry"
    MEMORY = "memory"
    SOFT = "soft"
    HARD = "hard"


class Then(StrEnum):
    """What a run does once it is rewound and its compensations are done."""

    RUN = "run"
    PAUSE = "pause"
    ABORT = "abort"
