"""Fits the console's views to another Django project, whose middleware and settings were not chosen for them."""

from collections.abc import Callable, Iterable
from functools import wraps
from typing import Any

from django.conf import settings
from django.contrib import messages
from django.contrib.messages.storage.cookie import CookieStorage
from django.contrib.messages.storage.fallback import FallbackStorage
from django.contrib.messages.storage.session import SessionStorage
from django.http import HttpRequest, HttpResponseBase
from django.urls import URLPattern, URLResolver
from django.views.decorators.csrf import csrf_protect

from holdshort.console.http.headers import POLICY

HAS_SOCKET = "holdshort.socket"  # in an ASGI scope: this server has the websocket
PROBE = "holdshort.probe"  # in an ASGI scope: a list, to which a page adds its user and session instead of rendering


class _MessageCookie(CookieStorage):
    cookie_name = "holdshort_messages"


class _MessageSession(SessionStorage):
    session_key = "holdshort_messages"


class _Messages(FallbackStorage):
    """Stores the console's flash messages apart from the project's, so that neither site shows the other's."""

    storage_classes = (_MessageCookie, _MessageSession)
    level = messages.INFO  # whatever the project's `MESSAGE_LEVEL` is


def scope_of(request: HttpRequest) -> dict[str, Any]:
    """Returns the request's ASGI scope, or an empty one under WSGI."""
    return getattr(request, "scope", {})


def adapt(patterns: Iterable[URLPattern | URLResolver]) -> None:
    for pattern in patterns:
        if isinstance(pattern, URLResolver):
            adapt(pattern.url_patterns)
        else:
            pattern.callback = _adapted(pattern.callback)


def _adapted(view: Callable[..., HttpResponseBase]) -> Callable[..., HttpResponseBase]:
    protected = csrf_protect(view)

    @wraps(view)
    def adapted(request: HttpRequest, **parts: Any) -> HttpResponseBase:
        request.get_host()  # refuses a host that is not allowed, even if no middleware does
        # A page works with Holdshort's user and messages. The project's middleware gets its own back afterwards.
        theirs = {"user": request.user, "_messages": messages.get_messages(request)}
        ours = vars(request)["_messages"] = _Messages(request)
        try:
            response = protected(request, **parts)
        finally:
            vars(request).update(theirs)
        ours.update(response)
        response.headers.setdefault("Content-Security-Policy", POLICY)
        response.headers.setdefault("X-Content-Type-Options", "nosniff")
        response.headers.setdefault("Cache-Control", "no-store, private")
        return response

    # Views commit for themselves, and check the session or token themselves. These are what Django's decorators
    # `non_atomic_requests` and `login_not_required` set.
    vars(adapted).update(_non_atomic_requests=set(settings.DATABASES), login_required=False, unadapted=view)
    return adapted
