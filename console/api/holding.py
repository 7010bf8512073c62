"""Long waits that hold no thread and no database connection.

Django keeps a thread for each request that is under way. So a view that has nothing new to say answers at once, with
`HEADER`, and this wrapper keeps that answer back and asks the view again when the run has changed.
"""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

from channels.layers import get_channel_layer

from holdshort.console import changes

logger = logging.getLogger(__name__)

Message = dict[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
Application = Callable[[Any, Any, Any], Awaitable[None]]

HEADER = "Holdshort-Hold"
"""Its value is the seconds to wait at most, a space, and the run's id, percent-encoded."""

_LOOK_AGAIN_SECONDS = 15  # in case a hint was lost
_LOOKS_AT_ONCE = 4


class Holding:
    def __init__(self, application: Application) -> None:
        self._application = application
        self._waiters: defaultdict[str, set[asyncio.Event]] = defaultdict(set)
        self._listener: asyncio.Task[None] | None = None
        self._looking = asyncio.Semaphore(_LOOKS_AT_ONCE)  # so that a crowd of waiters leaves room for operators

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        if scope["method"] != "GET" or not scope["path"].startswith("/api/") or b"wait=" not in scope["query_string"]:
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
        answer, hold = await self._look(scope)
        if not hold:
            return answer
        self._listener = self._listener or asyncio.create_task(self._listen())
        seconds, run = unquote(hold).split(" ", 1)
        changed, clock = asyncio.Event(), asyncio.get_running_loop().time
        until = clock() + float(seconds)
        self._waiters[run].add(changed)
        try:
            while True:  # the first round catches a change made before this waiter was listed
                changed.clear()
                answer, hold = await self._look(scope)
                if not hold or clock() >= until:
                    return answer
                with suppress(TimeoutError):
                    await asyncio.wait_for(changed.wait(), min(until - clock(), _LOOK_AGAIN_SECONDS))
        finally:
            self._waiters[run].discard(changed)
            if not self._waiters[run]:
                del self._waiters[run]

    async def _look(self, scope: Message) -> tuple[list[Message], str]:
        incoming: asyncio.Queue[Message] = asyncio.Queue()
        incoming.put_nowait({"type": "http.request"})
        answer: list[Message] = []

        async def keep(message: Message) -> None:
            answer.append(message)

        async with self._looking:
            # Cut off halfway, Django would not hand its database connection back.
            await asyncio.shield(self._application(dict(scope), incoming.get, keep))
        hold = dict(answer[0]["headers"]).get(HEADER.encode(), b"")
        answer[0]["headers"] = [header for header in answer[0]["headers"] if header[0] != HEADER.encode()]
        return answer, hold.decode()

    async def _listen(self) -> None:
        layer = get_channel_layer()
        assert layer is not None
        while True:
            try:
                channel = await layer.new_channel()
                await layer.group_add(changes.GROUP, channel)
                self._wake(None)  # for what changed while nobody listened
                async with asyncio.timeout(3600):  # a membership of a group expires
                    while True:
                        self._wake((await layer.receive(channel)).get("journals", []))
            except Exception as error:
                logger.debug("Listening for changes begins again after %r.", error)
                with suppress(Exception):
                    await layer.group_discard(changes.GROUP, channel)
                await asyncio.sleep(1)

    def _wake(self, runs: list[str] | None) -> None:
        for run in self._waiters if runs is None else runs:
            for waiter in self._waiters.get(run, ()):
                waiter.set()


async def _disconnect(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
