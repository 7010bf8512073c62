"""Serves the gateway over Streamable HTTP, as a reverse proxy of another such server."""

import asyncio
import hashlib
import socket
import sys
from collections.abc import AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager, AsyncExitStack, suppress
from http.cookiejar import CookieJar, DefaultCookiePolicy
from urllib.parse import urlsplit

import httpx2
import uvicorn
from mcp.shared import inbound
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from holdshort.client import Client
from holdshort.integrations.mcp import messages
from holdshort.integrations.mcp.gateway import Gateway
from holdshort.integrations.mcp.messages import Message, NoAnswer, Peer, params_of, part
from holdshort.runs.errors import Invalid, RequestError
from holdshort.runs.values import Json

_LOOPBACK = ("127.0.0.1", "localhost", "::1")
_NOT_RELAYED = {"connection", "content-encoding", "content-length", "date", "host", "keep-alive", "server"}
_NOT_RELAYED |= {"accept-encoding", "expect", "te", "transfer-encoding", "upgrade"}
_EVENT_STREAM = "text/event-stream"
_STATUS = "holdshort/http"  # the key under which an answer keeps the server's status and headers, if it was refused


async def serve(client: Client, upstream: str, port: int, headers: dict[str, str]) -> None:
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise Invalid(f"{port} cannot be listened on: {error.strerror}.", field="--port") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    gateway = Gateway(client, upstream, urlsplit(upstream).hostname or "")

    class Server(uvicorn.Server):
        async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
            await gateway.close("The gateway was stopped.")
            await super().shutdown(sockets)

    async with http_client(upstream, {}) as http:
        proxy = _Proxy(gateway, http, upstream, headers)
        config = uvicorn.Config(proxy, lifespan="off", ws="none", log_level="warning", timeout_graceful_shutdown=1)
        print(f"The gateway is at http://127.0.0.1:{port}/mcp", file=sys.stderr, flush=True)
        await Server(config).serve([listener])


def http_client(url: str, headers: dict[str, str]) -> httpx2.AsyncClient:
    return httpx2.AsyncClient(
        headers=headers,
        cookies=CookieJar(DefaultCookiePolicy(allowed_domains=[])),  # one client's cookies must not go to another
        timeout=httpx2.Timeout(30, read=None),
        limits=httpx2.Limits(keepalive_expiry=2),
        trust_env=not _is_loopback(url),
    )


def mirrored_headers(message: Message, schema: Json) -> dict[str, str]:
    """Returns the headers in which the protocol, since its revision 2026-07-28, repeats parts of a request."""
    method, params = message.get("method", ""), params_of(message)
    if not (version := part(params, "_meta").get(messages.VERSION)):
        return {}
    headers = {inbound.MCP_PROTOCOL_VERSION_HEADER: str(version), inbound.MCP_METHOD_HEADER: method}
    name = params.get("taskId" if method.startswith("tasks/") else inbound.NAME_BEARING_METHODS.get(method, ""))
    headers |= {inbound.MCP_NAME_HEADER: inbound.encode_header_value(name)} if isinstance(name, str) else {}
    mirrored = inbound.mcp_param_headers(inbound.x_mcp_header_map(schema), part(params, "arguments"))
    return headers | {header.lower(): value for header, value in mirrored.items()}


class _Proxy:
    def __init__(self, gateway: Gateway, http: httpx2.AsyncClient, upstream: str, headers: dict[str, str]) -> None:
        self.gateway, self.http, self.upstream, self._headers = gateway, http, upstream, headers

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        with suppress(ClientDisconnect):
            async with AsyncExitStack() as cleanup:
                await (await self._respond(request, cleanup))(scope, receive, send)

    async def _respond(self, request: Request, cleanup: AsyncExitStack) -> Response:
        # A web page could otherwise reach the gateway, by its address or by a name that is rebound to it.
        origin = request.headers.get("origin", "//localhost")
        if not (_is_loopback(origin) and _is_loopback(f"//{request.headers.get('host')}")):
            return _error(403, "The gateway answers only this machine's programs.")
        if request.url.path.rstrip("/") not in ("", "/mcp"):
            return _error(404, "The gateway is at /mcp.")
        body, headers = await request.body(), _relayed(request.headers) | self._headers
        if body or request.method == "POST":
            try:
                message = messages.from_client(body)
            except RequestError as error:
                return JSONResponse(messages.refusal(body, error), 400)
            peer = _Exchange(self, headers)
            if self.gateway.takes(message):
                return await self._answer(message, peer, request, cleanup)
            if self.gateway.cancels(message, peer):
                return Response(status_code=202)
        elif request.method == "DELETE":
            self.gateway.end_session(_Exchange(self, headers))
        try:
            sent = self.http.stream(request.method, self.upstream, content=body, headers=headers)
            answer = await cleanup.enter_async_context(sent)
        except httpx2.HTTPError as error:
            return _error(502, _unreachable(error))
        return StreamingResponse(self._watched(answer), answer.status_code, _relayed(answer.headers))

    async def _watched(self, answer: httpx2.Response) -> AsyncIterator[bytes]:
        with suppress(httpx2.HTTPError):
            async for chunk in answer.aiter_bytes():
                if b"tools/list_changed" in chunk:
                    self.gateway.catalogue.forget()
                yield chunk

    async def _answer(self, message: Message, peer: "_Exchange", request: Request, cleanup: AsyncExitStack) -> Response:
        """Answers with JSON, or with a stream of events once there is something to send before the response."""
        answering, leaving = self.gateway.answer(message, peer), asyncio.ensure_future(request.receive())
        cleanup.callback(answering.cancel)  # does nothing unless the client has gone, which cancels its request
        answering.add_done_callback(lambda _: peer.events.put_nowait(b""))
        leaving.add_done_callback(lambda _: leaving.cancelled() or answering.cancel())
        cleanup.callback(leaving.cancel)
        cleanup.callback(peer.close)
        if first := await peer.events.get():

            async def events() -> AsyncIterator[bytes]:
                yield first
                while event := await peer.events.get():
                    yield event
                if not answering.cancelled():
                    yield _event(_without_status(answering.result()))

            return StreamingResponse(events(), media_type=_EVENT_STREAM, headers={"X-Accel-Buffering": "no"})
        if answering.cancelled():
            return Response(media_type=_EVENT_STREAM)
        status, headers = answering.result().get(_STATUS, (200, {}))
        content = messages.write(_without_status(answering.result()))
        return Response(content, status, headers | {"content-type": "application/json"})


class _Exchange(Peer):
    """One HTTP request of a client's."""

    def __init__(self, proxy: _Proxy, headers: dict[str, str]) -> None:
        self._proxy, self._headers, self._is_open = proxy, headers, True
        self.events = asyncio.Queue[bytes]()
        self.has_session = "mcp-session-id" in headers
        identity = [headers.get(name) for name in ("mcp-session-id", "authorization", "cookie", "x-api-key")]
        self.caller = hashlib.sha256(repr(identity).encode()).hexdigest()

    def close(self) -> None:
        self._is_open = False

    async def notify(self, message: Message | None) -> None:
        if self._is_open:
            self.events.put_nowait(_event(message) if message else b":\n\n")

    async def request(self, message: Message, schema: Json = None) -> Message:
        try:
            async with self._post(message, schema) as answer:
                return await self._response(answer)
        except httpx2.HTTPError as error:
            raise NoAnswer(_unreachable(error)) from None
        except asyncio.CancelledError:
            # In later revisions of the protocol, closing the stream cancels the request.
            if messages.VERSION not in part(params_of(message), "_meta"):
                with suppress(httpx2.HTTPError, TimeoutError):
                    cancelled = messages.notification(messages.CANCELLED, requestId=message["id"])
                    async with asyncio.timeout(1), self._post(cancelled, None):
                        pass
            raise

    def _post(self, message: Message, schema: Json) -> AbstractAsyncContextManager[httpx2.Response]:
        # The client's own copies of the request's parts are left out: they may be from before an edit.
        mirrors = ("mcp-method", "mcp-name", "mcp-param-")
        headers = {name: value for name, value in self._headers.items() if not name.startswith(mirrors)}
        headers |= mirrored_headers(message, schema)
        return self._proxy.http.stream("POST", self._proxy.upstream, content=messages.write(message), headers=headers)

    async def _response(self, answer: httpx2.Response) -> Message:
        if answer.is_success and answer.headers.get("content-type", "").startswith(_EVENT_STREAM):
            async for event in httpx2.EventSource(answer, max_event_size=None):
                if (message := messages.from_server(event.data)) and "method" not in message:
                    return message
                await self.notify(self._proxy.gateway.relayed(message, self.caller))
            raise NoAnswer("The MCP server closed its stream without a response.")
        message, said = messages.from_server(await answer.aread()), f"The MCP server answered {answer.status_code}."
        if "result" in message or (answer.is_success and "error" in message):
            return message
        if not (answer.is_client_error or part(message, "error")):
            raise NoAnswer(said)
        refusal = (
            {"error": message["error"]} if part(message, "error") else messages.error(messages.INVALID_REQUEST, said)
        )
        return refusal | {_STATUS: (answer.status_code, _relayed(answer.headers))}  # a 401 makes the client sign in


def _is_loopback(url: str) -> bool:
    try:
        return urlsplit(url).hostname in _LOOPBACK
    except ValueError:
        return False


def _relayed(headers: Mapping[str, str]) -> dict[str, str]:
    return {name.lower(): value for name, value in headers.items() if name.lower() not in _NOT_RELAYED}


def _without_status(answer: Message) -> Message:
    return {name: value for name, value in answer.items() if name != _STATUS}


def _event(message: Message) -> bytes:
    return b"event: message\ndata: " + messages.write(message) + b"\n\n"


def _error(status: int, text: str) -> Response:
    return JSONResponse(messages.response(None, messages.error(messages.INTERNAL_ERROR, text)), status)


def _unreachable(error: Exception) -> str:
    return f"The MCP server gave no answer ({str(error) or type(error).__name__})."
