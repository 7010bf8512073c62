"""What each verdict means at each kind of gate."""

from typing import Literal

from holdshort.approvals.gates.models import Gate
from holdshort.runs.vocabulary import GateKind, Verdict

_END = {Verdict.ABORT: "Abort the run"}

_WORDS: dict[str, dict[Verdict, str]] = {
    GateKind.ACTION: {Verdict.APPROVE: "Approve", Verdict.EDIT: "Edit and approve", Verdict.SKIP: "Skip", **_END},
    GateKind.REVIEW: {Verdict.APPROVE: "Keep the output", Verdict.EDIT: "Replace the output", **_END},
    GateKind.QUESTION: {Verdict.EDIT: "Answer", Verdict.SKIP: "Skip the question", **_END},
    GateKind.OVERRUN: {Verdict.APPROVE: "Grant the same time again", **_END},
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

DELICATE = (GateKind.IN_DOUBT, GateKind.DRIFT, GateKind.UNDO_FAILED)
"""These always need a reason, are never decided in a batch, and are never settled by a deadline."""


def verdicts(gate: Gate) -> dict[Verdict, str]:
    """The verdicts that this gate takes, each with the words for its button."""
    taken = [*gate.context.get("verdicts", Verdict), Verdict.ABORT]  # another framework may not take them all
    words = {verdict: said for verdict, said in _WORDS[gate.kind].items() if verdict in taken}
    if gate.value:  # someone gave a value, and more approvals are needed
        words[Verdict.APPROVE] = "Agree with the value given"
    return words


def edits(gate: Gate) -> Literal["arguments", "value"] | None:
    """What an edit of this gate sends."""
    if gate.kind == GateKind.ACTION:
        return "arguments"
    return "value" if gate.kind in (GateKind.REVIEW, GateKind.QUESTION, GateKind.IN_DOUBT) else None


def needs_reason(gate: Gate, verdict: Verdict) -> bool:
    answer = gate.kind == GateKind.QUESTION and verdict == Verdict.EDIT
    return gate.kind in DELICATE or not (verdict == Verdict.APPROVE or answer)


def releases(gate: Gate, verdict: Verdict) -> bool:
    """Whether the verdict lets something through, and so must meet the policies' demands. Any operator can say no."""
    if gate.kind == GateKind.UNDO_FAILED:
        return verdict != Verdict.ABORT
    return verdict == Verdict.APPROVE or (verdict == Verdict.EDIT and gate.kind != GateKind.DRIFT)
