"""Serves the two requests that an outside agent sends for each action, with less overhead than Django's ASGI handler.

That handler gives each request a new thread, and so a new SQLite connection, and switches threads for each hook of each
middleware. Here the same views run in one switch, on threads that last. A tool call waits for both requests.
Only a stand-alone server uses this: in another project, that project's middleware must see every request.
"""

import asyncio
import re
from concurrent.futures import ThreadPoolExecutor
from typing import IO, Any

from django.core.exceptions import RequestAborted
from django.core.handlers.base import BaseHandler
from django.core.handlers.exception import convert_exception_to_response
from django.http import HttpResponseBase
from django.middleware.clickjacking import XFrameOptionsMiddleware
from django.middleware.common import CommonMiddleware
from django.middleware.security import SecurityMiddleware

from holdshort.console.api.long_poll import Message, Receive, Send
from holdshort.console.http.headers import Headers
from holdshort.runs.db import backend

_PATHS = re.compile(r"/api/v1/gates(/[^/]+/result)?")
_THREADS = 16
# Innermost first. The others are for files, cookies and sessions, which the API does not use.
_MIDDLEWARE = (XFrameOptionsMiddleware, CommonMiddleware, Headers, SecurityMiddleware)


class AgentHandler(BaseHandler):
    def __init__(self, others: Any) -> None:
        """`others` is Django's `ASGIHandler`, which serves every other request."""
        self._others, self._threads = others, ThreadPoolExecutor(_THREADS, "holdshort-agents")
        self._view_middleware = self._template_response_middleware = self._exception_middleware = ()
        self._middleware_chain = convert_exception_to_response(self._get_response)  # type: ignore[attr-defined]
        for middleware in _MIDDLEWARE:
            self._middleware_chain = convert_exception_to_response(middleware(self._middleware_chain))

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        if scope["method"] != "POST" or not _PATHS.fullmatch(scope["path"]):
            await self._others(scope, receive, send)
            return
        try:
            body = await self._others.read_body(receive)
        except RequestAborted:
            return
        response = await asyncio.get_running_loop().run_in_executor(self._threads, self._respond, scope, body)
        await self._others.send_response(response, send)

    def _respond(self, scope: Message, body: IO[bytes]) -> HttpResponseBase:
        with body:
            request, refusal = self._others.create_request(scope, body)
            response = refusal or self.get_response(request)
        if response.status_code >= 500 or not backend.is_sqlite():
            backend.disconnect()
        return response
