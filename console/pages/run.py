"""One run: where it stands, its timeline, and the chosen step."""

import secrets
from typing import Any

from django.http import HttpResponse

from holdshort.approvals.access import masking, rights, sight
from holdshort.approvals.access.rights import Right
from holdshort.approvals.access.sight import Sight
from holdshort.approvals.audit import sentences
from holdshort.console.pages import timeline
from holdshort.console.pages.entries import shown
from holdshort.console.pages.whole import as_text
from holdshort.console.screens import Request, Screen, back, done, form, number, page
from holdshort.console.showing.components import run_url
from holdshort.runs import inspecting
from holdshort.runs.effects import STANDING
from holdshort.runs.fold.history import History
from holdshort.runs.fold.steps import Step
from holdshort.runs.models import Effect, JournalEntry, Run
from holdshort.runs.operations import planning
from holdshort.runs.refusals import NotFound
from holdshort.runs.values import plain
from holdshort.runs.vocabulary import MemoryKind, StepStatus
from holdshort.runs.workers import presence

_MOST = 20  # of each kind of thing that a step or a run lists


def heading(request: Request, run: Run, history: History) -> dict[str, Any]:
    """What each of a run's pages says at its top."""
    life, no_right = run.life, _lacks(request, Right.INTERVENE)
    over = f"This run is {run.status}." if life.ended else ""
    worker = presence.alive().filter(id=run.worker).values_list("doing", flat=True).first() if run.worker else None
    return {
        "run": run,
        "life": life,
        "masked": history.lens is not None,
        "here": run_url(run.id),
        "next_step": history.next_step,
        "failed_step": planning.default_step(history),
        "error": history.error,
        "undoing": history.undo and len(history.undo.pending),
        "labels": sorted(history.labels),
        "doing": (worker or {}).get(run.id),
        "event_id": secrets.token_hex(8),
        "obstacles": {
            "pause": no_right or over,
            "abort": no_right or ("" if run.status == "failed" else over),
            "event": _lacks(request, Right.START) or ("" if run.status == "failed" else over),
        },
    }


@page()
def show(request: Request, id: str) -> Screen:
    run, asked = rights.run(request.user, id), request.GET
    with Sight(request.user).history(run) as history:
        step = _chosen(request, history)
        window = timeline.window(run, history, first=number(asked, "from"), chosen=step.number if step else None)
        context = heading(request, run, history) | {"window": window, "tab": "steps"}
        context |= _about_step(history, step) if step else _about_run(Sight(request.user), run, history)
    children = [child.id for row in window.rows for child in row.children]
    return Screen("runs/run.html", context, watches=[run.id, *children], personal=run.masked)


@page()
def whole(request: Request, id: str) -> HttpResponse:
    with Sight(request.user).history(rights.run(request.user, id)) as history:
        if step := _chosen(request, history):
            return as_text({"arguments": step.shown_arguments, "output": plain(step.output), "error": step.error})
        if memory := inspecting.recall_of(history).find(request.GET.get("entry", "")):
            return as_text({"key": memory.key, "value": plain(memory.value)})
        return as_text({"input": plain(history.input), "output": plain(history.output), "error": history.error})


@form(Right.REVEAL)
def reveal(request: Request, id: str) -> HttpResponse:
    sight.reveal(request.user, id)
    return done(request, back(request, run_url(id)))


def _lacks(request: Request, right: Right) -> str:
    """Without the user's name, since all who have a role share these pages' live updates."""
    return "" if rights.may(request.user, right) else f"The role {request.user.role} may not {right.value}."


def _chosen(request: Request, history: History) -> Step | None:
    wanted, aside = number(request.GET, "step"), number(request.GET, "aside")
    if wanted is None:
        return None
    versions = [step for step in history.set_aside if step.number == wanted and aside in (None, step.set_aside_by)]
    # A step that was set aside while someone looked at it stays in view.
    if step := (None if aside else history.step(wanted)) or next(reversed(versions), None):
        return step
    raise NotFound(f"Run {history.run} has no step {wanted}. It has {len(history.steps):,}.")


def _about_run(seen: Sight, run: Run, history: History) -> dict[str, Any]:
    decisions = [m for m in history.written.log if m.kind == MemoryKind.DECISION][-_MOST:]
    rows = JournalEntry.objects.filter(run=run.id, seq__in=[int(m.id.partition(".")[0]) for m in decisions])
    entries = seen.entries(list(rows.order_by("-seq")))
    effects = list(Effect.objects.filter(run=run).only("title", "action", "state").order_by("-step", "-at")[:_MOST])
    for effect in effects if history.lens else ():
        effect.title = masking.title(effect.action)
    return {
        "input": plain(history.input),
        "output": plain(history.output),
        "whole": f"{run_url(run.id)}whole/",
        "deeds": [(entry, sentences.deed(entry)) for entry in entries],
        "effects": [{"effect": effect, "stands": effect.state in STANDING} for effect in effects],
    }


def _about_step(history: History, step: Step) -> dict[str, Any]:
    last = step.attempts[-1] if step.attempts else None
    written = (f"{step.end[1]}.{place}" for place in range(len(last.body.writes))) if last and step.end else ()
    reads = inspecting.reads(inspecting.recall_of(history), step)
    writes = list(filter(None, map(history.recall, written)))
    others = [
        other for other in (*history.set_aside, history.step(step.number)) if other and other.number == step.number
    ]
    return {
        "step": step,
        "arguments": step.shown_arguments,
        "output": plain(step.output),
        "has_output": step.status == StepStatus.COMPLETED,
        "whole": f"{run_url(history.run)}whole/?step={step.number}&aside={step.set_aside_by or ''}",
        "attempts": [
            {"number": place, "at": attempt.at, "seconds": attempt.body.ms / 1000, "body": attempt.body}
            for place, attempt in list(enumerate(step.attempts, start=1))[-5:]
        ],
        "report": last and last.body.report,
        "reads": [shown(history.run, memory) | {"read_by": step.number, "recent": True} for memory in reads[:_MOST]],
        "writes": [shown(history.run, memory) for memory in writes[:_MOST]],
        "unlisted": max(len(reads) - _MOST, 0) + max(len(writes) - _MOST, 0),
        "versions": [other for other in others if other is not step][-_MOST:],
    }
