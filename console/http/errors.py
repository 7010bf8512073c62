"""Error pages, and the error fragments that htmx forms show. Nothing here reads the database."""

import sys

from django.core.exceptions import DisallowedHost, RequestDataTooBig, TooManyFieldsSent
from django.http import HttpRequest, HttpResponse

from holdshort.console.http.templates import render_to_string
from holdshort.runs.conf import tuning
from holdshort.runs.db import backend
from holdshort.runs.errors import Conflict, Forbidden, Invalid, NotFound, RequestError, TooLarge

_STATUSES = ((TooLarge, 413), (Invalid, 422), (NotFound, 404), (Forbidden, 403), (Conflict, 409))
_HEADINGS = {
    400: "That request cannot be read",
    403: "You may not do that",
    404: "That was not found",
    409: "That has changed since you saw it",
    413: "That is too large",
    422: "That is not valid",
    500: "The console failed",
    503: "The database is not answering",
}


def by_htmx(request: HttpRequest) -> bool:
    return request.headers.get("HX-Request") == "true"


def show(request: HttpRequest, status: int, message: str, *, field: str = "", beside: str = "") -> HttpResponse:
    """Returns the error as a page or a fragment. `beside` is the message to show next to its field."""
    context = {"status": status, "heading": _HEADINGS[status], "message": message, "field": field, "beside": beside}
    if not by_htmx(request):
        return HttpResponse(render_to_string("error.html", context), status=status)
    # The page stays as it is, and shows this. The status is 200, since browsers log any other as an error.
    headers = {"Holdshort-Refused": str(status), "HX-Reswap": "none", "HX-Push-Url": "false"}
    return HttpResponse(render_to_string("components/form_error.html", context), headers=headers)


def status_of(error: RequestError, *, otherwise: int) -> int:
    return next((status for kind, status in _STATUSES if isinstance(error, kind)), otherwise)


def refused(request: HttpRequest, error: RequestError) -> HttpResponse:
    status = status_of(error, otherwise=422)
    if isinstance(error, Invalid):
        return show(request, status, str(error), field=error.field, beside=error.message)
    return show(request, status, str(error))


def database_down(request: HttpRequest) -> HttpResponse:
    backend.recover()
    response = show(request, 503, "The database cannot be reached. Runs keep their place. Try again in a moment.")
    response["Retry-After"] = "5"
    return response


def stale_form(request: HttpRequest, reason: str = "") -> HttpResponse:
    return show(request, 403, "This form is out of date, or came from another site. Reload the page and try again.")


def bad_request(request: HttpRequest, exception: Exception) -> HttpResponse:
    if isinstance(exception, RequestDataTooBig):
        limit = tuning().max_request_bytes
        return show(request, 413, f"A request may be {limit:,} bytes at most (HOLDSHORT_MAX_REQUEST_BYTES).")
    if isinstance(exception, TooManyFieldsSent):
        return show(request, 413, "This form has too many fields. Use the API for a value of this size.")
    if isinstance(exception, DisallowedHost):
        return show(request, 400, "The console is not served under this name. Set HOLDSHORT_URL to its address.")
    return show(request, 400, "The browser sent something that the console cannot read.")


def forbidden(request: HttpRequest, exception: Exception) -> HttpResponse:
    return show(request, 403, "Your role does not allow it.")


def not_found(request: HttpRequest, exception: Exception) -> HttpResponse:
    return show(request, 404, "The console has no page at this address.")


def broken(request: HttpRequest) -> HttpResponse:
    if isinstance(sys.exc_info()[1], backend.UNAVAILABLE):
        return database_down(request)
    return show(request, 500, "The console had an internal error. The server's log has the details.")
