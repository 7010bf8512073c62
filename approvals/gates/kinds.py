"""Says which verdicts each kind of gate takes, and what they mean there."""

from typing import Literal

from holdshort.approvals.gates.models import BUDGET, Gate
from holdshort.runs.enums import GateKind, GateStatus, Verdict

_END = {Verdict.ABORT: "Abort the run"}

_WORDS: dict[str, dict[Verdict, str]] = {
    GateKind.ACTION: {Verdict.APPROVE: "Approve", Verdict.EDIT: "Edit and approve", Verdict.SKIP: "Skip", **_END},
    GateKind.REVIEW: {Verdict.APPROVE: "Keep the output", Verdict.EDIT: "Replace the output", **_END},
    GateKind.QUESTION: {Verdict.EDIT: "Answer", Verdict.SKIP: "Skip the question", **_END},
    GateKind.OVERRUN: {Verdict.APPROVE: "Grant the same time again", **_END},
    BUDGET: {Verdict.APPROVE: "Grant the same budget again", **_END},
    GateKind.IN_DOUBT: {
        Verdict.APPROVE: "It did not happen: run it",
        Verdict.EDIT: "It happened: give its result",
        Verdict.SKIP: "Leave it, and go on",
        **_END,
    },
    GateKind.DRIFT: {
        Verdict.APPROVE: "Act on the old fact",
        Verdict.EDIT: "Take the new fact and redo from there",
        Verdict.SKIP: "Skip the action",
        **_END,
    },
    GateKind.UNDO_FAILED: {
        Verdict.APPROVE: "Try the undo again",
        Verdict.SKIP: "Mark as undone by hand",
        Verdict.ABORT: "Stop undoing",
    },
    GateKind.REWIND: {Verdict.APPROVE: "Agree", Verdict.SKIP: "Leave the side effects as they are", **_END},
}

_OUTCOMES: dict[str, dict[str, str]] = {
    GateKind.QUESTION: {GateStatus.EDITED: "answered"},
    GateKind.REVIEW: {GateStatus.APPROVED: "kept the output", GateStatus.EDITED: "replaced the output"},
    GateKind.OVERRUN: {GateStatus.APPROVED: "granted more time"},
    BUDGET: {GateStatus.APPROVED: "granted more budget"},
    GateKind.IN_DOUBT: {GateStatus.APPROVED: "said it did not happen", GateStatus.EDITED: "said it happened"},
    GateKind.DRIFT: {GateStatus.APPROVED: "kept the old fact", GateStatus.EDITED: "took the new fact"},
    GateKind.UNDO_FAILED: {
        GateStatus.APPROVED: "tried the undo again",
        GateStatus.SKIPPED: "marked it undone",
        GateStatus.ABORTED: "stopped undoing",
    },
}

HIGH_RISK = (GateKind.IN_DOUBT, GateKind.DRIFT, GateKind.UNDO_FAILED)
"""These kinds always need a reason, are never decided in a batch, and are never settled by a deadline."""


def verdicts(gate: Gate) -> dict[Verdict, str]:
    """Returns the verdicts that this gate takes, each with the label of its button."""
    taken = [*gate.context.get("verdicts", Verdict), Verdict.ABORT]  # another framework may not take them all
    words = {verdict: said for verdict, said in _WORDS[gate.topic].items() if verdict in taken}
    if gate.kind == GateKind.DRIFT and "replaces" in gate.context:
        words |= {Verdict.APPROVE: "Write it all the same", Verdict.SKIP: "Skip the write"}
    if gate.value:  # someone gave a value, and more approvals are needed
        words[Verdict.APPROVE] = "Agree with the value given"
    return words


def outcome_words(kind: str, status: str) -> str:
    """Returns what the decider of a gate of this kind or topic did, such as "answered". By default, the status."""
    return _OUTCOMES.get(kind, {}).get(status, str(status))


def outcome_verb(gate: Gate) -> str:
    """Returns the verb of "ada … this gate", such as "answered" or "took the new fact at"."""
    words = outcome_words(gate.topic, gate.status)
    last = gate.decisions.last() if gate.status == GateStatus.EDITED and gate.demands else None
    if last and last.verdict == Verdict.APPROVE:  # the edit was an earlier decision
        words = "agreed with the value given" if gate.value else "approved the edit"
    return f"{words} at" if " " in words else words


def edits(gate: Gate) -> Literal["arguments", "value"] | None:
    """Returns the field that an edit of this gate sends, or None if it sends nothing."""
    if gate.kind == GateKind.ACTION:
        return "arguments"
    return "value" if gate.kind in (GateKind.REVIEW, GateKind.QUESTION, GateKind.IN_DOUBT) else None


def needs_reason(gate: Gate, verdict: Verdict) -> bool:
    answer = gate.kind == GateKind.QUESTION and verdict == Verdict.EDIT
    return gate.kind in HIGH_RISK or not (verdict == Verdict.APPROVE or answer)


def releases(gate: Gate, verdict: Verdict) -> bool:
    """Says whether the verdict lets something through, and so must meet the requirements. Any operator can say no."""
    if gate.kind == GateKind.UNDO_FAILED:
        return verdict != Verdict.ABORT
    return verdict == Verdict.APPROVE or (verdict == Verdict.EDIT and gate.kind != GateKind.DRIFT)
