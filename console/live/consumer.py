"""The websocket of a browser tab. The tab only sends the URL of its page: decisions go by POST."""

import asyncio
from contextlib import suppress
from typing import Any
from urllib.parse import unquote, urlsplit

from channels.generic.websocket import AsyncWebsocketConsumer
from django.conf import settings
from django.db import OperationalError
from django.http.request import split_domain_port, validate_host
from django.urls import reverse

from holdshort.console.http.project import PROBE
from holdshort.console.live import renderer
from holdshort.console.live.hub import Hub
from holdshort.console.live.tab import Tab
from holdshort.runs.conf import in_project
from holdshort.runs.db import backend
from holdshort.runs.values import dumps

SIGNED_OUT = 4401
TRY_LATER = 1013
BEAT_SECONDS = 10  # a heartbeat, by which the tab notices a dead connection


class Socket(AsyncWebsocketConsumer):
    channel_layer_alias = "none"  # the hub subscribes for all tabs, so a tab can connect while Redis is down
    tab: Tab | None = None

    def __init__(self, hub: Hub, project: Any = None) -> None:
        """`project` is the ASGI application of the Django project that has the console, unless it is stand-alone."""
        super().__init__()
        self._hub, self._project = hub, project

    async def connect(self) -> None:
        headers = {name.decode("latin-1"): value.decode("latin-1") for name, value in self.scope["headers"]}
        path = f"{reverse('holdshort:overview')}live/"
        if self.scope["path"] != path or not _is_ours(headers.get("origin", ""), headers.get("host", "")):
            await self.close()
            return
        await self.accept()  # accept before checking the session: a browser is not told why a handshake failed
        cookies = self.scope["cookies"]
        session, zone = cookies.get(settings.SESSION_COOKIE_NAME, ""), cookies.get("holdshort_zone", "UTC")
        try:
            if self._project:
                reader = await self._ask_project(reverse("holdshort:overview"), zone)
            else:
                reader = await self._hub.query(renderer.reader, session, zone) if session.isalnum() else None
        except backend.UNAVAILABLE:
            await self.close(TRY_LATER)
            return
        if reader is None:
            await self.close(SIGNED_OUT)
            return
        self.tab = Tab(reader)
        self._sending = asyncio.create_task(self._send_updates(self.tab))

    async def receive(self, text_data: str | None = None, bytes_data: bytes | None = None) -> None:
        if self.tab and text_data and text_data.startswith("/"):
            if self._project and not await self._may_open(text_data, self.tab):
                return
            self.tab.open(text_data)
            self._hub.join(self.tab)

    async def disconnect(self, code: int) -> None:
        if self.tab:
            self._sending.cancel()
            self._hub.leave(self.tab)

    async def _may_open(self, url: str, tab: Tab) -> bool:
        """Returns whether the project's middleware lets this tab have the page, and closes the socket if not."""
        try:
            ours = url.startswith(reverse("holdshort:overview"))
            if ours and await self._ask_project(url, tab.reader.zone):
                return True
            tab.end()
        except backend.UNAVAILABLE:
            await self.close(TRY_LATER)
        return False

    async def _ask_project(self, url: str, zone: str) -> renderer.Reader | None:
        """Requests the page with the handshake's headers, so that the project's own middleware says who may read it."""
        path, _, query = url.partition("?")
        found: list[Any] = []
        scope = dict(self.scope) | {"type": "http", "method": "GET", "path": unquote(path), PROBE: found}
        scope |= {"raw_path": path.encode(), "query_string": query.encode()}
        scope["scheme"] = "https" if self.scope.get("scheme") == "wss" else "http"
        incoming, answer = asyncio.Queue[dict[str, Any]](), asyncio.Queue[dict[str, Any]]()
        incoming.put_nowait({"type": "http.request"})
        await asyncio.shield(self._project(scope, incoming.get, answer.put))
        if (status := answer.get_nowait()["status"]) >= 500:
            raise OperationalError(f"The project answered with {status}.")
        if status != 204 or not found:
            return None
        user, session = found[0]
        return renderer.Reader(session, user.pk, user.get_session_auth_hash(), zone)

    async def _send_updates(self, tab: Tab) -> None:
        with suppress(OSError, RuntimeError):  # the tab has just closed
            while True:
                with suppress(TimeoutError):
                    async with asyncio.timeout(BEAT_SECONDS):
                        await tab.ready.wait()
                if tab.ended:
                    self._hub.leave(tab)
                    await self.close(SIGNED_OUT)
                    return
                await self.send(dumps(tab.take()))


def _is_ours(origin: str, host: str) -> bool:
    """Says whether the origin is the console's, port included. Another port gets the same cookies, but is not ours."""
    public = urlsplit(getattr(settings, "HOLDSHORT_URL", ""))
    if public.netloc and origin == f"{public.scheme}://{public.netloc}":
        return True
    direct = origin in (f"http://{host}", f"https://{host}" if in_project() else None) and host != public.netloc
    # A project's own middleware checks the host, when the socket requests a page.
    return direct and (in_project() or validate_host(split_domain_port(host)[0], settings.ALLOWED_HOSTS))
