"""Works out what an edit makes of a gate. The preview and the decision both use this one result."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation

from holdshort.approvals.gates.models import Gate
from holdshort.runs.errors import Invalid
from holdshort.runs.operations.start import storable
from holdshort.runs.schemas import untrusted, validation
from holdshort.runs.values import ExactFloat, Json, changed_fields, digest, same_plain
from holdshort.runs.values.attachments import require_unedited
from holdshort.runs.values.origins import Origins, after_both
from holdshort.runs.values.text import dotted


@dataclass(frozen=True)
class Edit:
    """A gate's arguments and value as an edit would leave them. All values are plain."""

    arguments: dict[str, Json]
    value: list[Json]  # empty, or the one output or answer
    changes: dict[str, Json]  # of the arguments: name -> {"from", "to"}
    origins: Origins  # of all edits of this gate together
    is_change: bool
    digest: str


def apply(gate: Gate, arguments: Mapping[str, Json], value: Sequence[Json], origins: Origins) -> Edit:
    """Checks the changed arguments, or the value, against the gate's schema. The gate itself is not changed.

    `origins` has the tree of each argument that a form changed, or that of `value`.
    """
    given = [untrusted.fit(each, gate.schema, field="value") for each in value]
    fitted = _fit_arguments(gate, dict(arguments)) if arguments else {}
    changed = changed_fields(gate.arguments, fitted)
    whole = gate.arguments | changed
    storable(given or whole, "value" if given else "arguments")
    require_unedited(given[0] if given else changed, "value" if given else "arguments")
    # The form of a gate that opened again is drawn from the edit that was refused, and not from the stored value.
    redrawn = gate.value or ("sent" in gate.context and "suggested" not in gate.context)
    earlier = gate.context.get("origins", {})
    edited_before = {*earlier, *gate.changes, *(["value"] if redrawn and given else [])}
    together = after_both(earlier, edited_before, origins, ["value"] if given else changed)
    return Edit(
        origins={name: tree for name, tree in together.items() if tree is not None},
        arguments=whole,
        value=given,
        changes={name: {"from": gate.arguments.get(name), "to": new} for name, new in changed.items()},
        is_change=bool(changed or (given and not same_plain(given, gate.value))),
        digest=digest([gate.id, gate.version, whole, given, together]),
    )


def require_exact(value: Json, at: str) -> None:
    """Refuses a number that a double cannot hold, since an outside agent acts on the arguments that it gets back."""
    if isinstance(value, dict | list):
        for key, part in value.items() if isinstance(value, dict) else enumerate(value):
            require_exact(part, dotted(at, key))
    elif isinstance(value, ExactFloat):
        with suppress(InvalidOperation):  # an exponent that even a Decimal cannot hold
            if Decimal(value.text) in (Decimal(repr(value)), Decimal(f"{value:.17g}")):
                return
        raise Invalid(f"would be rounded to {value!r}. Send it as text.", field=at)


def _fit_arguments(gate: Gate, changed: dict[str, Json]) -> dict[str, Json]:
    outside = gate.context.get("outside")
    if not (outside or untrusted.is_untrusted(gate.schema)):
        return validation.fit_changes(changed, gate.schema, field="arguments")
    # A schema from outside may have rules about several arguments at once.
    whole = untrusted.fit(gate.arguments | changed, gate.schema, field="arguments")
    fitted = {name: whole[name] for name in changed}
    if outside:
        require_exact(fitted, "arguments")
    return fitted
