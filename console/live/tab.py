"""The server's state for one open browser tab."""

import asyncio
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from holdshort.console.http.decorators import period
from holdshort.console.live import patches
from holdshort.console.live.renderer import Reader


@dataclass(eq=False)
class Tab:
    reader: Reader
    url: str = ""
    name: str = ""  # its user's, once the page at `url` has been rendered for them
    stale: bool = False
    period: float = 0  # the period of its last refresh
    watches: Collection[str] | None = None
    ended: bool = False  # its session has ended, or its user may no longer read
    ready: asyncio.Event = field(default_factory=asyncio.Event)
    _sent: dict[str, Any] = field(default_factory=dict)
    _waiting: dict[str, Any] = field(default_factory=dict)
    _held: dict[str, str] = field(default_factory=dict)  # each region's HTML as the tab has it, from any page

    @property
    def path(self) -> str:
        return self.url.partition("?")[0]

    def open(self, url: str) -> None:
        self.url, self.stale, self.watches, self.period = url, True, None, period(url)
        self.name, self._sent, self._waiting = "", {}, {}

    def offer(self, regions: dict[str, str], **news: Any) -> None:
        """Queues the regions and news that differ from those last sent. A slow tab gets only the latest of each."""
        for key, content in (*((f"#{id}", html) for id, html in regions.items()), *news.items()):
            if self._sent.get(key) != content:
                self._sent[key] = self._waiting[key] = content
                self.ready.set()

    def take(self) -> dict[str, Any]:
        message, self._waiting = self._waiting, {}
        self.ready.clear()
        for key, html in message.items():
            if key.startswith("#"):
                message[key] = patches.between(self._held[key], html) if key in self._held else html
                self._held[key] = html
        return message | {"url": self.url}

    def end(self) -> None:
        self.ended = True
        self.ready.set()
