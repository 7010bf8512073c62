"""The list of schedules, and the editor of one."""

from django.http import HttpResponse
from django.urls import reverse

from holdshort.approvals import run_queries
from holdshort.approvals.access.permissions import Permission
from holdshort.approvals.schedules import operations, queries, times
from holdshort.console.forms.base import VersionForm
from holdshort.console.forms.schedules import ScheduleForm
from holdshort.console.http.decorators import SAME_FOR_ROLE, PageResponse, Request, back, done, form, page
from holdshort.console.http.params import zone
from holdshort.console.ui import form_changes, schema_form
from holdshort.console.ui.components import run_url
from holdshort.console.views import confirmation
from holdshort.runs.operations import catalogue


@page()
def show(request: Request) -> PageResponse:
    found = queries.page(request.user, cursor=request.GET.get("cursor"))
    return PageResponse("schedules/list.html", {"page": found}, cache_key=SAME_FOR_ROLE)  # it shows no input


@page()
def edit(request: Request, key: str = "") -> PageResponse:
    if request.live:
        return PageResponse("base.html", watches=())
    detail = queries.get(request.user, key) if key else None
    names = [row.name for row in run_queries.startable(request.user)]
    asked = request.GET.get("workflow")
    workflow = detail.schedule.workflow if detail else asked if asked in names else next(iter(names), "")
    context = {
        "detail": detail,
        "schedule": detail and detail.schedule,
        "typed": detail.schedule.written() if detail else {"timezone": str(zone(request))},
        "workflows": names,
        "workflow": workflow,
        "editor": workflow and _editor(workflow, detail),
        "overlaps": [(value, words.capitalize()) for value, words in times.OVERLAPS.items()],
    }
    return PageResponse("schedules/schedule.html", context, watches=())


@form()
def preview(request: Request) -> PageResponse:
    data = ScheduleForm.read(request)
    if not (data["cron"] or data["every"]):
        return PageResponse("schedules/preview.html")
    sentence, coming = operations.preview(request.user, data)
    return PageResponse("schedules/preview.html", {"sentence": sentence, "coming": coming})


@form(Permission.INTERVENE)
@confirmation.confirmable("Replace it with mine")
def save(request: Request) -> HttpResponse:
    data = ScheduleForm.read(request)
    key, version = data.pop("key"), data.pop("version")
    if not key:
        permitted = data["workflow"] in [row.name for row in run_queries.startable(request.user)]
        editor = _editor(data["workflow"], None) if permitted else None  # otherwise `add` says why not
        saved = operations.add(request.user, data | {"input": editor and form_changes.arguments(editor, request)})
    else:
        editor = _editor(data["workflow"], queries.get(request.user, key)) if "input!stored" in request.POST else None
        data |= {"input": form_changes.value(editor, request)} if editor else {}
        saved = operations.change(request.user, key, data, version=version)
    return done(request, reverse("holdshort:schedules"), f"The schedule “{saved.name}” is saved.")


@form(Permission.INTERVENE)
def pause(request: Request, key: str) -> HttpResponse:
    return done(request, back(request), f"“{operations.pause(request.user, key).name}” is paused.")


@form(Permission.INTERVENE)
def resume(request: Request, key: str) -> HttpResponse:
    return done(request, back(request), f"“{operations.resume(request.user, key).name}” is resumed.")


@form(Permission.INTERVENE)
def run_now(request: Request, key: str) -> HttpResponse:
    run = operations.run_now(request.user, key)
    return done(request, run_url(run.id), f"Started {run.workflow}.")


@form(Permission.INTERVENE)
@confirmation.confirmable("Delete it anyway")
def delete(request: Request, key: str) -> HttpResponse:
    operations.delete(request.user, key, **VersionForm.read(request))
    return done(request, reverse("holdshort:schedules"), "The schedule is deleted.")


def _editor(workflow: str, detail: queries.ScheduleDetail | None) -> schema_form.Editor | None:
    """Returns the fields of the input, unless that is masked."""
    if detail and detail.masked:
        return None
    stored = detail.schedule.input if detail else schema_form.ABSENT
    return schema_form.editor(catalogue.workflow(workflow).schema, stored, name="input")
