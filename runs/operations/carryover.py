"""Lists what a rewind drops or keeps apart from steps and side effects: operators' edits, and events."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from enum import StrEnum

from holdshort.runs.enums import GateKind, StepKind, Verdict
from holdshort.runs.errors import Invalid
from holdshort.runs.state import payloads
from holdshort.runs.state.history import History
from holdshort.runs.values import Json, plain


class EditKind(StrEnum):
    INSTRUCTIONS = "instructions"
    FACT = "fact"
    FORGET = "forget"
    ARGUMENTS = "arguments"
    OUTPUT = "output"
    GATE = "gate"  # changed arguments, an answer or a replaced output


@dataclass(kw_only=True)
class EarlierEdit:
    """An operator's edit of a part of the run that is set aside. It is dropped unless the rewind keeps it."""

    id: str
    kind: EditKind
    step: int  # the step that it was made for
    name: str  # that step's name, or the fact's key
    by: str
    value: Json  # plain
    can_keep: bool = True
    keep: bool = False


@dataclass(kw_only=True)
class KeptEvent:
    """An event that the run will be given when it next waits for one of that name, unless the rewind drops it."""

    seq: int
    name: str
    by: str
    value: Json  # plain
    step: int | None  # the step that had consumed it
    drop: bool


def earlier_edits(history: History, from_step: int, keep: Collection[str] = ()) -> list[EarlierEdit]:
    """Returns the edits that a rewind to this step drops. Those whose ids are in `keep` are marked."""
    found = [*_of_memory(history, from_step), *_of_steps(history, from_step), *_at_gates(history, from_step)]
    if unknown := sorted(set(keep) - {edit.id for edit in found if edit.can_keep}):
        raise Invalid(f"{unknown[0][:100]!r} is not an edit that this plan can keep.", field="keep")
    for edit in found:
        edit.keep = edit.id in keep
    return sorted(found, key=lambda edit: edit.step)


def kept_events(history: History, from_step: int, drop: Collection[int] = ()) -> list[KeptEvent]:
    """Returns the events that are unconsumed after a rewind to this step. Those in `drop` are marked."""
    steps = history.steps if history.events else ()
    last = ((step.number, step.attempts[-1].body) for step in steps if step.attempts)
    consumers = {body.event: number for number, body in last if isinstance(body, payloads.StepCompleted)}
    found = [
        KeptEvent(
            seq=seq,
            name=event.body.name,
            by=event.by,
            value=plain(event.body.value),
            step=consumers.get(seq),
            drop=seq in drop,
        )
        for seq, event in history.events.items()
        if consumers.get(seq, from_step) >= from_step
    ]
    if unknown := sorted(set(drop) - {event.seq for event in found}):
        raise Invalid(f"{unknown[0]} is not an event that this plan keeps.", field="drop_events")
    return found


def review_demands(history: History, number: int) -> list[dict[str, Json]]:
    """Returns the approvals that a review of this step's output needed, which replacing that output needs too."""
    versions = (step for step in (*history.steps, *history.set_aside) if step.number == number)
    reviews = (gate.opened for step in versions for gate in step.gates if gate.opened.type == GateKind.REVIEW)
    return [demand for review in reviews for demand in review.demands]


def _of_memory(history: History, from_step: int) -> Iterator[EarlierEdit]:
    latest = {memory.key: memory for memory in history.written.log if memory.edit and memory.checkpoint >= from_step}
    for memory in latest.values():
        yield EarlierEdit(
            id=memory.id,
            kind=EditKind.INSTRUCTIONS if memory.asked else EditKind.FORGET if memory.forgotten else EditKind.FACT,
            step=memory.checkpoint + 1,
            name=memory.asked[0] if memory.asked else memory.key,
            by=memory.author,
            value=plain(memory.value),
        )


def _of_steps(history: History, from_step: int) -> Iterator[EarlierEdit]:
    for number, edit in history.edits.items():
        about: dict[str, Json] = {"step": number, "name": edit.name, "by": edit.by}
        if edit.arguments and number > from_step:  # the arguments of `from_step` itself are always kept
            yield EarlierEdit(id=f"arguments.{number}", kind=EditKind.ARGUMENTS, value=edit.arguments, **about)
        if edit.output and number >= from_step:
            # Replacing an action's result or a reviewed output needs approvals, and those were given before the rewind.
            step = history.step(number)
            free = bool(step and step.kind == StepKind.STEP) and not review_demands(history, number)
            value = plain(edit.output[0]) if edit.exact else edit.output[0]
            can_keep = free and number > from_step
            yield EarlierEdit(id=f"output.{number}", kind=EditKind.OUTPUT, value=value, can_keep=can_keep, **about)


def _at_gates(history: History, from_step: int) -> Iterator[EarlierEdit]:
    for step in (step for step in history.steps[from_step - 1 :] if step.gates):
        gate = next((gate for gate in reversed(step.gates) if gate.verdict == Verdict.EDIT), None)
        if gate and gate.decided and not step.effect:  # an action that was called is listed as a side effect
            changed = {name: change["to"] for name, change in gate.decided.changes.items()}
            yield EarlierEdit(
                id=f"gate.{gate.opened.gate}",
                kind=EditKind.GATE,
                step=step.number,
                name=step.name,
                by=gate.author["by"],
                value=changed or gate.decided.value,
                can_keep=False,
            )
