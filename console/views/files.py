"""Serves the console's scripts and styles under its own address.

In another project they therefore need no `collectstatic`, replace none of its files, and stay on the page's
origin, as the content security policy demands. A stand-alone server's middleware answers before this view.
"""

import hashlib
from functools import cache
from importlib.resources import files
from pathlib import Path

from django.http import Http404, HttpRequest, HttpResponse
from django.utils.cache import get_conditional_response
from django.views.decorators.http import require_safe

_TYPES = {".css": "text/css; charset=utf-8", ".js": "text/javascript; charset=utf-8", ".svg": "image/svg+xml"}


@require_safe
def show(request: HttpRequest, name: str) -> HttpResponse:
    if not (file := _listed().get(name)):
        raise Http404
    content = file.read_bytes()
    headers = {"ETag": f'"{hashlib.sha256(content).hexdigest()[:20]}"', "Cache-Control": "max-age=60, public"}
    response = HttpResponse(content, content_type=_TYPES[file.suffix], headers=headers)
    return get_conditional_response(request, etag=headers["ETag"], response=response) or response


@cache
def _listed() -> dict[str, Path]:
    folders = (Path(str(files(package))) / "static" for package in ("holdshort", "django_htmx"))
    return {
        str(file.relative_to(folder)): file for folder in folders for file in folder.rglob("*") if file.suffix in _TYPES
    }
