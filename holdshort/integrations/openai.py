"""A durable tool-calling loop for any OpenAI-compatible endpoint.

Each model call is a step, and so is each tool call. The transcript is rebuilt from their results on every replay, so
each message is stored once.
"""

import inspect
import math
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import UTC, datetime
from decimal import Decimal
from email.utils import parsedate_to_datetime
from functools import cached_property
from typing import Any

import holdshort as hs
from holdshort.runs.durations import parse_duration
from holdshort.runs.refusals import Invalid
from holdshort.runs.schemas import fit
from holdshort.runs.sdk import context, options
from holdshort.runs.sdk.definitions import Action, Step
from holdshort.runs.sdk.outcomes import Duration
from holdshort.runs.values import Json, dumps, encode, plain, printable, read_json, same

try:
    import openai
except ModuleNotFoundError as missing:
    raise ImportError("The tool loop needs Holdshort's `openai` extra: pip install '.[openai]'") from missing

Message = dict[str, Any]
Tool = Step[..., Any] | Action[..., Any]
Price = float | str | Decimal

_TOOL_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
_ANSWER_PARTS = ("text", "output_text")
_WAIT_UNLESS_TOLD = 10  # seconds


class EndpointRefused(hs.UsageError):
    """Asking again would get the same answer, so the step fails at once."""


class QuotaExhausted(EndpointRefused):
    pass


class UnusableReply(Exception):
    """It was cut off, or empty. Nothing in it is acted on, and the step tries again."""


class TooManyTurns(Exception):
    pass


class Agent:
    """A model, its instructions and its tools. `run` it in a workflow.

    `prices` are those of a million input and a million output tokens. `name` is the model step's. Further keywords,
    such as `temperature`, go into each request.
    """

    def __init__(
        self,
        model: str,
        *,
        instructions: str,
        tools: Iterable[Tool] = (),
        client: openai.OpenAI | None = None,
        name: str = "model",
        prices: tuple[Price, Price] | None = None,
        max_turns: int = 200,
        retries: int = 3,
        timeout: Duration = "2m",
        **request: Any,
    ) -> None:
        if taken := sorted(request.keys() & {"messages", "stream", "n"}):
            raise Invalid("is the loop's own, and cannot be set.", field=taken[0])
        self._model, self._instructions, self._request, self._given_client = model, instructions, request, client
        self._tools = _by_name(tools)
        self._prices = prices and (Decimal(str(prices[0])), Decimal(str(prices[1])))
        self._max_turns = options.count(max_turns, "max_turns", least=1)
        self._timeout = parse_duration(timeout, field="timeout").total_seconds()
        self._ask = hs.step(self._reply_to, name=name, retries=retries)

    def run(self, prompt: str | Sequence[Mapping[str, Any]]) -> str:
        """The model's final answer to a question, or to a conversation so far."""
        context.body("Agent.run")
        messages: list[Message] = (
            [{"role": "user", "content": prompt}] if isinstance(prompt, str) else [dict(m) for m in prompt]
        )
        for _ in range(self._max_turns):
            reply = self._ask(messages)
            if not (calls := reply.get("tool_calls")):
                return _text(reply.get("content") or "")
            messages.append(reply | {"tool_calls": [_repeatable(call) for call in calls]})
            for call in calls:
                messages.append({"role": "tool", "tool_call_id": call["id"], "content": self._use(call["function"])})
        raise TooManyTurns(f"The model gave no answer in {self._max_turns} turns. Raise max_turns, and retry the run.")

    def _use(self, call: Message) -> str:
        """Make one tool call, and give what the model is told of it."""
        if (tool := self._tools.get(call["name"])) is None:
            return f"There is no tool {call['name']!r}. The tools are: {', '.join(self._tools) or 'none'}."
        try:
            sent = fit(_arguments(call), tool.signature.schema, field="arguments")
            # An action's validators are left to the engine, which runs them once and records what they said.
            args, kwargs = tool.signature.unbind(
                sent if isinstance(tool, Action) else tool.signature.check_plain(sent).value
            )
        except Invalid as error:
            return f"Invalid arguments, so nothing was run. {error}. You sent: {printable(call['arguments'], 500)}"
        try:
            result = tool(*args, **kwargs)
        except hs.InvalidArguments as error:
            return f"Invalid arguments, so nothing was run. {error}"
        except hs.StepFailed as failure:
            result = f"It failed with {failure.error_type}: {failure.message}"
        if isinstance(result, hs.Skipped):
            return (
                f"Skipped by {result.by}. Reason: {result.reason}\nDo not repeat this call unless the reason says to."
            )
        told = result if isinstance(result, str) else dumps(plain(encode(result)))
        note = _decision(tool, sent, hs.last_decision())
        return f"{note}\nResult: {told}" if note else told

    def _reply_to(self, messages: list[Any]) -> Message:
        """One call of the model."""
        system = {"role": "system", "content": hs.instructions(self._instructions)}
        offered = {"tools": [_described(tool) for tool in self._tools.values()]} if self._tools else {}
        request: Message = {"model": self._model, "messages": _sendable([system, *messages])}
        request |= offered | self._request
        try:
            completion = self._client.chat.completions.create(**request)
        except openai.APIStatusError as error:
            raise _translated(error) from None
        self._report(getattr(completion, "usage", None))
        if not getattr(completion, "choices", None):
            raise UnusableReply(f"The endpoint sent no chat completion, but: {printable(str(completion), 300)}")
        return _usable(completion.choices[0].model_dump(exclude_none=True, warnings=False), turn=len(messages))

    def _report(self, usage: Any) -> None:
        if usage is None:
            return
        read, written, cost = usage.prompt_tokens or 0, usage.completion_tokens or 0, getattr(usage, "cost", None)
        if self._prices:
            cost = (read * self._prices[0] + written * self._prices[1]) / 1_000_000
        known = cost if isinstance(cost, int | float | Decimal) and cost >= 0 else None
        hs.report(tokens=usage.total_tokens or read + written, cost=known, input_tokens=read, output_tokens=written)

    @cached_property
    def _client(self) -> openai.OpenAI:
        # A local endpoint may want no key. The step does the retrying, so that every attempt is on record.
        keyless = os.environ.get("OPENAI_BASE_URL") and not os.environ.get("OPENAI_API_KEY")
        client = self._given_client or openai.OpenAI(api_key="none" if keyless else None)
        return client.with_options(max_retries=0, timeout=self._timeout)


def _by_name(tools: Iterable[Tool]) -> dict[str, Tool]:
    found: dict[str, Tool] = {}
    for tool in tools:
        if not isinstance(tool, Step | Action):
            what = getattr(tool, "__name__", repr(tool))
            raise Invalid(f"decorate {what} with @hs.step, or with @hs.action if it has a side effect.", field="tools")
        if not _TOOL_NAME.fullmatch(tool.name) or found.setdefault(tool.name, tool) is not tool:
            raise Invalid(f"{tool.name!r} must be unique, and up to 64 of A-Z a-z 0-9 _ -.", field="tools")
    return found


def _described(tool: Tool) -> Message:
    about = {"name": tool.name, "description": inspect.getdoc(tool.function) or "", "parameters": tool.signature.schema}
    return {"type": "function", "function": about}


def _translated(error: openai.APIStatusError) -> Exception:
    if error.status_code == 402 or "insufficient_quota" in (error.code, error.type):
        return QuotaExhausted(f"The endpoint's quota is used up. Add to it, then retry the run. {error.message}")
    if error.status_code == 429:
        return hs.RetryAfter(_seconds_to_wait(error.response.headers))
    if error.status_code < 500 and error.status_code not in (408, 409):
        return EndpointRefused(error.message)
    return error


def _seconds_to_wait(headers: Mapping[str, str]) -> float:
    text = headers.get("retry-after", "")
    readings: tuple[Callable[[], float], ...] = (
        lambda: float(headers.get("retry-after-ms", "")) / 1000,
        lambda: float(text),
        lambda: (parsedate_to_datetime(text) - datetime.now(UTC)).total_seconds(),
    )
    for read in readings:
        try:
            if math.isfinite(seconds := read()):
                return min(max(seconds, 1), 86_400)
        except (ValueError, TypeError):
            continue
    return _WAIT_UNLESS_TOLD


def _usable(choice: Message, *, turn: int) -> Message:
    """The assistant's message, with what endpoints leave out of a tool call filled in. Unknown fields are kept."""
    message: Message = {key: part for key, part in choice.get("message", {}).items() if part}
    message["role"] = "assistant"
    if (ended := choice.get("finish_reason")) in ("length", "content_filter"):
        raise UnusableReply(f"The reply was cut off ({ended}). For longer ones, raise max_completion_tokens.")
    if not (message.get("tool_calls") or _text(message.get("content", ""))):
        raise UnusableReply(f"The model refused: {said}" if (said := message.get("refusal")) else "The reply is empty.")
    seen = set()
    for place, call in enumerate(message.get("tool_calls", ())):
        function = call.get("function") or {}
        arguments = function.get("arguments", "")
        call["type"], call["function"] = (
            "function",
            {
                "name": str(function.get("name", "")),
                "arguments": arguments if isinstance(arguments, str) else dumps(arguments),
            },
        )
        if not call.get("id") or call["id"] in seen:
            call["id"] = f"call_{turn}_{place}"
        seen.add(call["id"])
    return message


def _sendable(value: Any) -> Any:
    """A lone surrogate, as in a file's name that is not UTF-8, would fail this request and every later one."""
    if isinstance(value, dict):
        return {key: _sendable(part) for key, part in value.items()}
    if isinstance(value, list):
        return [_sendable(part) for part in value]
    return printable(value) if isinstance(value, str) else value


def _text(content: Json) -> str:
    """Some endpoints answer in parts, with the model's reasoning among them."""
    if isinstance(content, list):
        said = (part for part in content if isinstance(part, dict) and part.get("type", "text") in _ANSWER_PARTS)
        return "".join(str(part.get("text") or "") for part in said)
    return str(content)


def _arguments(call: Message) -> Json:
    return read_json(call["arguments"].strip() or "{}", field="arguments")


def _repeatable(call: Message) -> Message:
    """Some endpoints refuse a transcript in which a call's arguments are not a JSON object."""
    try:
        if call["function"]["arguments"].strip() and isinstance(_arguments(call["function"]), dict):
            return call
    except Invalid:
        pass
    return call | {"function": call["function"] | {"arguments": "{}"}}


def _decision(tool: Tool, sent: Json, decision: hs.Decision | None) -> str:
    if decision is None:
        return ""
    reason = f" Reason: {decision.reason}" if decision.reason else ""
    if isinstance(tool, Step):
        return f"{decision.by} replaced this result.{reason}" if decision.verdict == "edit" else ""
    ran = plain(encode(decision.arguments))
    if decision.verdict == "edit":
        return f"Edited by {decision.by}.{reason}\nIt ran with: {dumps(ran)}\nDo not repeat the original call."
    changed = f"\nIt ran with: {dumps(ran)}" if any(not same(ran.get(name), sent[name]) for name in sent) else ""
    return f"Approved by {decision.by}.{reason}{changed}" if reason or changed else ""
