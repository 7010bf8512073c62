"""The page of one run: its status, its timeline, and the selected step."""

import secrets
from typing import Any

from django.http import HttpResponse
from django.urls import reverse

from holdshort.approvals import memory_queries as shared_queries
from holdshort.approvals import run_operations, run_queries
from holdshort.approvals.access import permissions
from holdshort.approvals.access.models import User
from holdshort.approvals.access.permissions import Permission
from holdshort.approvals.audit import sentences
from holdshort.approvals.gates import queries as gate_queries
from holdshort.console.forms.runs import StepForm
from holdshort.console.http.decorators import SAME_FOR_ROLE, PageResponse, Request, back, done, form, page
from holdshort.console.http.downloads import as_text
from holdshort.console.ui.components import run_url
from holdshort.console.views import timeline
from holdshort.runs.enums import GateStatus, StepStatus, WaitsOn
from holdshort.runs.errors import NotFound
from holdshort.runs.models import Run
from holdshort.runs.operations import abort, events, pause, plan
from holdshort.runs.queries import memory as memory_queries
from holdshort.runs.state.history import History
from holdshort.runs.state.memory import Memory
from holdshort.runs.state.recall import MemoryReader
from holdshort.runs.state.steps import Step
from holdshort.runs.values import dumps, plain
from holdshort.runs.workers import heartbeat

_MAX_LISTED = 20  # of each kind of thing that a step or a run lists


def heading(request: Request, run: Run, history: History) -> dict[str, Any]:
    """Returns the context for the header that all of a run's pages share."""
    life, no_right = run.life, _lacks(request, Permission.INTERVENE)
    open_gates = gate_queries.Filter(status=GateStatus.OPEN, run=run.id)
    doing = {worker.id: worker.doing for worker in heartbeat.alive()} if run.worker else {}
    return {
        "run": run,
        "life": life,
        "masked": history.entry_filter is not None,
        "here": run_url(run.id),
        "current": run_queries.current_id(request.user, run.id) if run.continued_as else None,
        "next_step": history.next_step,
        "failed_step": plan.default_step(history),
        "error": history.error,
        "undoing": history.undo and len(history.undo.pending),
        "labels": sorted(history.labels),
        "cost": run_queries.total_cost(run),
        "doing": (call := doing.get(run.worker, {}).get(run.id)),
        "verifying": call and (step := history.step(call["step"])) and step.unverified,
        "awaited": life.wait["name"] if life.wait and life.wait["kind"] == WaitsOn.EVENT else "",
        "open_gates": gate_queries.page(request.user, open_gates, limit=_MAX_LISTED) if life.concurrent else None,
        "event_id": secrets.token_hex(8),
        "obstacles": {
            "pause": no_right or str(pause.check_pause(run.id, life) or ""),
            "resume": no_right,
            "abort": no_right or str(abort.check_abort(run.id, life) or ""),
            "event": _lacks(request, Permission.START) or str(events.check_send(run.id, life) or ""),
        },
    }


def memory_entry(run_id: str, memory: Memory) -> dict[str, Any]:
    """Returns a memory entry for templates, in the form in which a gate stores the memory behind it."""
    return {
        "id": memory.id,
        "run": memory.id.rpartition("/")[0] or run_id,
        "key": memory.key,
        "kind": memory.kind,
        "value": plain(memory.value),
        "step": memory.step,
        "author": memory.author,
        "labels": memory.labels,
        "set_aside": memory.set_aside,
        "edit": memory.edit,
        "forgotten": memory.forgotten,
    }


def cache_key(run: Run) -> str | None:
    """Returns the `cache_key` of a run's pages. Those of a sensitive run are not shared, since a user may reveal it."""
    return None if run.masked else SAME_FOR_ROLE


@page()
def show(request: Request, id: str) -> PageResponse:
    user, asked = request.user, StepForm.read(request)
    run, wanted = run_queries.get(user, id), asked["step"]
    total = run_queries.highest_step(run)
    numbers = timeline.numbers(run, total, first=asked["from_"], chosen=wanted)
    with run_queries.history(user, run, steps=[*numbers, wanted] if wanted else numbers, memory_of=wanted) as history:
        step, window = _chosen(history, wanted, asked["aside"]), timeline.window(user, history, numbers, total)
        context: dict[str, Any] = heading(request, run, history) | {"window": window, "tab": "steps"}
        context["printed"] = run_queries.live_output(user, run)
        context |= _about_step(history, step) | _shared(user, history, step) if step else _about_run(user, run, history)
    children = [child.id for row in window.rows for child in row.children]
    shared = [*context.get("shared_reads", ()), *context.get("shared_writes", ())]
    watches = [run.id, *children, *(entry["journal"] for entry in shared), *filter(None, [context["current"]])]
    key = None if any(entry["labels"] for entry in shared) else cache_key(run)
    return PageResponse("runs/run.html", context, watches=watches, cache_key=key)


@page()
def whole(request: Request, id: str) -> HttpResponse:
    run, asked, any_memory = run_queries.get(request.user, id), StepForm.read(request), "entry" in request.GET
    with run_queries.history(request.user, run, steps=None if any_memory else [asked["step"] or 0]) as history:
        if step := _chosen(history, asked["step"], asked["aside"]):
            return as_text({"arguments": step.shown_arguments, "output": plain(step.output), "error": step.error})
        if any_memory and (memory := memory_queries.recall_of(history).find(request.GET.get("entry", ""))):
            return as_text({"key": memory.key, "value": plain(memory.value)})
        return as_text({"input": plain(history.input), "output": plain(history.output), "error": history.error})


@form(Permission.REVEAL)
def reveal(request: Request, id: str) -> HttpResponse:
    run_operations.reveal(request.user, id)
    return done(request, back(request, run_url(id)))


def _lacks(request: Request, permission: Permission) -> str:
    """Says why the role lacks the permission. It does not name the user, since a role shares these live updates."""
    allowed = permissions.has_permission(request.user, permission)
    return "" if allowed else f"The role {request.user.role} may not {permission.value}."


def _chosen(history: History, wanted: int | None, aside: int | None) -> Step | None:
    if wanted is None:
        return None
    versions = [step for step in history.set_aside if step.number == wanted and aside in (None, step.set_aside_by)]
    # A step that was set aside while someone looked at it stays in view.
    if step := (None if aside else history.step(wanted)) or next(reversed(versions), None):
        return step
    raise NotFound(f"Run {history.run} has no step {wanted}. It has {len(history.steps):,}.")


def _about_run(user: User, run: Run, history: History) -> dict[str, Any]:
    # A child may be sensitive though its parent is not, and then all users of a role share this page.
    effects = run_queries.effects(user, run, _MAX_LISTED + 1, mask_all=not run.masked)
    return {
        "input": plain(history.input),
        "output": plain(history.output),
        "whole": reverse("holdshort:run-values", args=[run.id]),
        "decisions": [(entry, sentences.summary(entry)) for entry in run_queries.decisions(user, run, _MAX_LISTED)],
        "effects": effects[:_MAX_LISTED],
        "more_effects": len(effects) > _MAX_LISTED,
    }


def _shared(user: User, history: History, step: Step) -> dict[str, Any]:
    """Returns the shared entries that a step has read and written, and its writes that are still to be made."""
    reads, made = step.shared_reads[:_MAX_LISTED], step.shared_versions[:_MAX_LISTED]
    found = shared_queries.among(user, [*(read["id"] for read in reads), *made])
    about = {"read_by": step.number, "recent": True}
    return {
        "shared_reads": [vars(found[read["id"]]) | about for read in reads if read["id"] in found],
        "shared_writes": [vars(found[id]) for id in made if id in found],
        "pending_writes": [each.write for each in history.shared.pending.values() if each.step is step][:_MAX_LISTED],
    }


def _about_step(history: History, step: Step) -> dict[str, Any]:
    last = step.attempts[-1] if step.attempts else None
    written = (f"{step.end[1]}.{place}" for place in range(len(last.body.writes))) if last and step.end else ()
    inherits = any("/" in read for read in step.reads)  # otherwise the ancestors' journals need not be read
    reads = memory_queries.reads(memory_queries.recall_of(history) if inherits else MemoryReader(history, {}), step)
    writes = list(filter(None, map(history.recall, written)))
    words = timeline.words_of(step)
    shown = dumps(plain(step.output)) if step.attachments else ""
    others = [
        other for other in (*history.set_aside, history.step(step.number)) if other and other.number == step.number
    ]
    return {
        "step": step,
        "arguments": step.shown_arguments,
        "output": plain(step.output),
        "has_output": step.status == StepStatus.COMPLETED,
        "whole": reverse(
            "holdshort:run-values", args=[history.run], query={"step": step.number, "aside": step.set_aside_by or ""}
        ),
        "attempts": [
            {"number": place, "at": attempt.at, "seconds": attempt.body.ms / 1000, "body": attempt.body}
            for place, attempt in list(enumerate(step.attempts, start=1))[-5:]
        ],
        "report": last and {name: part for name, part in last.body.report.items() if name not in words},
        "words": words,
        "attachments": [each for each in step.attachments if dumps(each) not in shown],
        "reads": [
            memory_entry(history.run, memory) | {"read_by": step.number, "recent": True}
            for memory in reads[:_MAX_LISTED]
        ],
        "writes": [memory_entry(history.run, memory) for memory in writes[:_MAX_LISTED]],
        "unlisted": max(len(reads) - _MAX_LISTED, 0) + max(len(writes) - _MAX_LISTED, 0),
        "versions": [other for other in others if other is not step][-_MAX_LISTED:],
    }
