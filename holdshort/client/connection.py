"""The client's transport: requests, pagination, and polling through outages."""

import logging
import math
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import CancelledError
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Self, TypeVar
from urllib.parse import quote

import httpx

from holdshort.client import errors, serializers
from holdshort.client.errors import Unauthorized, Unavailable
from holdshort.runs.conf import environ
from holdshort.runs.errors import Invalid, NotFound
from holdshort.runs.sdk.outcomes import Duration
from holdshort.runs.values.durations import format_duration, parse_duration

T = TypeVar("T")
logger = logging.getLogger(__name__)

DEFAULT_URL = "http://127.0.0.1:8000"
PAGE = 500

_LOOPBACK = ("127.0.0.1", "localhost", "::1")

REQUEST_EVENT = "holdshort.request"  # an audit event, which an async workflow's body refuses

cancelled: ContextVar[threading.Event | None] = ContextVar("holdshort_cancelled", default=None)
"""Is set by `AsyncClient` when the task that awaits a call is cancelled, so that a wait stops polling."""


class Record(dict[str, Any]):
    """A run, a gate or the like, as plain JSON: `run["status"]`, or just `run.status`."""

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(f"There is no field {name!r}. There are: {', '.join(self)}.") from None


def path(*parts: str | int) -> str:
    """Joins the parts into a URL path, escaping each so that it stays one segment."""
    segments = (quote(str(part), safe="", errors="backslashreplace") for part in parts)
    return "".join(f"/{segment.replace('.', '%2E')}" for segment in segments)


class Connection:
    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        timeout: Duration = 60,
        patience: Duration = "10m",
        transport: httpx.BaseTransport | None = None,
        team: str | None = None,
    ) -> None:
        """`timeout` limits one request. `patience` is the longest outage that a wait survives.

        `team`, by default HOLDSHORT_TEAM, is that of the gates that this client asks for.
        """
        self._team = environ.get("HOLDSHORT_TEAM", "").strip() or None if team is None else team
        address = _address(url or environ.get("HOLDSHORT_URL", "").strip() or DEFAULT_URL)
        self.url = str(address).rstrip("/")
        self._patience = parse_duration(patience, field="patience")
        self._timeout = parse_duration(timeout, field="timeout").total_seconds()
        self._http = httpx.Client(
            base_url=f"{self.url}/api/v1",
            headers={"Authorization": f"Bearer {_token(token)}", "Content-Type": "application/json"},
            # Close an idle connection before the server does, or a request could race with its closing.
            limits=httpx.Limits(keepalive_expiry=2),
            transport=transport,
            mounts={"all://": None, "http://": None, "https://": None} if address.host in _LOOPBACK else None,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    def request(self, method: str, path: str, body: Mapping[str, Any] | None = None, /, **query: Any) -> Record:
        """Sends one request to a path below /api/v1, with no retry. Keywords are added to the path's query."""
        sys.audit(REQUEST_EVENT)
        path, _, written = path.partition("?")
        params = httpx.QueryParams(written).merge(serializers.query(query))
        try:
            response = self._http.request(
                method,
                path,
                content=None if body is None else serializers.body(body),
                params=params,
                timeout=self._timeout + _seconds(params.get("wait", "0")),
            )
        except httpx.TransportError as error:
            raise self._unavailable(method, error) from None
        except httpx.InvalidURL as error:
            raise Invalid(f"The request cannot be sent: {error}.") from None
        if response.status_code == 204:
            return Record()
        if response.is_success and response.headers.get("content-type", "").startswith("application/json"):
            return Record(response.json())
        raise errors.of(response, self.url)

    def _stream(self, path: str, body: Mapping[str, Any]) -> Iterator[str]:
        with self._streaming("POST", path, serializers.body(body)) as response:
            yield from response.iter_text()

    @contextmanager
    def _streaming(self, method: str, path: str, content: bytes | None = None) -> Iterator[httpx.Response]:
        try:
            with self._http.stream(method, path, content=content, timeout=self._timeout) as response:
                if not response.is_success:
                    response.read()
                    raise errors.of(response, self.url)
                yield response
        except httpx.TransportError as error:
            raise self._unavailable(method, error) from None
        except httpx.InvalidURL as error:
            raise Invalid(f"The request cannot be sent: {error}.") from None

    def _unavailable(self, method: str, error: httpx.TransportError) -> Unavailable:
        if isinstance(error, httpx.ConnectError | httpx.ConnectTimeout):
            remedy = "Start `holdshort serve`, or set HOLDSHORT_URL to its address."
            return Unavailable(f"Cannot reach {self.url} ({error}). {remedy}")
        unsure = "" if method == "GET" else " The request may have been carried out: look before sending it again."
        return Unavailable(f"{self.url} gave no answer ({str(error) or type(error).__name__}).{unsure}")

    def _list(self, path: str, limit: int | None, /, **query: Any) -> list[Record]:
        items: list[Record] = []
        while limit is None or len(items) < limit:
            page = self.request("GET", path, limit=PAGE if limit is None else min(PAGE, limit - len(items)), **query)
            items += map(Record, page["items"])
            if page["next"] is None:
                break
            query["cursor"] = page["next"]
        return items

    def _path_of(self, collection: str, key: int | str) -> str:
        """Returns an item's path. A name is looked up first, since it may hold a slash or look like a route or id."""
        if isinstance(key, int):
            return path(collection, key)
        for item in self._list(path(collection), None):
            if item.name == key:
                return path(collection, item.id)
        if key.isascii() and key.isdecimal():
            return path(collection, key)
        raise NotFound(f"None of the {collection.replace('-', ' ')} is named {key!r}.")

    def poll(
        self, look: Callable[[float], T | None], *, timeout: Duration | None = None, every: float = 1, what: str = "it"
    ) -> T:
        """Calls `look(seconds_left)` until it returns something. The interval starts short, and grows to `every`."""
        allowed = None if timeout is None else parse_duration(timeout, field="timeout")
        seen, pause = time.monotonic(), 0.02
        deadline = math.inf if allowed is None else seen + allowed.total_seconds()
        outage = None
        while True:
            if (stop := cancelled.get()) and stop.is_set():
                raise CancelledError
            try:
                if (found := look(max(deadline - time.monotonic(), 0))) is not None:
                    return found
                seen, outage = time.monotonic(), None
            except Unavailable as error:
                if time.monotonic() - seen >= self._patience.total_seconds():
                    raise
                if outage is None:  # or a wrong address would look like a hang
                    longest = self._patience if allowed is None else min(allowed, self._patience)
                    logger.warning("%s Trying again for up to %s.", error, format_duration(longest))
                outage = error
            if allowed is not None and time.monotonic() >= deadline:
                raise TimeoutError(f"Waited {format_duration(allowed)} for {what}. {outage or ''}".rstrip())
            time.sleep(max(min(pause, deadline - time.monotonic()), 0))
            pause = min(pause * 1.3, every)


def _seconds(wait: str) -> float:
    """Returns how long the server may hold the request, or 0 for a `wait` that the server will refuse."""
    return float(wait) if wait.replace(".", "", 1).isdecimal() else 0


def _address(url: str) -> httpx.URL:
    try:
        address = httpx.URL(url.strip().rstrip("/").removesuffix("/api/v1"))
        if address.scheme in ("http", "https") and address.host and not (address.userinfo or address.query):
            return address
    except httpx.InvalidURL:
        pass
    raise Invalid(f"The server's address (HOLDSHORT_URL) must be a URL such as {DEFAULT_URL}, with no password in it.")


def _token(token: str | None) -> str:
    token = (environ.get("HOLDSHORT_TOKEN", "") if token is None else token).strip()
    if not (token and token.isascii() and token.isprintable()):
        problem = "This is not a token" if token else "There is no token"
        raise Unauthorized(f"{problem}. Set HOLDSHORT_TOKEN to one from `holdshort token add NAME`.")
    return token
