"""Gating the tools of an agent that runs elsewhere."""

import asyncio
import copy
import functools
import inspect
import logging
import threading
import uuid
from collections.abc import Callable, Coroutine, Iterable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, ParamSpec, Protocol, TypeVar, overload

from holdshort.client.connection import Connection, path
from holdshort.client.records import Record
from holdshort.client.sending import UNSET, given, maybe
from holdshort.runs.refusals import Conflict, Invalid, Refusal
from holdshort.runs.sdk import options
from holdshort.runs.sdk.outcomes import Aborted, Duration, InvalidArguments, Skipped
from holdshort.runs.signatures import Signature
from holdshort.runs.values import printable, same

P = ParamSpec("P")
T = TypeVar("T")
logger = logging.getLogger(__name__)

_LONGEST_REQUEST_SECONDS = 50  # each request costs the server a little, and proxies often cut one after a minute


class _Gates(Protocol):
    @overload
    def __call__(self, fn: Callable[P, Coroutine[Any, Any, T]], /) -> Callable[P, Coroutine[Any, Any, T | Skipped]]: ...
    @overload
    def __call__(self, fn: Callable[P, T], /) -> Callable[P, T | Skipped]: ...


class OutsideCalls(Connection):
    def ask_for_approval(
        self,
        action: str,
        arguments: Mapping[str, Any],
        *,
        id: str | None = None,
        schema: Mapping[str, Any] | None = None,
        category: str | None = None,
        confidence: float | None = None,
        sensitive: bool | str | list[str] | None = None,
        context: Any = None,
    ) -> Record:
        """Open a gate, and return at once. It is sent until the server answers, and opens only one."""
        about = given(schema=schema, category=category, confidence=confidence, sensitive=sensitive, context=context)
        body = {"action": action, "arguments": arguments, "id": id or uuid.uuid4().hex, **about}
        return self.poll(lambda _: self.request("POST", "/gates", body))

    def wait_for_clearance(self, id: str, timeout: Duration | None = None) -> Record:
        """The gate, once its `clearance` is no longer `wait`: it is settled, and its run is not paused."""

        def look(left: float) -> Record | None:
            gate = self.request("GET", path("gates", id), wait=round(min(left, _LONGEST_REQUEST_SECONDS), 3))
            if gate.clearance is None:
                raise Invalid(f"gate {id} is a workflow's. Use wait_for_decision.", field="id")
            return None if gate.clearance == "wait" else gate

        return self.poll(look, timeout=timeout, what=f"clearance at gate {id}")

    def report_result(self, id: str, value: Any = UNSET, *, error: BaseException | str | None = None) -> Record:
        """What the approved action returned, or how it failed. It is sent until the server answers."""
        kind = type(error).__name__ if isinstance(error, BaseException) else None
        body = maybe("value", value) | given(
            error=None if error is None else printable(str(error), 4000), error_type=kind
        )
        return self.poll(lambda _: self.request("POST", path("gates", id, "result"), body))

    def withdraw(self, id: str, reason: str | None = None) -> Record:
        """Give up a request without having acted on it."""
        return self.request("POST", path("gates", id, "withdraw"), given(reason=reason))

    @overload
    def gated(self, category: Callable[P, Coroutine[Any, Any, T]]) -> Callable[P, Coroutine[Any, Any, T | Skipped]]: ...
    @overload
    def gated(self, category: Callable[P, T]) -> Callable[P, T | Skipped]: ...
    @overload
    def gated(
        self,
        category: str | None = None,
        *,
        name: str | None = None,
        sensitive: options.Labels = None,
        ignore: str | Iterable[str] = (),
    ) -> _Gates: ...
    def gated(
        self,
        category: Any = None,
        *,
        name: str | None = None,
        sensitive: options.Labels = None,
        ignore: str | Iterable[str] = (),
    ) -> Any:
        """Each call asks, waits, runs with the approved arguments, and reports its result.

        A skip or an expiry returns `Skipped`, and an abort raises `Aborted`. `ignore` names parameters that the
        framework fills in, such as its context: like `self`, they are passed on, and neither shown nor edited.
        """
        if callable(category):
            return self.gated(name=name, sensitive=sensitive, ignore=ignore)(category)
        about = {"category": category and options.name(category, "category"), "sensitive": [*options.labels(sensitive)]}
        ignored = {ignore} if isinstance(ignore, str) else set(ignore)

        def decorate(fn: Callable[..., Any]) -> Callable[..., Any]:
            options.function(fn, "client.gated")
            tool = _Tool(fn, options.name(name or getattr(fn, "__name__", None), "name"), ignored, about)

            @functools.wraps(fn)
            def plainly(*args: Any, **kwargs: Any) -> Any:
                call = _Call(self, tool, args, kwargs)
                try:
                    skipped = call.clear()
                except KeyboardInterrupt:
                    call.give_up()
                    raise
                if skipped is not None:
                    return skipped
                try:
                    value = call.make()
                except BaseException as error:
                    call.report(error=error)
                    raise
                call.report(value)
                return value

            @functools.wraps(fn)
            async def awaitably(*args: Any, **kwargs: Any) -> Any:
                call = _Call(self, tool, args, kwargs)
                try:
                    skipped = await _aside(call.clear)
                except asyncio.CancelledError:
                    await _aside(call.give_up)
                    raise
                if skipped is not None:
                    return skipped
                try:
                    value = await call.make()
                except BaseException as error:
                    await _aside(functools.partial(call.report, error=error))
                    raise
                await _aside(functools.partial(call.report, value))
                return value

            return awaitably if inspect.iscoroutinefunction(fn) else plainly

        return decorate


class _Tool:
    def __init__(self, fn: Callable[..., Any], name: str, ignored: set[str], about: dict[str, Any]) -> None:
        declared = inspect.signature(fn)
        if unknown := sorted(ignored - declared.parameters.keys()):
            raise Invalid(f"names {unknown[0]!r}, which is not a parameter of {name}.", field="ignore")
        self.function, self.name, self.about = fn, name, about
        self.ignored = ignored | ({"self", "cls"} & set(list(declared.parameters)[:1]))
        self.whole = Signature(fn)
        stand_in: Any = functools.wraps(fn)(lambda: None)
        kept = [parameter for parameter in declared.parameters.values() if parameter.name not in self.ignored]
        stand_in.__signature__ = declared.replace(parameters=kept)
        self.shown = Signature(stand_in)


class _Call:
    def __init__(self, client: OutsideCalls, tool: _Tool, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._client, self._tool, self._id, self._given_up = client, tool, uuid.uuid4().hex, False
        try:
            named = tool.whole.bind(args, kwargs)
            self._passed_on = {name: named.pop(name) for name in tool.ignored if name in named}
            # A copy, so that nothing the agent does while it waits changes what was approved.
            self._arguments = copy.deepcopy(tool.shown.check(named))
        except Invalid as error:
            raise InvalidArguments(f"{tool.name}: {error}") from None

    def clear(self) -> Skipped | None:
        """Wait until the call may be made, or must not be."""
        client, tool = self._client, self._tool
        while True:
            gate = client.ask_for_approval(
                tool.name, self._arguments, id=self._id, schema=tool.shown.schema, **tool.about
            )
            if self._given_up:  # while the request was on its way
                self.give_up()
            if gate.clearance == "wait":
                gate = client.wait_for_clearance(self._id)
            if gate.clearance == "skip":
                return Skipped(gate.reason, gate.settled_by)
            if gate.clearance == "abort":
                raise self._aborted()
            if gate.clearance != "go":
                raise Conflict(f"A result is on record for gate {self._id} already, so {tool.name} was not called.")
            edits = {name: now for name, now in gate.arguments.items() if not same(now, gate.proposed.get(name))}
            try:
                checked = tool.shown.check_plain(edits, partial=True)
            except Invalid as error:
                refusal = InvalidArguments(f"{tool.name} was not called: its own checks refused the edit. {error}")
                self.report(error=refusal)
                raise refusal from None
            self._arguments |= checked.value
            if not checked.altered:
                return None
            self.give_up("The tool's defaults or validators changed the edit, so it asks again as it now stands.")
            self._id, self._given_up = uuid.uuid4().hex, False

    def make(self) -> Any:
        args, kwargs = self._tool.whole.unbind(self._passed_on | self._arguments)
        return self._tool.function(*args, **kwargs)

    def report(self, value: Any = UNSET, *, error: BaseException | None = None) -> None:
        """It never raises: an agent that saw an error here might call the tool again."""
        try:
            try:
                self._client.report_result(self._id, value, error=error)
            except Invalid:
                self._client.report_result(self._id, f"(a {type(value).__name__} that could not be stored)")
        except Exception as failure:
            logger.warning("The result of %s could not be reported to gate %s. %s", self._tool.name, self._id, failure)

    def give_up(self, reason: str | None = None) -> None:
        self._given_up = True
        with suppress(Refusal):
            self._client.withdraw(self._id, reason)

    def _aborted(self) -> Aborted:
        entries = self._client.poll(lambda _: self._client.request("GET", path("runs", self._id, "journal"), limit=500))
        said: Any = next((entry["payload"] for entry in entries["items"] if entry["kind"] == "aborted"), {})
        return Aborted(said.get("reason", ""), said.get("by", "Someone"))


async def _aside(work: Callable[[], T]) -> T:
    """On a thread of its own: the loop's pool is small, and a few long waits would fill it."""
    outcome: Future[T] = Future()
    outcome.set_running_or_notify_cancel()

    def run() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=run, name="holdshort-gated", daemon=True).start()
    return await asyncio.wrap_future(outcome)
