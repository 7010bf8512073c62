"""The page of one gate, with its evidence and the form for deciding it."""

from typing import Any

from django.http import HttpResponse
from django.urls import reverse

from holdshort.approvals import memory_queries, run_queries
from holdshort.approvals.access import permissions
from holdshort.approvals.access.models import User
from holdshort.approvals.access.permissions import Permission
from holdshort.approvals.audit import sentences
from holdshort.approvals.gates import decisions, edits, kinds, status
from holdshort.approvals.gates import queries as gate_queries
from holdshort.approvals.gates.models import Gate, Via
from holdshort.console.apps import console_app
from holdshort.console.forms.gates import DecisionForm, GatePageForm, InboxFilterForm
from holdshort.console.http.decorators import PageResponse, Request, done, form, page
from holdshort.console.http.downloads import as_text
from holdshort.console.http.params import previewed
from holdshort.console.ui import diff, form_changes, schema_form
from holdshort.console.ui.components import run_url
from holdshort.console.views import inbox, timeline
from holdshort.runs.db.clock import clock
from holdshort.runs.enums import GateKind, Verdict
from holdshort.runs.errors import Invalid
from holdshort.runs.values import loads


@page()
def show(request: Request, id: str) -> PageResponse:
    user, asked = request.user, GatePageForm.read(request)
    gate = gate_queries.get(user, id, before_seq=(seen := asked["seen"]))
    guest = not permissions.is_in(user, gate.team)  # who sees the gate, and nothing else of its run
    steps = (
        [] if guest else timeline.leading_to(user, gate.run, gate.step or gate.context.get("from_step", 0), gate.seq)
    )
    earlier = next(iter(gate_queries.among(user, [asked["after"]])), None) if asked["after"] else None
    now = memory_queries.among(user, (entry["id"] for entry in gate.memory if "scope" in entry)) if gate.is_open else {}
    context = {
        "gate": gate,
        "memory": [entry | _standing(now.get(entry["id"])) for entry in gate.memory],
        "doubted": ", ".join(entry.key for entry in now.values() if entry.retracted or entry.relies_on),
        "run": gate.run,
        "guest": guest,
        "cost": 0 if guest else run_queries.total_cost(gate.run),
        "masked": gate.masked,
        "seen": next((decision for decision in gate.decisions.all() if decision.seq == seen), None),
        "about": gate.context,
        "whole": reverse("holdshort:gate-values", args=[gate.id]),
        "steps": [row for row in steps if not (seen and row.step.number == gate.step)],  # that step has changed since
        "needs": status.needs(gate),
        "at_deadline": status.at_deadline(gate),
        "overdue": gate.is_open and gate.deadline and gate.deadline < clock.now(),
        "outcome": "" if gate.is_open else status.outcome_of(gate),
        "decisions": _decisions(user, gate),
        "precedents": gate_queries.precedents(user, gate),
        "verdicts": _verdicts(user, gate),
        "filter_query": InboxFilterForm.query_string(request),
        "earlier": earlier,
        "sees_earlier_run": earlier and permissions.is_in(user, earlier.team),
    }
    if gate.is_open and not (request.live or seen):
        queue = _queue(request)
        context |= {
            "editor": None if gate.masked else _editor(gate),
            "deciders": inbox.deciders(gate),
            "next": gate_queries.adjacent_id(user, queue, gate, later=True),
            "previous": gate_queries.adjacent_id(user, queue, gate, later=False),
        }
    watches = [gate.run_id, *([earlier.run_id] if earlier else []), *(entry.journal for entry in now.values())]
    return PageResponse("gates/gate.html", context, watches=watches)


@page()
def whole(request: Request, id: str) -> HttpResponse:
    gate = gate_queries.get(request.user, id)
    return as_text({"arguments": gate.arguments, "proposed": gate.proposed, "value": gate.value, **gate.context})


@form(Permission.DECIDE)
def preview(request: Request, id: str) -> PageResponse:
    """Shows what an edit makes of the gate, with the digest that its decision must carry."""
    gate = gate_queries.get(request.user, id)
    decisions.require_revealed(request.user, gate, Verdict.EDIT)
    editor = _editor(gate) if gate.is_open and DecisionForm.read(request)["version"] == gate.version else None
    if editor is None:
        return PageResponse("gates/preview.html")
    edit = edits.apply(gate, **_read(request, gate, editor))
    before, after = editor.raw.original, edit.value[0] if edit.value else edit.arguments
    context = {
        "digest": edit.digest,
        "changed": before is not schema_form.ABSENT and diff.show(before, after, form_changes.tree(editor, request)),
    }
    return PageResponse("gates/preview.html", context | {"given": edit.value if before is schema_form.ABSENT else []})


@form()  # `decisions.decide` checks the permission, and records a refusal
def decide(request: Request, id: str) -> HttpResponse:
    user, data = request.user, DecisionForm.read(request)
    gate, verdict, version = gate_queries.get(user, id), data["verdict"], data["version"]
    if verdict is None:
        raise Invalid("choose one.", field="verdict")
    decisions.require_revealed(user, gate, verdict)
    if version is None:
        raise Invalid("is missing from the form. Reload the page.", field="version")
    # A form for another version cannot be parsed against this one. `decisions.decide` refuses it, naming the editor.
    editable = permissions.has_permission(user, Permission.DECIDE) and gate.is_open and version == gate.version
    edit = _edit(request, gate) if verdict == Verdict.EDIT and editable else {}
    queue, filter_query = _queue(request), InboxFilterForm.query_string(request)  # refuse a bad filter before deciding
    gate = decisions.decide(user, gate.id, decisions.Choice(via=Via.PAGE, **data, **edit))
    following = gate_queries.adjacent_id(user, queue, gate, later=True, wrap=True)
    if following and not console_app().welcome.is_first_decision(request):
        after = reverse("holdshort:gate", args=[following], query={"after": gate.id})
        return done(request, f"{after}&{filter_query}" if filter_query else after)
    if gate.is_open:
        message = "Your decision is recorded. More approvals are needed."
        return done(request, reverse("holdshort:gate", args=[gate.id]), message)
    to_inbox = filter_query or not permissions.is_in(user, gate.team)
    return done(request, reverse("holdshort:inbox") if to_inbox else run_url(gate.run_id), status.outcome_of(gate))


def _standing(entry: memory_queries.Entry | None) -> dict[str, Any]:
    """Returns what has become of a shared entry since the gate opened."""
    return {name: getattr(entry, name) for name in ("current", "retracted", "relies_on")} if entry else {}


def _edit(request: Request, gate: Gate) -> dict[str, Any]:
    if (editor := _editor(gate)) is None:
        return {}
    edit = _read(request, gate, editor)
    if not (edit["arguments"] or edit["value"]):
        raise Invalid("Nothing is changed. Change a field, or approve it as it stands.")
    return edit | {"digest": previewed(request)}


def _read(request: Request, gate: Gate, editor: schema_form.Editor) -> dict[str, Any]:
    if kinds.edits(gate) == "value":
        origins = {"value": form_changes.tree(editor, request)}
        return {"arguments": {}, "value": [form_changes.value(editor, request)], "origins": origins}
    return {
        "arguments": form_changes.arguments(editor, request),
        "value": [],
        "origins": form_changes.origins(editor, request),
    }


def _editor(gate: Gate) -> schema_form.Editor | None:
    if Verdict.EDIT not in kinds.verdicts(gate):
        return None
    if kinds.edits(gate) == "arguments":
        return schema_form.editor(
            gate.schema, gate.arguments, name="arguments", stored=gate_queries.stored_arguments(gate)
        )
    if kinds.edits(gate) is None:
        return None
    known = [*gate.value, *(gate.context[key] for key in ("suggested", "sent", "output") if key in gate.context)]
    label = {GateKind.QUESTION: "Your answer", GateKind.REVIEW: "Output"}.get(GateKind(gate.kind), "Result")
    return schema_form.editor(gate.schema, known[0] if known else schema_form.ABSENT, name="value", label=label)


def _verdicts(user: User, gate: Gate) -> list[dict[str, Any]]:
    return [
        {
            "verdict": verdict,
            "words": words,
            "why_not": status.check_decide(user, gate, verdict) or "",
            "needs_reason": kinds.needs_reason(gate, verdict),
            "chosen": gate.kind == GateKind.QUESTION and verdict == Verdict.EDIT and not gate.value,
        }
        for verdict, words in kinds.verdicts(gate).items()
    ]


def _decisions(user: User, gate: Gate) -> list[dict[str, Any]]:
    versions = {decision.seq: decision.version for decision in gate.decisions.all()}
    return [
        {
            "entry": entry,
            "summary": sentences.summary(entry),
            "seen": loads(entry.payload)["seen"],
            "void": versions[entry.seq] < gate.version,
        }
        for entry in gate_queries.decision_entries(user, gate)
    ]


def _queue(request: Request) -> gate_queries.Filter:
    """Returns the filter for the gates that the user steps through: those of their inbox."""
    return InboxFilterForm.open_gates(request, mine=permissions.has_permission(request.user, Permission.DECIDE))
