"""Checks an operator's corrections in a retry against the run's history and the catalogue."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from holdshort.runs.enums import StepKind, StepStatus
from holdshort.runs.errors import Invalid
from holdshort.runs.models import CatalogueEntry, Run
from holdshort.runs.operations import catalogue
from holdshort.runs.operations.start import facts, storable
from holdshort.runs.queries.memory import recall_of
from holdshort.runs.schemas.validation import fit, fit_changes
from holdshort.runs.state import payloads
from holdshort.runs.state.history import History
from holdshort.runs.state.steps import Step
from holdshort.runs.values import Json, plain, reshape
from holdshort.runs.values.origins import Origins, within


@dataclass(frozen=True, kw_only=True)
class Corrections:
    """The corrections, as plain values. `output` is empty, or holds the one corrected output, which may be null."""

    memory: Mapping[str, Json] = field(default_factory=dict)
    forget: Sequence[str] = ()
    instructions: str | None = None
    arguments: Mapping[str, Json] = field(default_factory=dict)
    output: Sequence[Json] = ()
    origins: Origins = field(default_factory=dict)  # the trees of `memory`, `arguments` and `output`, from a form


def published(run: Run, step: Step) -> CatalogueEntry | None:
    """Returns the catalogue's entry for a step, if its arguments and output can be corrected."""
    if step.kind not in (StepKind.STEP, StepKind.ACTION):
        return None
    return catalogue.find(step.kind, step.name, near=run.route)


def arguments_of(history: History, step: Step) -> dict[str, Json]:
    """Returns the plain arguments that a retry of this step starts from. A plain step's may be cut short.

    An action's are those that it proposed: an edit at its gate is not proposed again.
    """
    recorded = plain(step.proposal.arguments) if step.proposal else step.shown_arguments
    edit = history.edits.get(step.number)
    return dict(recorded) | (edit.arguments if edit and edit.name == step.name else {})


def instructions_asked(history: History, step: Step) -> tuple[str, str] | None:
    """Returns the first instructions that the step asked for, and the text that it would get now."""
    for attempt in step.attempts:
        read = (memory for memory in map(history.recall, attempt.body.reads) if memory and memory.asked)
        own = (memory.asked[1] for memory in read if memory.asked and memory.asked[0] == step.name)
        for default in (*own, *attempt.body.asked):
            known = history.written.instructions.get((step.name, default))
            return default, known.value if known else default
    return None


def fill(rewound: payloads.Rewound, corrections: Corrections, *, run: Run, history: History, number: int) -> None:
    """Checks the corrections, and writes them into `rewound`."""
    _memory(rewound, corrections, history, number)
    step = history.latest_version(number)
    rewound.name = step.name if step else ""
    if corrections.instructions is not None:
        asked = step and instructions_asked(history, step)
        if not asked:
            raise Invalid(f"step {number} did not ask for instructions, so none can be replaced.", field="instructions")
        if not corrections.instructions.strip():
            raise Invalid("must not be empty.", field="instructions")
        rewound.instructions = (asked[0], storable(corrections.instructions, "instructions"))
    if not corrections.arguments and not corrections.output:
        return

    name = "output" if corrections.output else "arguments"
    if corrections.output and (corrections.arguments or corrections.instructions is not None):
        raise Invalid(
            "a step with a corrected output is not run, so it takes no arguments or instructions.", field=name
        )
    if (cause := history.canceller(number)) and cause.number < number and cause.number not in rewound.siblings:
        message = (
            f"would be lost: the workflow cancels step {number} once step {cause.number} has ended. Retry that one."
        )
        raise Invalid(message, field=name)
    known = published(run, step) if step else None
    if step is None or known is None:
        raise Invalid(f"cannot be changed for step {number}. Choose a step or action that has run.", field=name)
    tree = corrections.origins.get(name)
    rewound.origins = {} if tree is None else {name: tree}
    if corrections.arguments:
        rewound.arguments = fit_changes(dict(corrections.arguments), known.schema, field=name)
    elif not known.result_schema and step.status == StepStatus.COMPLETED:
        # There is no annotation, so the new output gets the type of the old one.
        rewound.output, rewound.exact = [reshape(step.output, corrections.output[0], field=name, tree=tree)], True
    else:
        rewound.output = [fit(corrections.output[0], known.result_schema, field=name)]
    storable([rewound.arguments, rewound.output], name)


def _memory(rewound: payloads.Rewound, corrections: Corrections, history: History, number: int) -> None:
    if not corrections.memory and not corrections.forget:
        return
    known = {fact.key: fact for fact in recall_of(history).facts_at(number - 1)}
    rewound.memory = facts(corrections.memory)
    for write in rewound.memory:
        if old := known.get(key := write["key"]):
            write["value"] = reshape(
                old.value,
                corrections.memory[key],
                field=f"memory.{key}",
                tree=within(corrections.origins.get("memory"), key),
            )
    for key in corrections.forget:
        if key not in known or key in corrections.memory:
            problem = "is also edited" if key in known else f"is not a fact before step {number}"
            raise Invalid(f"{key[:200]!r} {problem}.", field="forget")
    rewound.forget = sorted(set(corrections.forget))
