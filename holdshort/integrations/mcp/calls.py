"""Takes one tool call through its gate: asks, waits, sends it to the server, and records the result."""

import asyncio
import logging
import uuid
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any, TypeVar

from holdshort.client import Client, Record, tool_gates
from holdshort.client.asynchronous import on_thread
from holdshort.client.gated import claim
from holdshort.integrations.mcp import messages, tools
from holdshort.integrations.mcp.messages import Message, NoAnswer, Peer, part
from holdshort.runs.errors import Invalid, RequestError, TooLarge
from holdshort.runs.values import dumps, printable

T = TypeVar("T")
logger = logging.getLogger(__name__)

_IN_DOUBT = "InDoubt"  # the type of error of a call that was sent and never answered
_DOUBT_LASTS = timedelta(hours=1)
_INPUT_SECONDS = 3600  # for a client to answer the server's questions


@dataclass
class Earlier:
    """What is known of an earlier, equal call that its client may now be sending again."""

    gate: str
    unfinished: bool  # its run has not ended, and another process opened it
    since: datetime


class Ledger:
    """What a gateway's calls share: the client, the earlier calls that have no result, and requests under way."""

    def __init__(self, client: Client, upstream: str) -> None:
        self.client, self._prefix = client, f"mcp-{tool_gates.key(client, upstream)[:8]}-"
        self.earlier: dict[str, Earlier] = {}  # by `Call.key`
        self._reading: asyncio.Task[None] | None = None
        self.jobs: set[asyncio.Task[Any]] = set()

    def key(self, params: Message) -> str:
        """Returns the start of a gate's id, which equal calls to this server share."""
        return self._prefix + tool_gates.key(self.client, params["name"], part(params, "arguments"))

    def start(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Starts work that goes on if its caller is cancelled, and that the gateway waits for before it exits."""
        self.jobs.add(job := asyncio.create_task(work))
        job.add_done_callback(self.jobs.discard)
        return job

    async def find_earlier(self, key: str) -> Earlier | None:
        if self._reading is None or (self._reading.done() and self._reading.exception()):
            self._reading = self.start(self._read_earlier())
        await asyncio.shield(self._reading)
        found = self.earlier.get(key)
        return found if found and (found.unfinished or datetime.now(UTC) - found.since < _DOUBT_LASTS) else None

    async def _read_earlier(self) -> None:
        """Reads the calls that were left without a result before this gateway's first, as by one that was killed."""
        for status in ("failed", "paused", "waiting"):
            runs = await on_thread(partial(self._runs, status))
            for run in reversed(runs):
                if run.id.startswith(self._prefix) and (status != "failed" or run.error["type"] == _IN_DOUBT):
                    earlier = Earlier(run.id, status != "failed", datetime.fromisoformat(run.since))
                    self.earlier[run.id.rpartition("-")[0]] = earlier

    def _runs(self, status: str) -> list[Record]:
        words = f"{self._prefix} {_IN_DOUBT}" if status == "failed" else self._prefix
        listed = partial(self.client.runs, q=words, status=status, limit=500)
        return self.client.poll(lambda _: listed(), timeout=tool_gates.ASKING_SECONDS, what="Holdshort")


class Call:
    """One tool call. It reaches the server at most once, however many of the client's requests wait for it."""

    def __init__(self, ledger: Ledger, catalogue: tools.Catalogue, params: Message, peer: Peer) -> None:
        self._ledger, self._client, self._catalogue = ledger, ledger.client, catalogue
        self.params, self.peer = params, peer  # of the newest request that waits for it
        self.caller, self.key = peer.caller, ledger.key(params)
        self.gate = f"{self.key}-{uuid.uuid4().hex[:10]}"
        self.waiters = 0
        self.is_sent = self.is_read = False
        loop = asyncio.get_running_loop()
        self.held: asyncio.Future[Any] = loop.create_future()  # done once the call is known to wait for a person
        self.answer: asyncio.Future[Message] = loop.create_future()  # is replaced when the call is resumed
        self._resumed = asyncio.Event()
        self._tool: Message = {}
        self._asking: asyncio.Task[Record] | None = None
        self._stopped_because = "The client cancelled the call."
        self.task = ledger.start(self._run())

    @property
    def questions(self) -> Message | None:
        """Returns the server's result, if that asks the client for input which has not come yet."""
        result = part(self.answer.result(), "result") if self.answer.done() and not self.task.done() else {}
        return result if result.get("resultType") == "input_required" else None

    @property
    def is_wanted(self) -> bool:
        """Returns whether the call is neither finished nor cancelled."""
        return not (self.task.done() or self.task.cancelling())

    @property
    def status(self) -> str:
        return (
            "Approved, and running." if self.is_sent else f"Waiting for approval: {self._client.url}/gates/{self.gate}/"
        )

    def resume(self, params: Message, peer: Peer) -> None:
        """Sends the call again with the client's input. Its approval and its approved arguments still apply."""
        self.params, self.peer, self.answer = params, peer, asyncio.get_running_loop().create_future()
        self._resumed.set()

    def leave(self) -> None:
        """Notes that one request or task has stopped waiting. The call is cancelled if it was the last."""
        self.waiters -= 1
        if not self.waiters:
            self.cancel()

    def cancel(self, because: str = "") -> None:
        if self.is_wanted:
            self._stopped_because = because or self._stopped_because
            if self.is_sent:  # now, since the client may send the call again before its task has stopped
                self._note_doubt()
            self.task.cancel()

    async def _run(self) -> None:
        try:
            self._tool = await self._catalogue.find(self.params, self.peer)
            self.is_read = tools.category(self._tool) == tools.READ
            cleared = await self._clearance()
            answer = self._error(cleared) if isinstance(cleared, str) else await self._make(cleared)
        except tools.NotListed as refusal:
            answer = refusal.args[0]
        except asyncio.CancelledError:
            answer = self._give_up(self._stopped_because)
        except Exception as error:
            if not isinstance(error, RequestError | TimeoutError | NoAnswer):
                logger.exception("The call at gate %s failed.", self.gate)
            answer = self._give_up(str(error))
        if not self.answer.done():
            self.answer.set_result(answer)

    async def _clearance(self) -> Record | str:
        """Returns the gate once the call may be made, or else the reason why not."""
        earlier = None if self.is_read else await self._ledger.find_earlier(self.key)
        found = await on_thread(partial(self._look_at, earlier)) if earlier else None
        if isinstance(found, Record) and self._ledger.earlier.pop(self.key, None) is not None:
            self.gate = found.id
            self._asking = self._ledger.start(on_thread(partial(self._client.gate, self.gate)))
        else:
            self._asking = self._ledger.start(on_thread(partial(self._ask, found if isinstance(found, str) else None)))
        gate = await asyncio.shield(self._asking)
        if gate.clearance == "wait":
            self.held.set_result(None)
            gate = await on_thread(partial(self._client.wait_for_clearance, self.gate))
        # Another gateway may wait at a gate that a person decides, but never at one that a policy approved at once.
        is_shared = self.held.done() or isinstance(found, Record)
        if gate.clearance == "go" and (not is_shared or await self._in_thread(claim, self.gate)):
            return gate
        self._asking = None
        return await self._in_thread(tool_gates.refusal, gate)

    def _look_at(self, earlier: Earlier) -> Record | str | None:
        """Returns the earlier call's gate if this call can wait there, or a warning if that call may have been made."""
        if earlier.unfinished:
            gate = self._client.gate(earlier.gate)
            if gate.clearance not in ("wait", "go"):
                return None
            by_policy = any(decision["via"] == "policy" for decision in gate.decisions)
            if not (by_policy or any(entry["kind"] == "event_sent" for entry in self._client.journal(gate.run))):
                return gate
        return f"An equal call was sent at gate {earlier.gate}, and gave no result. It may have taken effect."

    def _ask(self, warning: str | None) -> Record:
        about = tools.describe(self._tool, self.params, self._catalogue.server)
        about["context"] |= {"warning": warning} if warning else {}
        action, arguments = tool_gates.action_name(self.params["name"]), part(self.params, "arguments")
        ask = partial(self._client.ask_for_approval, action, arguments, id=self.gate, hold=bool(warning))
        try:
            return ask(timeout=tool_gates.ASKING_SECONDS, **about)
        except (Invalid, TooLarge) as error:
            if error.field != "schema" or not about["schema"]:
                raise
            about["context"]["schema"] = f"The tool's schema is not used. {error}"
            del about["schema"]
            return ask(timeout=tool_gates.ASKING_SECONDS, **about)

    async def _make(self, gate: Record) -> Message:
        approved = {"arguments": gate.arguments} if gate.arguments else {}
        while True:
            self.is_sent = True
            request = messages.request(messages.CALL, self.params | approved)
            answer = await self.peer.request(request, self._tool.get("inputSchema"))
            if part(answer, "error").get("code") == messages.CONNECTION_CLOSED:
                raise NoAnswer(answer["error"].get("message"))
            if part(answer, "result").get("resultType") != "input_required":
                break
            self._resumed.clear()
            self.answer.set_result(answer)
            try:
                async with asyncio.timeout(_INPUT_SECONDS):
                    await self._resumed.wait()
            except TimeoutError:
                raise NoAnswer("The client never gave the input that the server asked for.") from None
        if gate.context.get("hold"):
            self._ledger.earlier.pop(self.key, None)
        self._report(**_outcome(answer))  # the client does not wait for this
        return answer

    def _give_up(self, reason: str) -> Message:
        """Withdraws the gate, or records that the call's effect is not known. Returns the client's answer."""
        if self.is_sent:
            self._report(error=f"The call was sent, and gave no result. {reason}", error_type=_IN_DOUBT)
            self._note_doubt()
            return self._error(f"It is not known whether this call took effect. {reason}")
        if self._asking:
            self._ledger.start(self._withdraw(self._asking, printable(reason, 500)))
        return self._error(f"This call was not made. {reason}")

    def _note_doubt(self) -> None:
        self._ledger.earlier[self.key] = Earlier(self.gate, False, datetime.now(UTC))

    async def _withdraw(self, asking: asyncio.Task[Record], reason: str) -> None:
        await asyncio.gather(asking, return_exceptions=True)  # or the gate could open after its withdrawal
        await self._in_thread(tool_gates.withdraw, self.gate, reason)

    def _report(self, **outcome: Any) -> None:
        async def report() -> None:
            try:
                await self._in_thread(tool_gates.report, self.gate, **outcome)
            except RequestError as error:
                logger.warning("The result of gate %s could not be recorded. %s", self.gate, error)

        self._ledger.start(report())

    async def _in_thread(self, function: Callable[..., T], *args: Any, **kwargs: Any) -> T:
        return await on_thread(partial(function, self._client, *args, **kwargs))

    def _error(self, text: str) -> Message:
        return messages.tool_error(text, self.params)


def _outcome(answer: Message) -> Message:
    """Returns the server's response as a gate's result. A tool's error fails the run, as the protocol's does."""
    result = part(answer, "result")
    if "error" in answer:
        return {"error": printable(str(part(answer, "error").get("message")), 4000), "error_type": "ProtocolError"}
    if not result.get("isError"):
        return {"value": result}
    said = "\n".join(str(block["text"]) for block in map(part, result.get("content") or ()) if "text" in block)
    return {"error": printable(said or dumps(result), 4000), "error_type": "ToolError"}
