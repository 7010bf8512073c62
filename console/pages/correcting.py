"""The parts of a retry's form: memory, instructions, a step's arguments and its output."""

from django.http import HttpRequest

from holdshort.console.showing import differences, filled, typed
from holdshort.runs import inspecting
from holdshort.runs.fold.history import History
from holdshort.runs.fold.steps import Step
from holdshort.runs.models import Run
from holdshort.runs.operations import corrections
from holdshort.runs.operations.corrections import Corrections
from holdshort.runs.refusals import Invalid
from holdshort.runs.values import Json, dumps, plain, printable
from holdshort.runs.vocabulary import MemoryKind, StepStatus

MOST_FACTS = 25


class Correctable:
    """What stood just before a step. The same is made to show the form and to read it."""

    def __init__(self, run: Run, history: History, number: int, *, first: str = "") -> None:
        step = corrections.subject(history, number)
        read = {m.key for m in inspecting.reads(inspecting.recall_of(history), step)} if step else set()
        before = inspecting.memory_at(history, number - 1, kind=MemoryKind.FACT)
        facts = sorted(before, key=lambda fact: (fact.key != first, fact.key not in read))
        self.first, self.unlisted = first, max(len(facts) - MOST_FACTS, 0)
        self.memory = typed.editor({}, {fact.key: plain(fact.value) for fact in facts[:MOST_FACTS]}, name="memory")
        self.facts = [(key, field, key in read) for key, field in self.memory.root.children.items()]

        asked = corrections.instructions_asked(history, step) if step else None
        self.instructions = printable(asked[1]) if asked else None
        self.arguments = self.output = None
        if step and (known := corrections.published(run, step)):
            self.arguments = typed.editor(known.schema, _whole_arguments(step), name="arguments")
            output = plain(step.output) if step.status == StepStatus.COMPLETED else typed.ABSENT
            self.output = typed.editor(known.result_schema, output, name="output", label="Output")

    def read(self, request: HttpRequest) -> Corrections:
        sent = request.POST
        forget = sent.getlist("forget")
        memory = {key: value for key, value in filled.changes(self.memory, request).items() if key not in forget}
        text = filled.lines(sent.get("instructions", self.instructions or ""))
        return Corrections(
            memory=memory | _new_fact(sent.get("new_key", "").strip(), filled.lines(sent.get("new_value", ""))),
            forget=forget,
            instructions=None if text == filled.lines(self.instructions or "") else text,
            arguments=filled.changes(self.arguments, request) if self.arguments else {},
            output=[filled.required(self.output, request)] if self.output and "replace_output" in sent else [],
        )

    def differences(self, made: Corrections) -> list[tuple[str, str]]:
        """Those that the plan itself does not tell of."""
        found = []
        if made.instructions is not None:
            found.append(("Instructions", differences.show(self.instructions, made.instructions)))
        if self.arguments and made.arguments:
            before = self.arguments.root.original
            found.append(("Arguments", differences.show(before, before | dict(made.arguments))))
        if self.output and made.output:
            found.append(
                ("Output, in place of running the step", differences.show(self.output.raw.original, made.output[0]))
            )
        return list(found)


def _whole_arguments(step: Step) -> dict[str, Json]:
    """Of a plain step's long arguments only the ends are kept, and an edit must not send that stump back."""
    kept = step.shown_arguments
    if step.arguments is not None:
        return kept
    return {name: value for name, value in kept.items() if "left out]…" not in dumps(value)}


def _new_fact(key: str, text: str) -> dict[str, Json]:
    if not key:
        if text.strip():
            raise Invalid("is needed for the new fact.", field="new_key")
        return {}
    return {key: filled.words_or_json(text, field="new_value")}
