"""The `client.gated` decorator, which makes the tools of an outside agent wait for approval."""

import asyncio
import copy
import functools
import hmac
import inspect
import json
import logging
import threading
import uuid
from collections.abc import Awaitable, Callable, Coroutine, Iterable, MutableMapping
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, ParamSpec, Protocol, TypeVar, overload
from weakref import WeakValueDictionary

from holdshort.client.connection import Record
from holdshort.client.errors import Unavailable
from holdshort.client.gates import GateCalls
from holdshort.client.runs import RunCalls
from holdshort.client.serializers import UNSET, body
from holdshort.runs.enums import ENDED, OWN_DIALECT
from holdshort.runs.errors import Conflict, Invalid, RequestError
from holdshort.runs.schemas.signatures import Signature
from holdshort.runs.schemas.signatures.signature import edit_arguments
from holdshort.runs.sdk import options
from holdshort.runs.sdk.outcomes import Aborted, InvalidArguments, Skipped
from holdshort.runs.values import changed_fields

P = ParamSpec("P")
T = TypeVar("T")
logger = logging.getLogger(__name__)

CLAIM = "calling"  # the event that one of the callers at a gate sends, to be the one that makes the call
_LEFT = "An agent that had taken this request over stopped waiting."


class _Decorator(Protocol):
    @overload
    def __call__(self, fn: Callable[P, Coroutine[Any, Any, T]], /) -> Callable[P, Coroutine[Any, Any, T | Skipped]]: ...
    @overload
    def __call__(self, fn: Callable[P, T], /) -> Callable[P, T | Skipped]: ...


class GatedCalls(GateCalls, RunCalls):
    @functools.cached_property
    def _waiting(self) -> dict[str, object]:
        """This client's calls that wait at a gate, by the gate's id."""
        waiting: dict[str, object] = vars(self).setdefault("_waiting", {})  # two threads may get here at once
        return waiting

    @functools.cached_property
    def _in_progress(self) -> MutableMapping[str, object]:
        """This client's calls in progress, by gate id. They have no result yet, but are not in doubt."""
        alive: MutableMapping[str, object] = vars(self).setdefault("_in_progress", WeakValueDictionary())
        return alive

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
        title: str | None = None,
        sensitive: options.Labels = None,
        ignore: str | Iterable[str] = (),
    ) -> _Decorator: ...
    def gated(
        self,
        category: Any = None,
        *,
        name: str | None = None,
        title: str | None = None,
        sensitive: options.Labels = None,
        ignore: str | Iterable[str] = (),
    ) -> Any:
        """Makes each call of a tool ask for approval, wait, run with the approved arguments, and report its result.

        A skip or an expiry returns `Skipped`, and an abort raises `Aborted`. `ignore` names parameters that the
        framework fills in, such as its context. Like `self`, they are passed on, and neither shown nor edited.
        """
        if callable(category):
            return self.gated(name=name, title=title, sensitive=sensitive, ignore=ignore)(category)
        about = {"category": category and options.name(category, "category"), "sensitive": [*options.labels(sensitive)]}
        ignored = {ignore} if isinstance(ignore, str) else set(ignore)

        def decorate(fn: Callable[..., Any]) -> Callable[..., Any]:
            options.function(fn, "client.gated")
            tool = _Tool(fn, options.name(name or getattr(fn, "__name__", None), "name"), ignored, about)
            tool.title = title and options.title(title, fn)

            @functools.wraps(fn)
            def wrapper(*args: Any, **kwargs: Any) -> Any:
                call = _Call(self, tool, args, kwargs)
                try:
                    skipped = call.await_decision()
                except BaseException:  # such as Ctrl-C or a timeout, after which nobody would act on an approval
                    call.give_up()
                    raise
                if skipped is not None:
                    return skipped
                try:
                    value = call.make()
                except BaseException as error:
                    call.report(error=error)
                    raise
                if inspect.iscoroutine(value):  # a plain wrapper of an `async def` returned it, and nothing has run yet
                    return call.finish(lambda: value)
                call.report(value)
                return value

            @functools.wraps(fn)
            async def async_wrapper(*args: Any, **kwargs: Any) -> Any:
                call = _Call(self, tool, args, kwargs)
                try:
                    skipped = await _in_thread(call.await_decision)
                except BaseException:
                    await _in_thread(call.give_up)
                    raise
                return await call.finish(call.make) if skipped is None else skipped

            return async_wrapper if _is_async(fn) else wrapper

        return decorate


class _Tool:
    def __init__(self, fn: Callable[..., Any], name: str, ignored: set[str], about: dict[str, Any]) -> None:
        declared = inspect.signature(fn)
        if unknown := sorted(ignored - declared.parameters.keys()):
            raise Invalid(f"names {unknown[0]!r}, which is not a parameter of {name}.", field="ignore")
        self.function, self.name, self.about = fn, name, about
        self.title: str | None = None
        self.ignored = ignored | ({"self", "cls"} & set(list(declared.parameters)[:1]))
        self.whole = Signature(fn)
        stand_in: Any = functools.wraps(fn)(lambda: None)
        kept = [parameter for parameter in declared.parameters.values() if parameter.name not in self.ignored]
        stand_in.__signature__ = declared.replace(parameters=kept)
        self.shown = Signature(stand_in)


class _Call:
    """One call of a gated tool.

    The ids of equal requests share a prefix, so an agent that has restarted finds its earlier gate and waits there. It
    cannot tell that gate from one where another process still waits. So a caller claims an approval before it acts, and
    a caller that comes second asks for a new one.
    """

    def __init__(self, client: GatedCalls, tool: _Tool, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._client, self._tool, self._id, self._given_up = client, tool, "", False
        self._taken_over: Record | None = None  # the run, if another call opened its gate
        self._context: str | None = None
        try:
            named = tool.whole.bind(args, kwargs)
            self._passed_on = {name: named.pop(name) for name in tool.ignored if name in named}
            # A copy, so that nothing the agent does while it waits changes what was approved.
            self._arguments = copy.deepcopy(tool.shown.check(named))
        except Invalid as error:
            raise InvalidArguments(f"{tool.name}: {error}") from None

    def await_decision(self) -> Skipped | None:
        """Waits for the decision. Returns None if the call may be made, or `Skipped` if not."""
        try:
            if not self._take_over():
                self._new_request()
            return self._wait()
        finally:
            self._client._waiting.pop(self._id, None)

    def _prefix(self) -> str:
        """Returns the prefix that equal requests' ids share. It is an HMAC under the token, so it leaks no argument.

        It ignores the schema and the order of keys and labels, since any of them may differ between processes.
        """
        tool = self._tool
        arguments = json.loads(body(self._arguments))
        request = [tool.name, arguments, tool.about["category"], sorted(tool.about["sensitive"])]
        return self._keyed(json.dumps(request, sort_keys=True).encode())

    def _format_1_prefix(self) -> str:
        """Returns the prefix that the first release gave this request, whose gate an upgraded agent must still find."""
        tool = self._tool
        request = {"name": tool.name, "arguments": self._arguments, "schema": tool.shown.schema, **tool.about}
        return self._keyed(body(request))

    def _keyed(self, request: bytes) -> str:
        return hmac.new(self._client._http.headers["Authorization"].encode(), request, "sha256").hexdigest()[:20]

    def _unfinished(self, prefix: str) -> list[Record]:
        runs = self._client.poll(lambda _: self._client.runs(q=prefix, limit=50))
        return [run for run in reversed(runs) if run.id.startswith(prefix) and run.status not in ENDED]

    def _take_over(self) -> bool:
        """Looks for an equal request that nobody has acted on, and returns whether this call will wait there."""
        client, unclaimed = self._client, []
        for run in [*self._unfinished(self._format_1_prefix()), *self._unfinished(self._prefix())]:
            if run.id in client._in_progress:
                continue
            if not self._entry("event_sent", run.id):
                unclaimed.append(run)
            elif not self._has_ended(run.id):
                self._context = f"An equal call has begun at gate {run.id}, and has reported no result."
        for run in unclaimed:
            if self._context and not self._shows_doubt(run.id):
                continue
            if client._waiting.setdefault(run.id, self) is self:
                self._id, self._taken_over = run.id, run
                return True
        return False

    def _has_ended(self, run: str) -> bool:
        """Reads the run again, because a call in progress may have reported since the runs were listed."""
        return self._client.poll(lambda _: self._client.run(run)).status in ENDED

    def _shows_doubt(self, gate: str) -> bool:
        return bool(self._client.poll(lambda _: self._client.gate(gate)).context.get("hold"))

    def _new_request(self) -> None:
        self._client._waiting.pop(self._id, None)
        self._id, self._taken_over = self._prefix() + uuid.uuid4().hex[:12], None
        self._client._waiting[self._id] = self

    def _claim(self) -> bool:
        """Returns whether this call is the one to act on the approval."""
        self._client._in_progress[self._id] = self
        claimed = False
        try:
            claimed = claim(self._client, self._id)
        finally:
            if not claimed:
                self._client._in_progress.pop(self._id, None)
        return claimed

    def _wait(self) -> Skipped | None:
        client, tool = self._client, self._tool
        while True:
            if self._taken_over:
                gate = client.poll(lambda _: client.gate(self._id))
            else:
                about = {"schema": {"$schema": OWN_DIALECT} | tool.shown.schema, "context": self._context, **tool.about}
                gate = client.ask_for_approval(
                    tool.name, self._arguments, id=self._id, title=tool.title, hold=bool(self._context), **about
                )
            if self._given_up:  # the caller gave up while the request was being sent
                self.give_up()
            if gate.clearance == "wait":
                gate = client.wait_for_clearance(self._id)
            if gate.clearance == "skip":
                return Skipped(gate.reason, gate.settled_by)
            if gate.clearance != "go" or self._given_up or not self._claim():
                self._require_another_caller()
                self._new_request()
                continue
            try:
                changed, origins = changed_fields(gate.proposed, gate.arguments), gate.context.get("origins", {})
                checked = edit_arguments(tool.shown, self._arguments, changed, origins)
            except Invalid as error:
                refusal = InvalidArguments(f"{tool.name} was not called: its own checks refused the edit. {error}")
                self.report(error=refusal)
                raise refusal from None
            self._arguments |= checked.value
            if not checked.altered:
                return None
            self._withdraw("The tool's defaults or validators changed the edit, so it asks again as it now stands.")
            self._new_request()

    def make(self) -> Any:
        args, kwargs = self._tool.whole.unbind(self._passed_on | self._arguments)
        return self._tool.function(*args, **kwargs)

    async def finish(self, make: Callable[[], Awaitable[Any]]) -> Any:
        try:
            value = await make()
        except BaseException as error:
            await _in_thread(functools.partial(self.report, error=error))
            raise
        await _in_thread(functools.partial(self.report, value))
        return value

    def report(self, value: Any = UNSET, *, error: BaseException | None = None) -> None:
        """Reports the result. This never raises, since an agent that saw an error might call the tool again."""
        try:
            try:
                self._client.report_result(self._id, value, error=error)
            except Unavailable:
                raise
            except Exception:  # even if the value cannot be stored, the call must be recorded
                said = f"(a {type(value if error is None else error).__name__} that could not be stored)"
                self._client.report_result(self._id, **{"value" if error is None else "error": said})
        except Exception as failure:
            logger.warning("The result of %s could not be reported to gate %s. %s", self._tool.name, self._id, failure)
        finally:
            self._client._in_progress.pop(self._id, None)

    def give_up(self) -> None:
        self._given_up = True
        if self._id:
            self._withdraw(_LEFT if self._taken_over else None)

    def _withdraw(self, reason: str | None = None) -> None:
        with suppress(RequestError):
            self._client.withdraw(self._id, reason)

    def _require_another_caller(self) -> None:
        """Raises unless this call lost its gate to an equal call, which acted on it or withdrew it."""
        if aborted := self._entry("aborted", self._id):
            by_its_opener = self._taken_over and aborted["by"] == self._taken_over.started_by
            if self._given_up or not (by_its_opener or aborted.get("reason") == _LEFT):
                raise Aborted(aborted.get("reason", ""), aborted["by"])
        elif self._given_up or not self._entry("event_sent", self._id):
            raise Conflict(f"A result is on record for gate {self._id} already, so {self._tool.name} was not called.")

    def _entry(self, kind: str, run: str) -> Any:
        """Returns the payload of the run's first journal entry of this kind, or None."""
        entries = self._client.poll(lambda _: self._client.journal(run))
        return next((entry["payload"] for entry in entries if entry["kind"] == kind), None)


def claim(client: RunCalls, gate: str) -> bool:
    """Returns whether the caller is the one to use this approval. Only one caller ever is."""
    mine = uuid.uuid4().hex

    def send(seconds_left: float) -> bool:
        try:
            client.send_event(gate, CLAIM, mine, id=CLAIM)
        except Conflict:
            return False
        return True

    return client.poll(send)


def _is_async(fn: Callable[..., Any]) -> bool:
    return inspect.iscoroutinefunction(fn) or inspect.iscoroutinefunction(type(fn).__call__)


async def _in_thread(work: Callable[[], T]) -> T:
    """Runs `work` on a new thread. The event loop's pool is small, and a few long waits would fill it."""
    outcome: Future[T] = Future()
    outcome.set_running_or_notify_cancel()

    def run() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=run, name="holdshort-gated", daemon=True).start()
    return await asyncio.wrap_future(outcome)
