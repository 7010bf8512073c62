"""Decorators for the two kinds of view: a `page` shows data and stays live, and a `form` makes a change."""

import time
from collections.abc import Callable, Collection, Hashable, Mapping
from dataclasses import dataclass, field
from functools import wraps
from typing import Any, TypeVar
from urllib.parse import urlsplit

from django.contrib import messages
from django.contrib.auth import SESSION_KEY
from django.contrib.auth.views import redirect_to_login
from django.http import HttpRequest, HttpResponse, HttpResponseBase, HttpResponseNotAllowed, HttpResponseRedirect
from django.urls import reverse
from django.utils.http import url_has_allowed_host_and_scheme
from django_htmx.http import HttpResponseClientRedirect

from holdshort.approvals.access import permissions, project
from holdshort.approvals.access.models import User
from holdshort.approvals.access.permissions import Permission
from holdshort.console.apps import console_app
from holdshort.console.http import errors
from holdshort.console.http.project import PROBE, scope_of
from holdshort.console.http.templates import render
from holdshort.runs.conf import in_project
from holdshort.runs.db import backend
from holdshort.runs.errors import Forbidden, RequestError
from holdshort.runs.values import printable

T = TypeVar("T")

REFRESH_SECONDS = 15  # every open page is rendered again this often, for what changes with time alone
SAME_FOR_ROLE = "same for the role"  # the `cache_key` of a page that is the same for users of one role and teams
_MAX_KEPT = 5000


class Request(HttpRequest):
    """The request of a signed-in user who may use the console."""

    user: User
    live: bool = False  # true for a live update, which has no session and keeps only the live regions
    cache: dict[Hashable, Any]  # for `once`. All requests of one round of live updates share it
    period: float  # see `period`. For a live update, that of the tab's last refresh


@dataclass
class PageResponse:
    """A template and its context, which a request renders whole and a live update renders for its regions."""

    template: str
    context: dict[str, Any] = field(default_factory=dict)
    watches: Collection[str] | None = None  # the journals whose changes alter it; None for any
    status: int = 200
    cache_key: Hashable = None  # users of a role whose keys are equal share one live rendering. None shares nothing


View = Callable[..., PageResponse | HttpResponseBase]
Served = Callable[..., HttpResponseBase]


def page(permission: Permission = Permission.READ) -> Callable[[View], Served]:
    """Decorates a GET view, which the socket of an open tab calls again as `live_view`."""

    def decorate(view: View) -> Served:
        served = _guarded(view, permission, ("GET", "HEAD"))
        vars(served).update(live_view=view, permission=permission)
        return served

    return decorate


def form(permission: Permission = Permission.READ) -> Callable[[View], Served]:
    """Decorates a POST view. A `RequestError` that it raises is shown in the form, beside the field that it names."""
    return lambda view: _guarded(view, permission, ("POST",))


def period(url: str) -> float:
    """Returns a number that rises when the page is due for a refresh. Pages are staggered, to spread the load."""
    return (time.monotonic() + hash(url) % REFRESH_SECONDS) // REFRESH_SECONDS


def render_cache_key(request: Request) -> Hashable:
    """Returns what a shared rendering depends on besides the role: the URL, the time zone and the period."""
    return request.get_full_path(), request.COOKIES.get("holdshort_zone", "UTC"), request.period


def once(request: Request, name: Hashable, read: Callable[[], T], *, keep: bool = False) -> T:
    """Calls `read` once for all users of a role and teams in this request or round of updates. Don't change the result.

    With `keep`, later requests and rounds share it too, so `name` must change whenever the result should.
    """
    cache, key = console_app().cache if keep else request.cache, (permissions.audience(request.user), name)
    if keep and len(cache) >= _MAX_KEPT:
        cache.clear()
    try:
        found: T = cache[key]
    except KeyError:
        found = cache[key] = read()
    return found


def done(request: HttpRequest, url: str, message: str = "") -> HttpResponse:
    """Redirects to `url` after a form has succeeded, with a message for the next page."""
    if message:
        messages.success(request, printable(message, 600))
    return HttpResponseClientRedirect(url) if errors.by_htmx(request) else HttpResponseRedirect(url)


def warn(request: HttpRequest, message: str, *, limit: int = 900) -> None:
    """Shows a warning on the next page, cut to `limit` characters."""
    messages.warning(request, printable(message, limit))


def back(request: HttpRequest, otherwise: str = "") -> str:
    """Returns the path of the page that a form was sent from."""
    url = request.headers.get("HX-Current-URL") or request.headers.get("Referer", "")
    if not url_has_allowed_host_and_scheme(url, request.get_host()):
        return otherwise or reverse("holdshort:overview")
    return "/" + urlsplit(url)._replace(scheme="", netloc="").geturl().lstrip("/\\")


def done_in_bulk(
    request: HttpRequest, outcomes: Mapping[str, RequestError | None], did: str, noun: str, url: str
) -> HttpResponse:
    """Redirects after a bulk operation, saying how many items succeeded and why the others failed."""
    warn_of_failures(request, outcomes, {})
    return done(request, url, f"{did} {counted(sum(not error for error in outcomes.values()), noun)}.")


def warn_of_failures(
    request: HttpRequest, outcomes: Mapping[str, RequestError | None], names: Mapping[str, str]
) -> None:
    """Says on the next page which items failed, and why. If all failed, it raises the first one's error."""
    failures = {id: error for id, error in outcomes.items() if error}
    if len(failures) == len(outcomes):
        raise next(iter(failures.values()))
    by_cause: dict[str, list[str]] = {}
    for id, error in failures.items():
        by_cause.setdefault(printable(str(error), 200), []).append(names.get(id, id))
    causes = [
        cause if len(ids) == 1 and ids[0] in cause else f"{cause} ({', '.join(ids)})" for cause, ids in by_cause.items()
    ]
    if causes:
        warn(request, f"Passed over {len(failures)}. {' '.join(causes)}", limit=4000)


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def _guarded(view: View, permission: Permission, methods: tuple[str, ...]) -> Served:
    @wraps(view)
    def served(request: Request, **parts: Any) -> HttpResponseBase:
        if request.method not in methods:
            return HttpResponseNotAllowed(methods)
        request.live, request.cache, request.period = False, {}, period(request.get_full_path())
        try:
            if not request.user.is_authenticated:
                return _sign_in_first(request)
            if in_project():
                request.user = _user_of(request.user)
            permissions.require(request.user, Permission.READ)
            if (probe := scope_of(request).get(PROBE)) is not None:
                probe.append((request.user, request.session.session_key if SESSION_KEY in request.session else ""))
                return HttpResponse(status=204)
            permissions.require(request.user, permission)
            answer = view(request, **parts)
            if isinstance(answer, PageResponse):
                return render(request, answer.template, answer.context, status=answer.status)
            return answer
        except RequestError as error:
            return errors.refused(request, error)
        except backend.UNAVAILABLE:
            return errors.database_down(request)

    return served


def _user_of(person: object) -> User:
    if user := project.user_of(person):
        return user
    raise Forbidden("You have no role in Holdshort. Ask one of its admins.")


def _sign_in_first(request: HttpRequest) -> HttpResponse:
    if errors.by_htmx(request):  # a redirect would discard what was typed
        return errors.show(request, 403, "You are signed out. Sign in again in another tab, then try once more.")
    return redirect_to_login(request.get_full_path() if request.method == "GET" else back(request))
