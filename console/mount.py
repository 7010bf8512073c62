"""Wraps the ASGI application of a Django project that has the console among its URLs."""

from typing import Any

from channels.sessions import CookieMiddleware
from django.core.exceptions import ImproperlyConfigured
from django.urls import NoReverseMatch, reverse

from holdshort.console.api.body_limit import BodyLimitMiddleware
from holdshort.console.api.long_poll import LongPollMiddleware, Message, Receive, Send
from holdshort.console.http.project import HAS_SOCKET
from holdshort.console.live.consumer import Socket
from holdshort.console.live.hub import Hub


class Mount:
    """Takes the console's websocket. Every request, the API's too, still goes through the project's middleware."""

    def __init__(self, project: Any) -> None:
        try:
            self._prefix = reverse("holdshort:overview")
        except NoReverseMatch:
            raise ImproperlyConfigured('Add path("ops/", include("holdshort.console.urls")) to your URLs.') from None
        hub = Hub()
        self._project = project
        self._socket: Any = CookieMiddleware(Socket.as_asgi(hub=hub, project=project))
        self._api = BodyLimitMiddleware(LongPollMiddleware(project, hub, prefix=self._prefix))

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        if scope["type"] == "websocket" and scope["path"] == f"{self._prefix}live/":
            await self._socket(scope, receive, send)
        elif scope["type"] == "http" and scope["path"].startswith(f"{self._prefix}api/v1/"):
            await self._api(scope, receive, send)
        else:
            await self._project(scope | {HAS_SOCKET: True}, receive, send)
