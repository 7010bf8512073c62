"""A proxy between each process and each server, which can hold bytes back, delay them, or lose an answer.

TCP sends a dropped packet again, so dropped bytes are held, with the connection's closing behind them. When the fault
ends they either arrive late, or the connection is reset and they never do.
"""

import asyncio
import random
import socket
import struct
import threading
import time
from collections import Counter, deque

from tests.support.servers import HOST

UP, DOWN = "to the server", "from the server"
_IDLE, _COMMIT = b"Z\0\0\0\x05I", b"COMMIT\0"  # how PostgreSQL ends an answer outside a transaction, and a commit's tag


class Network:
    """Runs all links on one event loop, on a thread of its own."""

    def __enter__(self):
        self.loop, self.links, self.count = asyncio.new_event_loop(), [], Counter()
        self._thread = threading.Thread(target=self.loop.run_forever, daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_):
        for link in self.links:
            link.close()
        self.loop.call_soon_threadsafe(self.loop.stop)
        self._thread.join()
        self.loop.close()

    def link(self, server):
        """Returns a new link to a server. Each connection reads `server.port`, which a fail-over changes."""
        self.links.append(link := Link(self, server))
        return link

    def call(self, function):
        async def on_loop():
            result = function()
            return await result if asyncio.iscoroutine(result) else result

        return asyncio.run_coroutine_threadsafe(on_loop(), self.loop).result()


class Link:
    def __init__(self, network, server):
        self.network, self.server, self.ends = network, server, set()
        self.dropping, self.delay, self.losing = (), 0, False
        self._listener = network.call(lambda: network.loop.create_server(lambda: _End(self, UP), HOST, 0))
        self.port = self._listener.sockets[0].getsockname()[1]

    def url(self, direct):
        return direct.replace(f":{self.server.port}/", f":{self.port}/")

    def heal(self, *, reset=False):
        def heal():
            self.dropping, self.delay, self.losing = (), 0, False
            for end in [*self.ends]:
                end.reset() if reset else end.flush()

        self.network.call(heal)

    def close(self):
        self.network.call(self._listener.close)
        self.heal(reset=True)


class _End(asyncio.Protocol):
    """One socket of a connection. What it receives travels in `direction`, to its peer."""

    def __init__(self, link, direction, peer=None):
        self.link, self.direction, self.peer, self.transport = link, direction, peer, None
        self._held = deque()  # when each piece is due, and its bytes; None for the closing

    def connection_made(self, transport):
        self.transport = transport
        self.link.ends.add(self)
        if self.peer:
            self.peer.peer = self
            self.peer.flush()
        else:
            self._connecting = self.link.network.loop.create_task(self._connect())

    async def _connect(self):
        link = self.link
        try:
            await link.network.loop.create_connection(lambda: _End(link, DOWN, self), HOST, link.server.port)
        except OSError:
            self.reset()
        if self not in link.ends and self.peer:
            self.peer.reset()

    def data_received(self, data):
        link = self.link
        if link.losing and self.direction == DOWN and data.endswith(_IDLE):
            committed = _COMMIT in data
            if random.random() < (0.5 if committed else 0.1):
                link.network.count["answers lost to a COMMIT" if committed else "answers lost to one statement"] += 1
                self.reset()
                return
        self._hold(data)

    def connection_lost(self, error):
        if self in self.link.ends:
            self._hold(None)

    def _hold(self, data):
        delay = self.link.delay
        self._held.append((time.monotonic() + delay if delay else 0, data))
        self.link.network.loop.call_later(delay + 0.001, self.flush) if delay else self.flush()

    def flush(self):
        while self._held and self.peer and self.direction not in self.link.dropping:
            due, data = self._held[0]
            if self.link.delay and due > time.monotonic():
                return
            self._held.popleft()
            if data is None:
                self.link.ends.discard(self)
                self.peer.transport.close()
            elif not self.peer.transport.is_closing():
                self.peer.transport.write(data)

    def reset(self):
        for end in filter(None, (self, self.peer)):
            end._held.clear()
            self.link.ends.discard(end)
            if not end.transport.is_closing():
                no_linger = struct.pack("ii", 1, 0)
                end.transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, no_linger)
                end.transport.abort()
