"""Serves `?wait=` without holding a thread or a database connection.

Django uses a thread for each request in progress. So a view with nothing new answers at once and sets `HEADER`. This
middleware holds that answer back, and calls the view again when the run has changed.
"""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

from holdshort.approvals import run_queries
from holdshort.console.live import changes
from holdshort.console.live.hub import Hub
from holdshort.runs.db import backend

Message = dict[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
Application = Callable[[Any, Any, Any], Awaitable[None]]

HEADER = "Holdshort-Hold"
"""Its value is the seconds to wait at most, the run's head, and its percent-encoded id, with spaces between."""

_POLL_SECONDS = 1
_MAX_VIEW_CALLS = 4


class LongPollMiddleware:
    def __init__(self, application: Application, hub: Hub, *, prefix: str = "/") -> None:
        self._application, self._hub, self._api = application, hub, f"{prefix}api/"
        self._waiters: defaultdict[str, dict[asyncio.Event, int]] = defaultdict(dict)  # by run, with its head
        self._jobs: list[asyncio.Task[None]] = []
        # so that many waiting agents leave threads free for operators
        self._view_calls = asyncio.Semaphore(_MAX_VIEW_CALLS)

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        if scope["method"] != "GET" or not scope["path"].startswith(self._api) or b"wait=" not in scope["query_string"]:
            await self._application(scope, receive, send)
            return
        answering, leaving = asyncio.create_task(self._answer(scope)), asyncio.create_task(_disconnect(receive))
        try:
            await asyncio.wait([answering, leaving], return_when=asyncio.FIRST_COMPLETED)
            for message in answering.result() if answering.done() else ():
                await send(message)
        finally:
            answering.cancel()
            leaving.cancel()

    async def _answer(self, scope: Message) -> list[Message]:
        began = asyncio.get_running_loop().time()
        while True:
            answer, hold = await self._call_view(scope)
            if not hold:
                return answer
            self._jobs = self._jobs or [*map(asyncio.create_task, (changes.listen(self._wake), self._poll()))]
            seconds, head, run = unquote(hold).split(" ", 2)
            changed = asyncio.Event()
            self._waiters[run][changed] = int(head)
            try:
                async with asyncio.timeout_at(began + float(seconds)):
                    await changed.wait()
            except TimeoutError:
                return answer
            finally:
                del self._waiters[run][changed]
                if not self._waiters[run]:
                    del self._waiters[run]

    async def _call_view(self, scope: Message) -> tuple[list[Message], str]:
        incoming: asyncio.Queue[Message] = asyncio.Queue()
        incoming.put_nowait({"type": "http.request"})
        answer: list[Message] = []

        async def keep(message: Message) -> None:
            answer.append(message)

        async with self._view_calls:
            # If it were cancelled halfway, Django would not return its database connection.
            await asyncio.shield(self._application(dict(scope), incoming.get, keep))
        hold = dict(answer[0]["headers"]).get(HEADER.encode(), b"")
        answer[0]["headers"] = [header for header in answer[0]["headers"] if header[0] != HEADER.encode()]
        return answer, hold.decode()

    def _wake(self, message: Message) -> None:
        for run in message.get("journals") or ():
            for waiter in self._waiters.get(run, ()):
                waiter.set()

    async def _poll(self) -> None:
        """Polls for changes that no message reported, with one query for all waiters."""
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            with suppress(*backend.UNAVAILABLE):
                for run, head in await self._hub.query(run_queries.heads, list(self._waiters)) if self._waiters else ():
                    for waiter, seen in self._waiters.get(run, {}).items():
                        if head != seen:
                            waiter.set()


async def _disconnect(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
