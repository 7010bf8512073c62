"""Durable workflows that stop short of risky actions, until an operator clears them.

Importing this package and decorating functions need no settings, database or Django set-up.
"""

from holdshort.runs.sdk import memory
from holdshort.runs.sdk.decorators import action, step, workflow
from holdshort.runs.sdk.durable import (
    Handle,
    ask,
    gather,
    last_decision,
    map,
    now,
    patched,
    sleep,
    spawn,
    undo,
    uuid,
    wait_for,
)
from holdshort.runs.sdk.outcomes import (
    Attempt,
    Decision,
    InvalidArguments,
    MemoryEntry,
    NotDone,
    RetryAfter,
    Skipped,
    StepFailed,
    UsageError,
)
from holdshort.runs.sdk.within import attempt, idempotency_key, instructions, report

__all__ = [
    "Attempt",
    "Decision",
    "Handle",
    "InvalidArguments",
    "MemoryEntry",
    "NotDone",
    "RetryAfter",
    "Skipped",
    "StepFailed",
    "UsageError",
    "action",
    "ask",
    "attempt",
    "gather",
    "idempotency_key",
    "instructions",
    "last_decision",
    "map",
    "memory",
    "now",
    "patched",
    "report",
    "sleep",
    "spawn",
    "step",
    "undo",
    "uuid",
    "wait_for",
    "workflow",
]
