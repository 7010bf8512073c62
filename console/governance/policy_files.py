"""Exporting and importing the policy file."""

import json

from django.http import HttpResponse

from holdshort.approvals.access.rights import Right
from holdshort.approvals.policies import store
from holdshort.console.screens import Request, Screen, done, form, page
from holdshort.runs.refusals import Invalid
from holdshort.runs.values import read_json


@page()
def export(request: Request) -> HttpResponse:
    text = json.dumps(store.export(request.user), indent=2, ensure_ascii=False) + "\n"
    headers = {"Content-Disposition": 'attachment; filename="policies.json"'}
    return HttpResponse(text, content_type="application/json", headers=headers)


@form(Right.ADMINISTER)
def preview(request: Request) -> Screen:
    return Screen("policies/import_preview.html", {"changes": _import(request, dry_run=True)})


@form(Right.ADMINISTER)
def import_(request: Request) -> HttpResponse:
    counts = [f"{len(names)} {what}" for what, names in _import(request, dry_run=False).items()]
    return done(request, "/policies/", f"The file is imported: {', '.join(counts) or 'it has no policies'}.")


def _import(request: Request, *, dry_run: bool) -> dict[str, list[str]]:
    if not (file := request.FILES.get("file")):
        raise Invalid("choose a policy file.", field="file")
    content = read_json(file.read(), field="file")
    imported = store.import_(request.user, content, replace="replace" in request.POST, dry_run=dry_run)
    return {what: names for what, names in vars(imported).items() if names}
