"""Durable workflows that wait for an operator's approval before risky actions.

Importing this package and decorating functions need no settings, database or Django set-up.
"""

from typing import TYPE_CHECKING

from holdshort.runs.sdk import memory
from holdshort.runs.sdk.attachments import Attachment, attach
from holdshort.runs.sdk.decorators import action, step, workflow
from holdshort.runs.sdk.durable import (
    ask,
    attempt,
    continue_as_new,
    gather,
    idempotency_key,
    instructions,
    last_decision,
    map,
    now,
    patched,
    progress,
    report,
    sleep,
    spawn,
    undo,
    uuid,
    wait_for,
)
from holdshort.runs.sdk.outcomes import (
    Aborted,
    Attempt,
    Decision,
    Handle,
    InvalidArguments,
    MemoryEntry,
    NotDone,
    RetryAfter,
    Skipped,
    StepFailed,
    UsageError,
)

if TYPE_CHECKING:
    from holdshort.client import Client
    from holdshort.client.asynchronous import AsyncClient
else:

    def __getattr__(name: str) -> object:
        if name == "Client":  # imported on first use, so that workflows do not load httpx
            from holdshort.client import Client

            return Client
        if name == "AsyncClient":
            from holdshort.client.asynchronous import AsyncClient

            return AsyncClient
        raise AttributeError(f"module 'holdshort' has no attribute {name!r}")


__all__ = [
    "Aborted",
    "AsyncClient",
    "Attachment",
    "Attempt",
    "Client",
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
    "attach",
    "attempt",
    "continue_as_new",
    "gather",
    "idempotency_key",
    "instructions",
    "last_decision",
    "map",
    "memory",
    "now",
    "patched",
    "progress",
    "report",
    "sleep",
    "spawn",
    "step",
    "undo",
    "uuid",
    "wait_for",
    "workflow",
]
