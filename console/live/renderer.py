"""The part of live updates that reads the database: checks sessions, and renders pages for their tabs."""

import logging
import time
from collections.abc import Collection, Hashable, Iterable, Sequence
from functools import lru_cache
from importlib import import_module
from typing import Any, NamedTuple, cast
from urllib.parse import unquote, urlsplit

from django.conf import settings
from django.contrib import auth
from django.http import QueryDict
from django.urls import Resolver404, resolve
from django.utils import timezone

from holdshort.approvals.access import permissions, project
from holdshort.approvals.access.models import User
from holdshort.console.http.decorators import SAME_FOR_ROLE, PageResponse, Request, once
from holdshort.console.http.templates import render_to_string
from holdshort.runs.conf import in_project
from holdshort.runs.db import backend, project_connections, statements
from holdshort.runs.errors import RequestError
from holdshort.runs.journal.store import last_entry
from holdshort.runs.workers import heartbeat

logger = logging.getLogger(__name__)

LAYOUT = ""  # in place of a URL: the live regions that every page has


class Reader(NamedTuple):
    session: str
    user: int
    auth_hash: str  # as it was when they connected: a new password, or being disabled, changes it
    zone: str


class PageRequest(NamedTuple):
    url: str
    zone: str
    period: float


class Rendering(NamedTuple):
    regions: dict[str, str]
    watches: Collection[str] | None = ()


def reader(session: str, zone: str) -> Reader | None:
    user = _signed_in(session)
    if isinstance(user, User) and permissions.has_permission(user, permissions.Permission.READ):
        return Reader(session, user.pk, user.get_session_auth_hash(), zone)
    return None


def admitted(readers: Iterable[Reader]) -> dict[Reader, User]:
    """Returns the current user of each reader who is still signed in and may still read."""
    asked = set(readers)
    if in_project():
        sessions = {each.session for each in asked if _lasts_in_project(each, int(time.monotonic()))}
    else:
        among, keys = backend.among({each.session for each in asked})
        current = f"SELECT session_key FROM django_session WHERE expire_date > %s AND session_key {among}"
        sessions = {key for (key,) in backend.execute(current, [timezone.now(), keys]).fetchall()}
    among, ids = backend.among({str(each.user) for each in asked})
    users = {user.pk: user for user in statements.select(User, f"CAST(id AS text) {among}", [ids])}
    return {
        each: user
        for each in asked
        if each.session in sessions
        and (user := users[each.user]).get_session_auth_hash() == each.auth_hash
        and permissions.has_permission(user, permissions.Permission.READ)
    }


@lru_cache(maxsize=4096)
def _lasts_in_project(reader: Reader, second: int) -> bool:
    """Returns whether the reader is still signed in, and updates their role. It asks the project once a second."""
    with project_connections.as_in_a_request():
        if not reader.session:  # the project's middleware knows them by other means, such as a proxy's header
            return project.refreshed(User.objects.get(id=reader.user)).is_active
        person = _signed_in(reader.session)
        return bool(person.is_authenticated and (user := project.user_of(person)) and user.pk == reader.user)


def _signed_in(session: str) -> Any:
    request = Request()
    request.session = import_module(settings.SESSION_ENGINE).SessionStore(session)
    return auth.get_user(request)


def progress() -> tuple[int, list[str]]:
    """Returns the journal's last id and the live workers, which change with no message if Redis or a worker dies."""
    return last_entry(), [worker.id for worker in heartbeat.alive()]


def for_each(users: Sequence[User], asked: PageRequest, cache: dict[Hashable, Any]) -> list[Rendering]:
    """Renders one page for each of these users. All renderings of one round of updates share `cache`."""
    by_user = {user: _render(user, asked, cache) for user in dict.fromkeys(users)}
    return [by_user[user] for user in users]


def _render(user: User, asked: PageRequest, cache: dict[Hashable, Any]) -> Rendering:
    """Renders the page's live regions. A URL that is not a page, or that this user may not see, has none."""
    # If this round has rendered the page for the same role and teams, the view need not be called.
    if shared := cache.get((permissions.audience(user), (asked, SAME_FOR_ROLE))):
        return cast(Rendering, shared)
    request, regions = Request(), dict[str, str]()
    try:
        parts = urlsplit(asked.url)
        request.user, request.live, request.method = user, True, "GET"
        request.path = request.path_info = unquote(parts.path)
        request.GET, request.META["QUERY_STRING"] = QueryDict(parts.query), parts.query
        request.COOKIES, request.cache, request.period = {"holdshort_zone": asked.zone}, cache, asked.period
        if not isinstance(page := _call_view(request, asked.url), PageResponse):
            return Rendering({})

        def render() -> Rendering:
            # The tab fills in its own CSRF token, so that users can share a rendering.
            render_to_string(page.template, page.context | {"live_regions": regions, "csrf_token": "live"}, request)
            return Rendering(regions, page.watches)

        return render() if page.cache_key is None else once(request, (asked, page.cache_key), render)
    except (RequestError, Resolver404):
        return Rendering({})
    except backend.UNAVAILABLE:
        raise
    except Exception:
        logger.exception("The page %r could not be rendered for a live update.", asked.url[:200])
        return Rendering({})


def _call_view(request: Request, url: str) -> object:
    if url == LAYOUT:
        return PageResponse("layout/live.html", cache_key=SAME_FOR_ROLE)
    match = request.resolver_match = once(request, ("route", request.path), lambda: resolve(request.path))
    if not (view := getattr(match.func, "live_view", None)):
        return None
    permissions.require(request.user, vars(match.func)["permission"])
    return view(request, **match.kwargs)
