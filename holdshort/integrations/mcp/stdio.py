"""Serves the gateway on standard input and output."""

import asyncio
import os
import signal
import sys
import threading
from collections.abc import AsyncIterator
from contextlib import suppress

from holdshort.client import Client
from holdshort.integrations.mcp import messages
from holdshort.integrations.mcp.gateway import Gateway
from holdshort.integrations.mcp.messages import Message, NoAnswer, Peer
from holdshort.integrations.mcp.upstreams import Upstream
from holdshort.runs.errors import RequestError
from holdshort.runs.values import Json

_ENDED = "The MCP server has ended."


async def serve(client: Client, upstream: Upstream) -> int:
    """Serves until the client or the server ends, and returns the exit status."""
    gateway = Gateway(client, upstream.identity, upstream.name)
    relay, stopped = _Relay(gateway, upstream), asyncio.Event()
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stopped.set)
    async with upstream.connect() as lines:
        server = asyncio.create_task(relay.from_server(lines))
        ends = [server, asyncio.create_task(relay.from_client()), asyncio.create_task(stopped.wait())]
        finished, _ = await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
        ends[1].cancel()
        await gateway.close(_ENDED if server in finished else "The client has closed the connection.")
        await asyncio.sleep(0.01)  # so that the answers of the calls that this ended are written
    await asyncio.wait([server], timeout=1)
    for task in finished:
        task.result()
    if server in finished:
        print(_ENDED, file=sys.stderr)
    return int(server in finished)


class _Relay(Peer):
    def __init__(self, gateway: Gateway, upstream: Upstream) -> None:
        self._gateway, self._upstream = gateway, upstream
        self._responses: dict[str, asyncio.Future[Message]] = {}  # to the gateway's own requests, by id

    async def from_client(self) -> None:
        async for line in _standard_input():
            message = None
            try:
                message = messages.from_client(line)
                if self._gateway.takes(message):
                    self._gateway.answer(message, self).add_done_callback(_respond)
                elif not self._gateway.cancels(message, self):
                    # To JSON a carriage return is a space, but a server may read what follows as another message.
                    await self._upstream.send(line.strip().replace(b"\r", b" "))
            except (RequestError, NoAnswer) as error:
                _write(messages.write(messages.refusal(line, error)))

    async def from_server(self, lines: AsyncIterator[bytes]) -> None:
        try:
            async for line in lines:
                message = messages.from_server(line)
                relayed, id = self._gateway.relayed(message), str(message.get("id"))
                if "method" in message or not id.startswith(messages.ID_PREFIX):
                    _write(line.rstrip(b"\n") if relayed is message else messages.write(relayed))
                elif (response := self._responses.get(id)) and not response.done():
                    response.set_result(message)
        finally:
            for response in self._responses.values():
                if not response.done():
                    response.set_exception(NoAnswer(_ENDED))

    async def notify(self, message: Message | None) -> None:
        if message:
            _write(messages.write(message))

    async def request(self, message: Message, schema: Json = None) -> Message:
        response = self._responses[message["id"]] = asyncio.Future[Message]()
        try:
            await self._upstream.send(messages.write(message), schema)
            return await response
        except asyncio.CancelledError:
            with suppress(NoAnswer):
                await self._upstream.send(
                    messages.write(messages.notification(messages.CANCELLED, requestId=message["id"]))
                )
            raise
        finally:
            del self._responses[message["id"]]


def _respond(answering: asyncio.Task[Message]) -> None:
    if not answering.cancelled():
        _write(messages.write(answering.result()))


def _write(line: bytes) -> None:
    with suppress(BrokenPipeError):  # the client has gone, and the end of its input will say so
        sys.stdout.buffer.write(line + b"\n")
        sys.stdout.buffer.flush()


async def _standard_input() -> AsyncIterator[bytes]:
    """Yields the lines of standard input. A thread reads them, since the event loop cannot read a file."""
    loop, lines = asyncio.get_running_loop(), asyncio.Queue[bytes]()

    def read() -> None:
        # Not `sys.stdin`, whose lock this thread would still hold when Python exits.
        with suppress(RuntimeError), open(os.dup(0), "rb") as stream:  # RuntimeError: the loop has closed
            for line in stream:
                loop.call_soon_threadsafe(lines.put_nowait, line)
            loop.call_soon_threadsafe(lines.put_nowait, b"")

    threading.Thread(target=read, name="holdshort-stdin", daemon=True).start()
    while line := await lines.get():
        if line.strip():
            yield line
