"""Errors that the user can override by sending the same form again: a stale version, or a risky change."""

import hashlib
from collections.abc import Callable
from functools import wraps
from typing import Any

from django.http import HttpResponse, HttpResponseBase

from holdshort.approvals.versions import Stale
from holdshort.console.http import errors
from holdshort.console.http.decorators import PageResponse, Request, View
from holdshort.console.http.templates import render_to_string
from holdshort.runs.errors import Conflict
from holdshort.runs.values import Json, dumps


class Unconfirmed(Conflict):
    """The change is allowed, but the user has yet to confirm it by sending `token`."""

    def __init__(self, message: str, *, token: str, button: str) -> None:
        super().__init__(message)
        self.token, self.button = token, button


def digest(value: Json) -> str:
    return hashlib.sha256(dumps(value).encode(errors="backslashreplace")).hexdigest()


def require(request: Request, change: Json, warning: str, *, button: str) -> None:
    """Raises `Unconfirmed` with the warning, unless the form carries the confirmation of exactly this change."""
    if request.POST.get("confirmed") != (token := digest(change)):
        raise Unconfirmed(warning, token=token, button=button)


def confirmable(if_stale: str = "") -> Callable[[View], View]:
    """Adds a button that sends the form again to a view's errors. `if_stale` is its label after a stale version."""

    def decorate(view: View) -> View:
        @wraps(view)
        def wrapper(request: Request, **parts: Any) -> PageResponse | HttpResponseBase:
            try:
                return view(request, **parts)
            except Unconfirmed as error:
                return refuse(request, error, button=error.button, name="confirmed", value=error.token)
            except Stale as stale:
                if stale.version is None or not if_stale:
                    raise
                return refuse(request, stale, button=if_stale, name="version", value=stale.version, compare=True)

        return wrapper

    return decorate


def refuse(request: Request, refusal: Conflict, **offer: object) -> HttpResponse:
    """Shows the error in the form, with a `button` that sets the field `name` to `value` and sends the form."""
    response = errors.refused(request, refusal)
    if errors.by_htmx(request):
        response.content = render_to_string("settings/confirmation.html", {"message": str(refusal), **offer})
    return response
