"""The parts of a gate that are simple enough to edit in Slack: short texts, numbers, and true or false."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from holdshort.approvals.gates import edits, kinds
from holdshort.approvals.gates.models import Gate
from holdshort.approvals.notifications.senders.slack import visible
from holdshort.runs.enums import GateKind
from holdshort.runs.errors import Invalid
from holdshort.runs.schemas import untrusted, validation
from holdshort.runs.values import Json, dumps, read_json
from holdshort.runs.values.numbers import parse_number
from holdshort.runs.values.text import dotted

MAX_FIELDS, MAX_TEXT = 20, 1000

_TYPES = {bool: "boolean", int: "number", float: "number", str: "string"}
_TRUTH = {"true": True, "yes": True, "false": False, "no": False}


@dataclass(frozen=True)
class Field:
    name: str  # an argument's, or "value"
    path: str  # as an error names it
    label: str
    type: str  # JSON Schema's, or "decimal"
    text: str | None  # the value as it is shown, if there is one. If the same text comes back, it was not edited

    def parse(self, text: str) -> Json:
        if self.type == "string":
            return text
        if self.type == "boolean":
            if (word := text.strip().lower()) not in _TRUTH:
                raise Invalid("must be true or false.", field=self.path)
            return _TRUTH[word]
        digits = format(parse_number(text, field=self.path), "f")
        if self.type == "decimal":
            return digits
        edits.require_exact(number := read_json(digits, field=self.path), self.path)
        return number


def of(gate: Gate) -> dict[str, Field]:
    """Returns the gate's fields, by the id of each one's block in a dialog."""
    if kinds.edits(gate) == "arguments":
        nodes = _resolved(gate, gate.schema).get("properties", {})
        found = [
            _field(gate, name, dotted("arguments", name), name, nodes.get(name, {}), [now])
            for name, now in gate.arguments.items()
        ]
    else:
        known = gate.value or ([gate.context["output"]] if "output" in gate.context else [])
        label = "Your answer" if gate.kind == GateKind.QUESTION else "Output"
        found = [_field(gate, "value", "value", label, gate.schema, known)] if kinds.edits(gate) else []
    return {f"field-{at}": field for at, field in enumerate(list(filter(None, found))[:MAX_FIELDS])}


def read(gate: Gate, typed: Mapping[str, str]) -> dict[str, Any]:
    """Returns the `arguments` and `value` of the edit that these texts make. Untouched fields are in neither."""
    changed = {
        field.name: field.parse(typed[id]) for id, field in of(gate).items() if typed.get(id, field.text) != field.text
    }
    if kinds.edits(gate) == "arguments":
        return {"arguments": changed, "value": []}
    return {"arguments": {}, "value": list(changed.values())}


def _field(gate: Gate, name: str, path: str, label: str, node: Json, known: list[Json]) -> Field | None:
    node = _resolved(gate, node)
    if known:
        kind = _TYPES.get(type(known[0]), "number" if isinstance(known[0], float) else "")
        text = known[0] if kind == "string" else dumps(known[0])
        # Slack's field might not give back unusual white space or invisible characters as it got them.
        if len(text) > MAX_TEXT or text != text.strip() or any(visible(line) != line for line in text.split("\n")):
            return None
    else:
        kind, text = node.get("type", "" if node.keys() & {"anyOf", "oneOf"} else "string"), None
    if node.get("format") == "decimal" and not untrusted.is_untrusted(gate.schema):
        kind = "decimal"
    simple = kind in ("string", "decimal", "number", "integer", "boolean") and "const" not in node
    return Field(name, path, visible(label)[:100].strip() or '""', kind, text) if simple else None


def _resolved(gate: Gate, node: Json) -> validation.Schema:
    try:
        return validation.resolve(node, gate.schema)
    except Invalid:  # an outside agent may send any schema
        return {}
