"""Replaces the values in entries, gates and plans with a mask, keeping their shape.

Any later value may be derived from a sensitive one, so all values of such a run are masked. Names, times, people and
their reasons stay. Only the fields listed here are kept, so a new field is masked by default.
"""

from collections.abc import Callable, Mapping

from holdshort.runs.enums import MASK
from holdshort.runs.state.entries import Entry
from holdshort.runs.values import Json, dumps, loads, titles
from holdshort.runs.values.tags import tag_of

_KEPT = frozenset(
    """
    action author by by_hand category change checked child children claim demands edit edited effect escalated_to
    event exact fate final forget free from_step gate guard guards held_back id idempotent key kind labels last masked
    mode module ms name needs note on origin outcome plan policies possibly_done read_by reads reason recent
    rejected retried_children retry_at run seen settles source stands state step steps then through type
    undoable until verdict via worker workflow can_keep drop dropped_events keep kept over_defaults seq
    call more siblings continued_as of passed scope shared_reads unverified version waived write retracted affected
    restored team of_team of_budget budgets start_at rate starters
    """.split()  # noqa: SIM905 - easier to read than a list of quoted words
)
_KEPT_OF_CONTEXT = frozenset(
    """
    active allowed attempts confidence expected fetched_at from_step guard idempotent key name outside rejected
    remaining run step then undoable verdicts entry replaces scope budget cost
    """.split()  # noqa: SIM905
)
_OF_POLICIES = ("Policy “", "No policy ", "The run has data labelled ", "The tool itself ")


def entry(stored: Entry) -> Entry:
    data = loads(stored.payload)
    masked = fields(data)
    if data.get("type") == "spawn":  # the output is the ids of its children
        masked |= {name: data[name] for name in ("output", "preview") if name in data}
    carrier = (masked.get("origin") or masked.get("previous", {})) if stored.kind == "started" else masked
    for guard in carrier.get("guards", ()):
        guard["asked"] = MASK  # a hash of the arguments, against which a guess could be checked
    for record in (masked, masked["origin"] if stored.kind == "started" and "origin" in masked else {}):
        if "module" in record:  # the part after # is such a hash too
            record["module"] = record["module"].partition("#")[0]
    if stored.kind == "assigned":
        masked["to"] = data.get("to", "")
    if "reason" in data and stored.actor.startswith("worker:"):  # a reason written by code may quote a value
        masked["reason"] = MASK
    return stored._replace(payload=dumps(masked))


def fields(data: Mapping[str, Json]) -> dict[str, Json]:
    """Returns a masked copy of a payload, a plan or a part of one."""
    masked = {name: value if name in _KEPT else _SHAPED.get(name, value_of)(value) for name, value in data.items()}
    if "title" in data:
        masked["title"] = title(data.get("name") or data.get("action") or "")
    return masked


def title(action: str) -> str:
    return f"{titles.render(titles.default(action), {})} {MASK}".strip()


def value_of(value: Json) -> Json:
    if isinstance(value, list):
        return [MASK] * min(len(value), 1)
    return None if value is None else MASK


def by_name(arguments: Json) -> Json:
    return dict.fromkeys(arguments, MASK) if isinstance(arguments, dict) and not tag_of(arguments) else arguments and {}


def changes(changed: Mapping[str, Json]) -> Json:
    return {name: {"from": MASK, "to": MASK} for name in changed}


def why(lines: Json) -> Json:
    """Masks the reasons for holding a gate, except those about policies. The others may quote an error or output."""
    if not isinstance(lines, list):
        return lines
    return [line if line.startswith(_OF_POLICIES) else MASK for line in lines]


def _record(value: Json) -> Json:
    return fields(value) if isinstance(value, dict) else value_of(value)


def _records(values: Json) -> Json:
    return [item if isinstance(item, str) else _record(item) for item in values]


def _context(data: Mapping[str, Json]) -> Json:
    """Masks a gate's context. An unlisted key may come from an outside agent, so its value is masked whole."""
    ours = {"error": _record, "already": _records, "effects": _records}
    return {
        name: value if name in _KEPT_OF_CONTEXT else ours.get(name, value_of)(value) for name, value in data.items()
    }


def _report(figures: Json) -> Json:
    return {name: figure if name in ("confidence", "tokens", "cost") else MASK for name, figure in figures.items()}


_SHAPED: dict[str, Callable[[Json], Json]] = {
    **dict.fromkeys(("input", "proposed", "arguments", "preview"), by_name),
    "error": _record,
    "previous": _record,
    "context": _context,
    **dict.fromkeys(("memory", "writes", "shared_writes", "effects", "edits", "events"), _records),
    **dict.fromkeys(("asked", "left", "notes", "instructions"), lambda texts: [MASK] * len(texts)),
    "changes": changes,
    **dict.fromkeys(("origins", "schema"), lambda _: {}),  # a schema's choices and defaults may be values
    "why": why,
    "report": _report,
    "logs": lambda lines: [[level, MASK] for level, _ in lines],
}
