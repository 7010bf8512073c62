"""The pages for workers, their queues and actions, and maintenance windows."""

from itertools import islice

from django.http import HttpResponse
from django.urls import reverse

from holdshort.approvals import run_operations, run_queries
from holdshort.approvals.access import administration
from holdshort.approvals.access.permissions import Permission
from holdshort.console.forms.maintenance import WindowForm
from holdshort.console.http.decorators import SAME_FOR_ROLE, PageResponse, Request, done, form, page
from holdshort.console.http.params import zone
from holdshort.runs.db.clock import clock
from holdshort.runs.models import WorkerProcess
from holdshort.runs.operations import catalogue
from holdshort.runs.values import Json
from holdshort.runs.values.moments import parse_period
from holdshort.runs.workers import heartbeat


@page()
def show(request: Request) -> PageResponse:
    alive = run_queries.live_workers(request.user)
    queues = run_queries.queues(request.user)
    groups = administration.groups(request.user)
    context = {
        "alive": [(*load, _steps_in_flight(load.worker)) for load in heartbeat.loads(alive)],
        "silent": run_queries.silent_workers(request.user, alive, 10),
        "workflows": [
            {
                "row": row,
                "team_is_empty": row.options.get("team", "") not in {"", *groups},
                "queue": queues.get(row.name),
                "workers": sum(row.name in worker.workflows for worker in alive),
            }
            for row in catalogue.listed("workflow")
        ],
        "actions": catalogue.listed("action"),
    }
    return PageResponse("workers.html", context, cache_key=SAME_FOR_ROLE)


def _steps_in_flight(worker: WorkerProcess) -> list[tuple[str, Json]]:
    return list(islice(((run, step) for run, first in worker.doing.items() for step in first.get("all", [first])), 10))


@page()
def windows(request: Request) -> PageResponse:
    workflows = [("", "All workflows"), *(row.name for row in catalogue.listed("workflow"))]
    context = {
        "windows": run_queries.maintenance_windows(request.user)[:200],
        "now": clock.now(),
        "workflows": workflows,
    }
    return PageResponse("maintenance.html", context, cache_key=SAME_FOR_ROLE)


@form(Permission.INTERVENE)
def schedule(request: Request) -> HttpResponse:
    data = WindowForm.read(request)
    starts, ends = parse_period(data["from_"], data["until"], now=clock.now(), zone=zone(request))
    workflow, reason = data["workflow"], data["reason"]
    run_operations.schedule_maintenance(request.user, workflow=workflow, starts_at=starts, ends_at=ends, reason=reason)
    return done(request, reverse("holdshort:maintenance"), "The window is scheduled.")


@form(Permission.INTERVENE)
def cancel(request: Request, id: int) -> HttpResponse:
    run_operations.cancel_maintenance(request.user, id, version=run_operations.WINDOW_VERSION)
    return done(request, reverse("holdshort:maintenance"), "The window is deleted. Its runs resume.")
