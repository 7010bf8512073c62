"""The gate of a tool call that another program makes, as the MCP gateway and the coding agent's hook use it."""

import hashlib
import hmac
import json
import logging
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from holdshort.client import Client, Record
from holdshort.client.gated import CLAIM
from holdshort.runs.errors import Conflict, Invalid, NotFound, RequestError, TooLarge
from holdshort.runs.sdk import options
from holdshort.runs.values import Json, printable, titles

logger = logging.getLogger(__name__)

ASKING_SECONDS = 3
"""How long a request for approval is resent to a server that cannot be reached."""


def action_name(tool: str) -> str:
    """Returns the tool's name. One that an action cannot have gets a hash, so that no policy takes it for another."""
    try:
        return options.name(tool, "action")
    except Invalid:
        digest = hashlib.sha256(tool.encode(errors="backslashreplace")).hexdigest()
        return re.sub(r"\W", "_", tool)[:90] + f"_{digest[:8]}"


def title(tool: str, arguments: Iterable[str]) -> str:
    """Returns a title's template that names the tool and its first arguments, such as "Git add: files={files}"."""
    names = [name for name in arguments if re.fullmatch(r"\w{1,30}", name)][:5]
    shown = ", ".join(f"{name}={{{name}}}" for name in names)
    return titles.literal(printable(tool, 70)) + (f": {shown}" if shown else "")


def key(client: Client, *parts: Json) -> str:
    """Returns a part of a gate's id. It is an HMAC under the client's token, so it leaks no argument."""
    secret = client._http.headers["Authorization"].encode()
    return hmac.new(secret, json.dumps(parts, sort_keys=True).encode(), "sha256").hexdigest()[:16]


def refusal(client: Client, gate: Record) -> str:
    """Returns, for the model, why a call that is not cleared, or that it could not claim, was not made."""
    if gate.status == "expired":
        return f"Nobody approved this call before its deadline, so it was not made. {gate.reason}".strip()
    if gate.clearance == "skip":
        return f"{gate.settled_by} skipped this call, so it was not made. {gate.reason}".strip()
    entries = list(client.journal(gate.run))
    aborted: Json = next((entry["payload"] for entry in entries if entry["kind"] == "aborted"), {})
    claimed = any(entry["kind"] == "event_sent" and entry["payload"]["name"] == CLAIM for entry in entries)
    if gate.clearance == "done" or (gate.clearance == "go" and (claimed or not aborted)):
        return f"This call has been made already, at gate {gate.id}, and was not made again."
    said = f"{aborted.get('by', 'An operator')} aborted this call, so it was not made. Stop working on this."
    return f"{said} {aborted.get('reason', '')}".strip()


def report(client: Client, gate: str, **outcome: Any) -> None:
    """Records a call's `value`, or its `error` and `error_type`. It is resent until the server answers."""
    try:
        client.poll(lambda _: client.request("POST", f"/gates/{gate}/result", outcome))
    except (Invalid, TooLarge) as error:  # the call must be on record even so
        note = {"value" if "value" in outcome else "error": f"(a result that could not be stored: {error})"}
        client.poll(lambda _: client.request("POST", f"/gates/{gate}/result", note))


def withdraw(client: Client, gate: str, reason: str, *, timeout: float | None = None) -> None:
    """Withdraws a request that was not acted on, if it was ever opened. A failure is only logged."""
    try:
        with suppress(NotFound, Conflict):
            client.poll(lambda _: client.withdraw(gate, reason), timeout=timeout, what="Holdshort")
    except (RequestError, TimeoutError) as error:
        logger.warning("Gate %s could not be withdrawn. %s", gate, error)
