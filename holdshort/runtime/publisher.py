"""Tells the servers which journals have changed, so that open tabs update. Steps never wait for this."""

import asyncio
import logging
import threading

from holdshort.console.live import changes
from holdshort.runs.apps import runs_app

logger = logging.getLogger(__name__)

BATCH_SECONDS = 0.05


class Publisher:
    def __init__(self) -> None:
        self._changed: set[str] = set()
        self._lock = threading.Lock()
        self._ready = asyncio.Event()
        self._loop: asyncio.AbstractEventLoop | None = None

    def start(self) -> None:
        """Runs the publisher on its own event loop, for a process that is not a server."""
        runs_app().hooks.changed = self._enqueue
        threading.Thread(target=lambda: asyncio.run(self.run()), name="holdshort-publisher", daemon=True).start()

    async def run(self) -> None:
        """Sends the changes in batches. With the in-memory channel layer, this must run on the server's event loop."""
        self._loop, layer, failing = asyncio.get_running_loop(), changes.channel_layer(), False
        runs_app().hooks.changed = self._enqueue
        if self._changed:
            self._ready.set()
        while True:
            await self._ready.wait()
            with self._lock:
                self._ready.clear()
                batch, self._changed = self._changed, set()
            try:
                async with asyncio.timeout(2):
                    await layer.group_send(changes.GROUP, changes.message(batch))
                failing = False
            except Exception as error:
                if not failing:
                    logger.warning("Live updates cannot be sent (%r). Runs go on without them.", error)
                failing = True
                for journal in batch:
                    self._enqueue(journal)
            await asyncio.sleep(1 if failing else BATCH_SECONDS)

    def _enqueue(self, journal: str) -> None:
        with self._lock:
            first = not self._changed
            if len(self._changed) <= changes.MAX_IDS:
                self._changed.add(journal)
        if first and self._loop and not self._loop.is_closed():
            self._loop.call_soon_threadsafe(self._ready.set)
