"""The list of runs, and the page that starts one."""

import secrets

from django.http import HttpResponse

from holdshort.approvals import run_operations, run_queries
from holdshort.approvals.access.permissions import Permission
from holdshort.console.forms.runs import RunFilterForm, StartForm
from holdshort.console.http.decorators import SAME_FOR_ROLE, PageResponse, Request, done, form, once, page
from holdshort.console.http.params import previewed
from holdshort.console.ui import form_changes, schema_form
from holdshort.console.ui.components import run_url
from holdshort.runs.enums import Status
from holdshort.runs.errors import Invalid, require_previewed
from holdshort.runs.models import CatalogueEntry
from holdshort.runs.operations import catalogue
from holdshort.runs.operations import start as run_start
from holdshort.runs.state.payloads import Started
from holdshort.runs.values import Json, digest, plain, read_json


def count_all(request: Request) -> dict[Status, int]:
    return once(request, "runs by status", run_queries.search(request.user, chains_as_one=True).count_by_status)


@page()
def show(request: Request) -> PageResponse:
    asked = RunFilterForm.read(request)
    filtered = any(asked[name] for name in ("workflow", "parent", "chain", "team", "q"))
    found = run_queries.search(request.user, query=asked.pop("q"), chains_as_one=True, **asked)
    counts = found.count_by_status() if filtered else count_all(request)
    context = {
        "status": asked["status"],
        "counts": counts,
        "uncounted": found.too_many_to_count,
        "total": sum(counts.values()),
        "page": found.page(cursor=request.GET.get("cursor")),
        "filtered": filtered,
        "workflows": [] if request.live else [row.name for row in run_queries.startable(request.user)],
        "teams": [] if request.live else run_queries.teams(request.user),
    }
    return PageResponse("runs/list.html", context, cache_key=SAME_FOR_ROLE)


@page(Permission.START)
def new(request: Request) -> PageResponse:
    if request.live:
        return PageResponse("base.html", watches=())
    workflows, name = run_queries.startable(request.user), request.GET.get("workflow")
    chosen = run_queries.workflow_to_start(request.user, name) if name else next(iter(workflows), None)
    context = {
        "workflows": workflows,
        "chosen": chosen,
        "editor": chosen and _editor(chosen),
        "fresh_id": secrets.token_hex(8),
    }
    return PageResponse("runs/new.html", context)


@form(Permission.START)
def preview(request: Request) -> PageResponse:
    """Shows what the run would start with, with the digest that the start must carry."""
    started = run_start.first_entry(*_read(request))
    memory = {fact["key"]: plain(fact["value"]) for fact in started.memory}
    return PageResponse(
        "runs/start_preview.html", {"digest": _digest(started), "input": plain(started.input), "memory": memory}
    )


@form(Permission.START)
def start(request: Request) -> HttpResponse:
    workflow, given, memory = _read(request)
    require_previewed(previewed(request), _digest(run_start.first_entry(workflow, given, memory)))
    data = StartForm.read(request)
    id = data["id"] or data["fresh_id"] or None
    origins = form_changes.origins(_editor(catalogue.workflow(workflow)), request)
    run, is_new = run_operations.start(request.user, workflow, given, id=id, memory=memory, origins=origins)
    return done(request, run_url(run.id), f"Started {workflow}." if is_new else "This run was started already.")


def _read(request: Request) -> tuple[str, dict[str, Json], dict[str, Json]]:
    """Returns the form's workflow, the arguments that are not left to their defaults, and the starting memory."""
    data = StartForm.read(request)
    workflow = run_queries.workflow_to_start(request.user, data["workflow"])
    given = form_changes.arguments(_editor(workflow), request)
    memory = read_json(data["memory"] or "{}", field="memory")
    if not isinstance(memory, dict):
        raise Invalid("must be an object, with a value for each name.", field="memory")
    return workflow.name, given, memory


def _digest(started: Started) -> str:
    return digest([started.workflow, started.input, started.memory])


def _editor(workflow: CatalogueEntry) -> schema_form.Editor:
    return schema_form.editor(workflow.schema, name="input")
