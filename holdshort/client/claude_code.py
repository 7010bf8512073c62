"""Answers Claude Code's hooks: `PreToolUse` with a gate's outcome, and those after a tool by recording its result."""

import difflib
import os
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any

from holdshort.client import Client, tool_gates
from holdshort.client.gated import claim
from holdshort.runs.errors import Conflict, Invalid
from holdshort.runs.values import Json, changed_fields, dumps, printable, titles

AFTER_A_TOOL = ("PostToolUse", "PostToolUseFailure")

_SHELLS = ("Bash", "PowerShell")
_FILE_TOOLS = ("Edit", "MultiEdit", "Write", "NotebookEdit")
_MAX_FILE_BYTES = 1_000_000
_NO_RESULT = "(cleared to run; the hook was not set to record the result)"


def decide(client: Client, event: dict[str, Json], *, results: bool) -> dict[str, Json]:
    """Waits for the outcome of a `PreToolUse` event's gate, and returns the hook's output.

    Without `results` the gate's run ends once the call is cleared, since nothing will report its result.
    """
    tool, arguments = event.get("tool_name"), event.get("tool_input")
    if event.get("hook_event_name", "PreToolUse") != "PreToolUse":
        raise Invalid(f"must be PreToolUse, {' or '.join(AFTER_A_TOOL)}.", field="hook_event_name")
    if not (isinstance(tool, str) and tool):
        raise Invalid("must be the name of a tool.", field="tool_name")
    if not isinstance(arguments, dict):
        raise Invalid("must be an object.", field="tool_input")
    id, about = _prefix(client, event) + tool_gates.key(client, tool, arguments), describe(tool, arguments, event)
    try:
        action = tool_gates.action_name(tool)
        gate = client.ask_for_approval(action, arguments, id=id, timeout=tool_gates.ASKING_SECONDS, **about)
        if gate.clearance == "wait":
            gate = client.wait_for_clearance(id)
        if gate.clearance != "go" or not claim(client, id):
            reason = tool_gates.refusal(client, gate)
            stop = {"continue": False, "stopReason": reason} if gate.clearance == "abort" else {}
            return _output("deny", reason) | stop
        if not results:
            tool_gates.report(client, id, value=_NO_RESULT)
    except Conflict:
        raise
    except BaseException as error:  # also the deadline or a signal, after which nobody would act on an approval
        tool_gates.withdraw(client, id, printable(f"The hook denied the call. {error}", 500), timeout=0)
        raise
    reason = f"Approved in Holdshort by {gate.settled_by}."
    if gate.status != "edited":
        return _output("allow", reason)
    changed = changed_fields(arguments, gate.arguments)
    note = f"An operator changed this call before it ran, to {printable(dumps(changed), 4000)}. {gate.reason}"
    return _output("allow", reason, updatedInput=gate.arguments, additionalContext=note.strip())


def record(client: Client, event: dict[str, Json]) -> None:
    """Records the result that an event after a tool gives, if the call's run waits for one."""
    outcome = {"value": event.get("tool_response")}
    if event["hook_event_name"] == "PostToolUseFailure":
        outcome = {"error": printable(str(event.get("error")), 4000), "error_type": "ToolError"}
    prefix = _prefix(client, event)  # not the whole id, since the input may have been edited
    for status in ("waiting", "paused"):
        for run in client.runs(q=prefix, status=status):
            if run.id.startswith(prefix):
                return tool_gates.report(client, run.id, **outcome)
    return None


def _prefix(client: Client, event: dict[str, Json]) -> str:
    return "hook-" + tool_gates.key(client, event.get("session_id"), event.get("tool_use_id") or uuid.uuid4().hex)


def _output(decision: str, reason: str, **more: Json) -> dict[str, Json]:
    answer = {"hookEventName": "PreToolUse", "permissionDecision": decision, "permissionDecisionReason": reason}
    return {"hookSpecificOutput": answer | more}


def describe(tool: str, arguments: dict[str, Json], event: dict[str, Json]) -> dict[str, Any]:
    """Returns the gate's title, category and context."""
    context = {name: event[name] for name in ("cwd", "session_id", "agent_type") if event.get(name)}
    if tool in _SHELLS and "command" in arguments:
        return {"title": "$ {command}", "category": "shell", "context": context}
    path = arguments.get("file_path", arguments.get("notebook_path"))
    if tool not in _FILE_TOOLS or not isinstance(path, str):
        return {"title": tool_gates.title(tool, arguments), "context": context}
    folder = Path(str(event.get("cwd", ".")))
    file = Path(os.path.normpath(folder / path))
    name = str(file.relative_to(folder) if file.is_relative_to(folder) else file)
    lines = _diff(*_texts(tool, arguments, _read(folder / path)))
    added, removed = ([line[1:].strip() for line in lines if line[0] == sign] for sign in "+-")
    first = next(filter(None, added or removed), "")
    title = f"{tool} {printable(name, 150)} (+{len(added)} −{len(removed)})"
    title += f": {printable(first[:80])}{'…' * (len(first) > 80)}" if first else ""
    context |= {"diff": "\n".join(lines)} if lines else {}
    return {"title": titles.literal(title.strip())[:500], "category": "file", "context": context}


def _texts(tool: str, arguments: dict[str, Json], current: str | None) -> tuple[str, str]:
    """Returns the text before and after the call: the whole file if possible, and otherwise only what is replaced."""
    if tool == "Write":
        before = "(the file's present text cannot be shown)\n" if current is None else current
        return before, str(arguments.get("content", ""))
    if tool == "NotebookEdit":
        return "", str(arguments.get("new_source", ""))
    listed = arguments.get("edits") if tool == "MultiEdit" else [arguments]
    edits = [edit for edit in (listed if isinstance(listed, list) else []) if isinstance(edit, dict)]
    pairs = [(str(edit.get("old_string", "")), str(edit.get("new_string", ""))) for edit in edits]
    changed = current
    for edit, (old, new) in zip(edits, pairs, strict=True):
        fits = changed is not None and old and old in changed
        changed = changed.replace(old, new, -1 if edit.get("replace_all") else 1) if changed and fits else None
    if current is None or changed is None:
        return "".join(f"{old}\n" for old, _ in pairs if old), "".join(f"{new}\n" for _, new in pairs if new)
    return current, changed


def _read(file: Path) -> str | None:
    """Returns the file's text, which is empty if there is no file. None if it is large, binary or unreadable."""
    with suppress(OSError, ValueError):
        if not file.exists():
            return ""
        if file.is_file() and file.stat().st_size <= _MAX_FILE_BYTES:
            return file.read_text(encoding="utf-8")
    return None


def _diff(before: str, after: str) -> list[str]:
    """Returns the lines of a unified diff, without the two that name the files."""
    old, new = (text.removesuffix("\n").split("\n") if text else [] for text in (before, after))
    return list(difflib.unified_diff(old, new, lineterm=""))[2:]
