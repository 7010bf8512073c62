"""The editors in a retry's form: memory, instructions, a step's arguments and its output."""

from django.http import HttpRequest

from holdshort.console.ui import diff, form_changes, schema_form
from holdshort.runs.enums import StepStatus
from holdshort.runs.errors import Invalid
from holdshort.runs.models import Run
from holdshort.runs.operations import corrections
from holdshort.runs.operations.corrections import Corrections
from holdshort.runs.queries import memory as memory_queries
from holdshort.runs.schemas.validation import Schema
from holdshort.runs.state.history import History
from holdshort.runs.state.steps import Step
from holdshort.runs.values import Json, digest, plain, printable
from holdshort.runs.values.encoder import encode_mapping
from holdshort.runs.values.preview import is_whole

MAX_FACTS = 25
_PARTIAL = "Only part of it is on record, so it stays as the workflow passes it. To replace it, add it to the JSON."


class CorrectionForm:
    """The editors for the state just before a step. The same ones draw the form and parse it."""

    def __init__(self, run: Run, history: History, number: int, *, first: str = "") -> None:
        step = history.latest_version(number)
        read = {m.key for m in memory_queries.reads(memory_queries.recall_of(history), step)} if step else set()
        before = memory_queries.recall_of(history).facts_at(number - 1)
        facts = sorted(before, key=lambda fact: (fact.key != first, fact.key not in read))
        self.first, self.unlisted = first, max(len(facts) - MAX_FACTS, 0)
        stored = {fact.key: fact.value for fact in facts[:MAX_FACTS]}
        values = {key: plain(value) for key, value in stored.items()}
        self.memory = schema_form.editor({}, values, name="memory", stored=encode_mapping([*map(list, stored.items())]))
        self.facts = [(key, field, key in read) for key, field in self.memory.root.children.items()]

        asked = corrections.instructions_asked(history, step) if step else None
        self.instructions = printable(asked[1]) if asked else None
        self.digest = digest([self.memory.digest, self.instructions])
        self.edited_at_gate = step and step.editor and step.editor.author["by"]
        self.arguments = self.output = None
        if step and (known := corrections.published(run, step)):
            self.arguments = _arguments_editor(history, step, known.schema)
            output = plain(step.output) if step.status == StepStatus.COMPLETED else schema_form.ABSENT
            self.output = schema_form.editor(
                known.result_schema, output, name="output", label="Output", stored=step.output
            )

    def read(self, request: HttpRequest) -> Corrections:
        sent = request.POST
        form_changes.require_current(request, "corrections", self.digest)
        forget = sent.getlist("forget")
        memory = {
            key: value for key, value in form_changes.arguments(self.memory, request).items() if key not in forget
        }
        text = form_changes.lines(sent.get("instructions", self.instructions or ""))
        output = self.output if "replace_output" in sent else None
        editors = {"memory": self.memory, "arguments": self.arguments, "output": output}
        return Corrections(
            origins={name: form_changes.tree(editor, request) for name, editor in editors.items() if editor},
            memory=memory | _new_fact(sent.get("new_key", "").strip(), form_changes.lines(sent.get("new_value", ""))),
            forget=forget,
            instructions=None if text == form_changes.lines(self.instructions or "") else text,
            arguments=form_changes.arguments(self.arguments, request) if self.arguments else {},
            output=[form_changes.value(output, request)] if output else [],
        )

    def differences(self, made: Corrections) -> list[tuple[str, str]]:
        """Returns the changes to instructions, arguments and output, which the plan itself does not list."""
        found = []
        if made.instructions is not None:
            found.append(("Instructions", diff.show(self.instructions, made.instructions)))
        if self.arguments and made.arguments:
            before = self.arguments.root.original
            found.append(("Arguments", diff.show(before, before | dict(made.arguments), made.origins.get("arguments"))))
        if self.output and made.output:
            before = self.output.raw.original
            found.append(
                ("Output, in place of running the step", diff.show(before, made.output[0], made.origins.get("output")))
            )
        return list(found)


def _arguments_editor(history: History, step: Step, schema: Schema) -> schema_form.Editor:
    """Returns the editor for a step's arguments. One that was stored shortened cannot be edited."""
    recorded, edit = corrections.arguments_of(history, step), history.edits.get(step.number)
    exact = step.arguments is not None
    partial = [n for n, v in recorded.items() if not (exact or is_whole(v) or (edit and n in edit.arguments))]
    parameters = schema.get("properties", {})
    if "…" in partial:  # whole arguments are left out, and may be any of those that are missing
        partial = [name for name in parameters if name in partial or name not in recorded]
    defaults = {name: node["default"] for name, node in parameters.items() if "default" in node}
    known = {name: value for name, value in (defaults | recorded).items() if name not in (*partial, "…")}
    editor = schema_form.editor(
        schema,
        {name: known[name] for name in (*parameters, *known) if name in known},
        name="arguments",
        stored=None if edit else step.arguments,
    )
    for name in editor.root.children.keys() & partial:
        editor.root.children[name] = schema_form.fixed(f"arguments.{name}", name, _PARTIAL)
    return editor


def _new_fact(key: str, text: str) -> dict[str, Json]:
    if not key:
        if text.strip():
            raise Invalid("is needed for the new fact.", field="new_key")
        return {}
    return {key: form_changes.words_or_json(text, field="new_value")}
