"""Words a gate's message in Slack, and queues it again whenever the gate changes.

A message has buttons only if it shows the gate whole. Otherwise it links to the console, and has no arguments.
"""

import json
import re
from datetime import UTC

from holdshort.approvals.gates import kinds, notices, status
from holdshort.approvals.gates.models import Gate
from holdshort.approvals.notifications import outbox
from holdshort.approvals.notifications.models import ChannelKind
from holdshort.approvals.notifications.senders.slack import Block, paragraph, visible
from holdshort.approvals.slack import fields
from holdshort.runs.enums import GateKind, GateStatus, Verdict
from holdshort.runs.models import Run
from holdshort.runs.values import Json, attachments, dumps, printable

MAX_SHOWN = 3000  # characters of a gate's title, reasons and values together. It is Slack's limit for one text
_MAX_LINE, _MAX_LINES = 300, 10

SENSITIVE = "It is sensitive, so it is shown and decided only in the console."
_TOO_LONG = "It is too long to show whole, so it is decided only in the console."
_NEEDS_EVIDENCE = "It has evidence that only the console can show, so it is decided there."

_KINDS = (GateKind.ACTION, GateKind.REVIEW, GateKind.QUESTION, GateKind.OVERRUN)
# A gate with a context key that neither of these lists is left to the console, so that no evidence goes unseen.
_EVIDENCE = {
    "prompt": "Question",
    "output": "Output",
    "held_before": "It replaces",
    "words": "The agent said",
    "context": "The agent adds",
    "confidence": "Confidence",
}
_TOLD_OTHERWISE = frozenset(
    """
    active allowed attempts budget cost expected hold idempotent origins outside rejected run scope undoable verdicts
    """.split()  # noqa: SIM905
)
_STYLES = {Verdict.APPROVE: {"style": "primary"}, Verdict.ABORT: {"style": "danger"}}


def changed(*, gate: Gate, **_: object) -> None:
    """Queues the gate's message as it now stands, for each Slack channel that may hear of the gate."""
    if not (names := notices.channels(gate, ChannelKind.SLACK)):
        return
    why_not = withheld(gate)
    title = f"A gate in {gate.workflow}" if why_not == SENSITIVE else printable(gate.title, _MAX_LINE)
    run, standing = f"Run {gate.run_id} of {gate.workflow}.", _standing(gate, sensitive=why_not == SENSITIVE)
    if why_not:
        blocks = [paragraph(run, why_not if gate.is_open else "", heading=title), paragraph(*standing)]
    else:
        blocks = [*evidence(gate), paragraph(*standing), *([_buttons(gate)] if gate.is_open else [])]
    message = outbox.Message(
        event="gate.shown",
        subject=f"{'Waiting for a decision' if gate.is_open else gate.status.capitalize()}: {title}",
        lines=[run, *standing],
        path=outbox.GATE_PAGE.format(gate.id),
        data={"blocks": blocks, "open": gate.is_open},
        teams=notices.teams(gate),
        gate=gate.id,
    )
    outbox.put(message, names)


def withheld(gate: Gate) -> str:
    """Returns why Slack may not show this gate or decide it, or an empty string. A reveal makes no difference."""
    if gate.labels or Run.objects.filter(id=gate.run_id, masked=True).exists():
        return SENSITIVE
    if gate.kind not in _KINDS or gate.context.keys() - _EVIDENCE.keys() - _TOLD_OTHERWISE:
        return _NEEDS_EVIDENCE
    values = list(_values(gate).values())
    if len(stored := dumps(values)) > 2 * MAX_SHOWN:  # spares a value of megabytes the exact count
        return _TOO_LONG
    if any(attachments.ids_in(stored)):
        return _NEEDS_EVIDENCE
    shown = [*(visible(line[: MAX_SHOWN + 1]) for line in (gate.title, *gate.why)), *map(_spelled, values)]
    return _TOO_LONG if sum(map(len, shown)) > MAX_SHOWN else ""


def evidence(gate: Gate) -> list[Block]:
    """Returns the blocks that say what is to be decided. Call it only for a gate that is not `withheld`."""
    undo = {True: " It can be undone.", False: " It cannot be undone.", None: ""}[gate.context.get("undoable")]
    action = f"Action {gate.action}, in run" if gate.kind == GateKind.ACTION else "Run"
    return [
        paragraph(f"{action} {gate.run_id} of {gate.workflow}.{undo}", heading=gate.title),
        paragraph(*gate.why, heading="Why it is held"),
        *(value(heading, each) for heading, each in _values(gate).items()),
    ]


def value(heading: str, plain: Json) -> Block:
    """Returns a block that shows a value exactly, under a heading."""
    block = paragraph(heading=heading)
    block["elements"].append(
        {"type": "rich_text_preformatted", "elements": [{"type": "text", "text": _spelled(plain)}]}
    )
    return block


def outcome(gate: Gate, *, sensitive: bool) -> str:
    """Returns how a settled gate ended. A sensitive gate's reason is left out, since it may quote a value."""
    if not sensitive:
        return status.outcome_of(gate)
    nobody = gate.status in (GateStatus.WITHDRAWN, GateStatus.EXPIRED)
    return f"This gate is {gate.status}." if nobody else f"{gate.settled_by} {kinds.outcome_verb(gate)} this gate."


def label(text: str) -> Block:
    return {"type": "plain_text", "text": text, "emoji": False}


def _values(gate: Gate) -> dict[str, Json]:
    shown = (
        {"The step was given" if gate.kind == GateKind.REVIEW else "Arguments": gate.arguments}
        if gate.arguments
        else {}
    )
    for key, heading in _EVIDENCE.items():
        if gate.context.get(key) is not None or (key == "output" and key in gate.context):
            shown[heading + ", from before the edit" * (key == "context" and bool(gate.changes))] = gate.context[key]
    if gate.changes:
        shown["Changed from what the run proposed"] = gate.changes
    return shown | ({"The value given": gate.value[0]} if gate.value else {})


def _spelled(plain: Json) -> str:
    """Returns indented JSON, so that no text can pass for another argument. Text goes on a new line after its \\n."""
    lines = (visible(line) for line in json.dumps(plain, ensure_ascii=False, indent=2).split("\n"))
    return re.sub(r"\\.", lambda escape: "\\n\n      " if escape[0] == "\\n" else escape[0], "\n".join(lines))


def _standing(gate: Gate, *, sensitive: bool) -> list[str]:
    """Returns the lines that say where the gate stands: how it ended, or what it still needs."""
    if not gate.is_open:
        return [printable(outcome(gate, sensitive=sensitive), _MAX_LINE)]
    lines = ["Waiting for a decision." if gate.version == 1 else f"Edited: this is version {gate.version}."]
    if given := status.approvers(gate):
        lines.append(f"Approved so far by {', '.join(approver.name for approver in given)}.")
    if gate.deadline:
        then = f" Then {told}." if (told := status.at_deadline(gate)) else ""
        lines.append(f"Deadline: {gate.deadline.astimezone(UTC):%Y-%m-%d %H:%M} UTC.{then}")
    return [printable(line, _MAX_LINE) for line in [*lines, *status.needs(gate)][:_MAX_LINES]]


def _buttons(gate: Gate) -> Block:
    shown = dumps({"gate": gate.id, "version": gate.version})
    buttons = [
        {"type": "button", "action_id": str(verdict), "text": label(words), "value": shown, **_STYLES.get(verdict, {})}
        for verdict, words in kinds.verdicts(gate).items()
        if verdict != Verdict.EDIT or fields.of(gate)
    ]
    return {"type": "actions", "elements": buttons}
