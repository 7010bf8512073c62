"""Keeps all of a server's tabs up to date with one subscription, one thread, and one rendering for equal pages."""

import asyncio
import logging
import secrets
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar

from django.urls import reverse

from holdshort.console.http.decorators import REFRESH_SECONDS, period
from holdshort.console.live import changes, renderer
from holdshort.console.live.renderer import LAYOUT, Rendering
from holdshort.console.live.tab import Tab
from holdshort.runs.db import backend

T = TypeVar("T")
logger = logging.getLogger(__name__)

POLL_SECONDS = 1
_BURST_SECONDS = 1
_VIEWERS = "looking"


class Hub:
    def __init__(self) -> None:
        self.tabs: set[Tab] = set()
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="holdshort-live")
        self._id = secrets.token_hex(8)
        self._tasks: list[asyncio.Task[None]] = []
        self._layout_stale = self._hinted = False
        # by server: when it last reported, and its [gate's path, user] pairs
        self._remote_viewers: dict[str, tuple[float, list[list[str]]]] = {}

    async def query(self, function: Callable[..., T], *arguments: Any) -> T:
        """Calls a function that reads the database. All such calls share one thread, and so one connection."""

        def call() -> T:
            try:
                return function(*arguments)
            except backend.UNAVAILABLE:
                backend.recover()
                raise

        return await asyncio.get_running_loop().run_in_executor(self._thread, call)

    def join(self, tab: Tab) -> None:
        if not self._tasks or self._tasks[0].done():
            self._wake, self._viewers_changed = asyncio.Event(), asyncio.Event()
            jobs = (self._render(), changes.listen(self._receive), self._poll(), self._share_viewers())
            self._tasks = [asyncio.create_task(job) for job in jobs]
        self.tabs.add(tab)
        self._wake.set()

    def leave(self, tab: Tab) -> None:
        if tab in self.tabs:
            self.tabs.remove(tab)
            self._wake.set()

    def changed(self, journals: Collection[str] | None) -> None:
        named = None if journals is None else set(journals)
        for tab in self.tabs:
            tab.stale = tab.stale or named is None or tab.watches is None or not named.isdisjoint(tab.watches)
        self._layout_stale = True
        self._wake.set()

    async def _render(self) -> None:
        looking: list[list[str]] = []
        budget_at = 0.0
        while True:
            await self._wake.wait()
            self._wake.clear()
            began = time.monotonic()
            try:
                await self._round()
            except Exception as error:
                if not isinstance(error, backend.UNAVAILABLE):
                    logger.exception("Tabs could not be updated.")
                for tab in self.tabs:
                    tab.stale = True
                    tab.offer({}, state="outage")
                await asyncio.sleep(POLL_SECONDS)
            if looking != (looking := self._viewers()):
                self._viewers_changed.set()
            # Rendering takes at most half of the time, apart from a short burst. The rest is for requests and runs.
            now = time.monotonic()
            budget_at = min(max(budget_at, began) + 2 * (now - began), now + 2 * _BURST_SECONDS)
            await asyncio.sleep(budget_at - _BURST_SECONDS - now)

    async def _round(self) -> None:
        layouts, self._layout_stale = self._layout_stale, False
        due = {tab: (tab.url, tab.stale) for tab in self.tabs}
        for tab in due:
            tab.stale = False
        users = await self.query(renderer.admitted, [tab.reader for tab in due]) if due else {}
        pages: defaultdict[tuple[str, str], list[Tab]] = defaultdict(list)
        for tab, (url, stale) in due.items():
            if tab.reader not in users:
                tab.end()
            elif stale:
                pages[url, tab.reader.zone].append(tab)
        known: dict[Hashable, Any] = {}

        async def rendered(tabs: list[Tab], url: str, zone: str) -> Iterator[tuple[Tab, Rendering]]:
            asked = renderer.PageRequest(url, zone, max(tab.period for tab in tabs))
            made = await self.query(renderer.for_each, [users[tab.reader] for tab in tabs], asked, known)
            return zip(tabs, made, strict=True)

        for (url, zone), tabs in pages.items():
            for tab, page in await rendered(tabs, url, zone):
                if tab.url == url:
                    # A page that the user may not see has no regions.
                    tab.name, tab.watches = users[tab.reader].name if page.regions else "", page.watches
                    tab.offer(page.regions, state="live")
        if due_layout := [tab for tab, (_, stale) in due.items() if (stale or layouts) and not tab.ended]:
            for tab, layout in await rendered(due_layout, LAYOUT, "UTC"):
                tab.offer(layout.regions)
        self._offer_viewers()

    def _receive(self, message: dict[str, Any]) -> None:
        if message["type"] != _VIEWERS:
            self._hinted = True
            self.changed(message["journals"])
        elif message["server"] != self._id:
            self._remote_viewers[message["server"]] = (time.monotonic(), message["looking"])
            self._offer_viewers()

    async def _poll(self) -> None:
        """Polls for changes that no message reported: new entries, lost workers and ended sessions."""
        end, workers = 0, list[str]()
        while True:
            await asyncio.sleep(POLL_SECONDS)
            if self.tabs:
                with suppress(*backend.UNAVAILABLE):
                    before, (end, workers) = (end, workers), await self.query(renderer.progress)
                    if (end != before[0] and not self._hinted) or workers != before[1]:
                        self.changed(None)
                for tab in self.tabs:
                    # only here, so that rendering a change never waits for a refresh
                    if tab.period != (now := period(tab.url)):
                        tab.stale, tab.period = True, now
                self._hinted = False
                self._wake.set()

    async def _share_viewers(self) -> None:
        """Tells the other servers who is looking at which gate."""
        layer = changes.channel_layer()
        while True:
            with suppress(TimeoutError):
                # Not `wait_for`, which on Python 3.11 loses a cancellation that comes as the wait ends.
                async with asyncio.timeout(REFRESH_SECONDS if self._viewers() else None):
                    await self._viewers_changed.wait()
            self._viewers_changed.clear()
            message = {"type": _VIEWERS, "server": self._id, "looking": self._viewers()}
            with suppress(Exception):  # losing this message only hides who else is looking
                async with asyncio.timeout(2):
                    await layer.group_send(changes.GROUP, message)

    def _viewers(self) -> list[list[str]]:
        """Returns the path and the user's name for each of this server's tabs that shows a gate."""
        inbox = reverse("holdshort:inbox")  # each gate's page is below it
        at_gates = (tab for tab in self.tabs if tab.name and tab.path.startswith(inbox) and tab.path != inbox)
        return sorted([tab.path, tab.name] for tab in at_gates)

    def _offer_viewers(self) -> None:
        recent = time.monotonic() - 2 * REFRESH_SECONDS
        self._remote_viewers = {server: told for server, told in self._remote_viewers.items() if told[0] > recent}
        names: dict[str, set[str]] = {}
        for path, name in (*self._viewers(), *(pair for _, told in self._remote_viewers.values() for pair in told)):
            names.setdefault(path, set()).add(name)
        for tab in self.tabs:
            if tab.path in names and tab.name:
                tab.offer({}, others=sorted(names[tab.path] - {tab.name}))
