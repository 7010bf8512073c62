"""Finding runs, and starting one."""

import secrets

from django.http import HttpResponse

from holdshort.approvals import interventions
from holdshort.approvals.access import rights
from holdshort.approvals.access.rights import Right
from holdshort.console.asked import choice
from holdshort.console.screens import Request, Screen, done, form, once, page
from holdshort.console.showing import filled, typed
from holdshort.console.showing.components import run_url
from holdshort.runs import catalogue, listing, paging, tallies
from holdshort.runs.models import Published
from holdshort.runs.refusals import Invalid
from holdshort.runs.values import read_json
from holdshort.runs.vocabulary import Status


@page()
def show(request: Request) -> Screen:
    asked, status = request.GET, choice(request.GET, "status", Status)
    filters = {"workflow": asked.get("workflow", ""), "parent": asked.get("parent", ""), "query": asked.get("q", "")}
    among = listing.matching(rights.runs(request.user), workflow=filters["workflow"], parent=filters["parent"])
    found = listing.search(among, filters["query"])
    runs = found.rows
    if not any(filters.values()):
        counts = once(request, "runs by status", tallies.by_status)
    else:
        counts = dict.fromkeys(Status, 0) if found.many else tallies.by_status(runs)
    context = {
        "status": status,
        "counts": counts,
        "uncounted": found.many,
        "total": sum(counts.values()),
        "page": paging.page(listing.matching(runs, status=status), listing.NEWEST_FIRST, cursor=asked.get("cursor")),
        "filtered": any(filters.values()),
        "workflows": [] if request.live else [row.name for row in catalogue.listed("workflow")],
    }
    return Screen("runs/list.html", context, personal=False)


@page(Right.START)
def new(request: Request) -> Screen:
    if request.live:
        return Screen("base.html", watches=())
    workflows, name = catalogue.listed("workflow"), request.GET.get("workflow")
    chosen = catalogue.workflow(name) if name else next(iter(workflows), None)
    context = {
        "workflows": workflows,
        "chosen": chosen,
        "editor": chosen and _editor(chosen),
        "fresh_id": secrets.token_hex(8),  # so that a form sent twice starts one run
    }
    return Screen("runs/new.html", context)


@form(Right.START)
def start(request: Request) -> HttpResponse:
    sent = request.POST
    workflow = catalogue.workflow(sent.get("workflow", ""))
    editor = _editor(workflow)
    given = filled.required(editor, request)
    memory = read_json(sent.get("memory", "").strip() or "{}", field="memory")
    for name, part in (("input", given), ("memory", memory)):
        if not isinstance(part, dict):
            raise Invalid("must be an object, with a value for each name.", field=name)
    # A default that was left alone is the workflow's to fill in.
    defaults = {name: field.original for name, field in editor.root.children.items()}
    given = {name: part for name, part in given.items() if filled.differs(defaults.get(name, typed.ABSENT), part)}
    id = sent.get("id", "").strip() or sent.get("fresh_id") or None
    run, is_new = interventions.start(request.user, workflow.name, given, id=id, memory=memory)
    return done(request, run_url(run.id), f"Started {workflow.name}." if is_new else "This run was started already.")


def _editor(workflow: Published) -> typed.Editor:
    return typed.editor(workflow.schema, name="input")
