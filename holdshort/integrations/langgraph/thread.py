"""One pass through a graph: its state so far, and the work of moving it on by a superstep."""

from collections.abc import Mapping
from typing import Any, NotRequired, TypedDict

from langchain_core.callbacks import UsageMetadataCallbackHandler
from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import merge_configs
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.errors import GraphRecursionError
from langgraph.pregel import Pregel
from langgraph.types import StateSnapshot
from pydantic_core import to_jsonable_python

import holdshort as hs
from holdshort.integrations.langgraph.checkpointer import JournalSaver
from holdshort.runs.sdk import context
from holdshort.runs.values import Json, brief, fingerprint

Compiled = Pregel[Any, Any, Any, Any]

_DEFAULT_LIMIT = 10_000
_RESUMING = "__pregel_resuming"  # LangGraph's own key, which it does not export


class Moved(TypedDict):
    """A superstep's recorded result. `checkpoint` holds the state; the rest is what to do next, and for people."""

    wrote: dict[str, Json]
    next: list[str]
    interrupts: NotRequired[list[dict[str, Json]]]
    breakpoint: NotRequired[list[dict[str, Json]]]  # the graph was compiled to stop here, before these tool calls
    tool_results: NotRequired[list[str]]
    output: NotRequired[str]  # its name in the checkpointer
    supersteps: int
    checkpoint: str


class Thread:
    def __init__(self, graph: Compiled, config: RunnableConfig, given: Any, *, use_async: bool) -> None:
        self._graph, self._config, self._context, self._use_async = graph, config, given, use_async
        own = graph.checkpointer
        self.saver = JournalSaver(serde=own.serde if isinstance(own, BaseCheckpointSaver) else None)
        self.path = ""  # a digest of all that has led here, which tells it from a path that a retry set aside
        self._supersteps = 0  # since it was last resumed, which is what LangGraph's recursion limit counts

    def take(self, moved: Moved) -> None:
        self.saver.restore(moved["checkpoint"])
        self.path, self._supersteps = fingerprint([self.path, moved["checkpoint"]]), moved["supersteps"]

    def move(self, given: Any, *, resuming: bool = False, through_tools: bool = False) -> Moved:
        """Inside a step. With `through_tools`, go on until the model's latest tool calls have been answered."""
        saver, usage = self.saver.branch(), UsageMetadataCallbackHandler()
        graph = self._graph.copy({"checkpointer": saver, "interrupt_before_nodes": [], "interrupt_after_nodes": []})
        config = merge_configs({"configurable": {"thread_id": _run_id()}}, self._config, {"callbacks": [usage]})
        taken = 0 if resuming else self._supersteps
        wrote: dict[str, list[Any]] = {}
        try:
            while True:
                before, ran = saver.latest(), self._superstep(graph, config, given, taken, resuming=resuming)
                for node, update in ran:
                    wrote.setdefault(node, []).append(update)
                state, taken = graph.get_state(config), taken + bool(self.path)
                coming = [task.name for task in state.tasks if task.result is None or task.interrupts]
                # With no interrupt and no progress, it is a subgraph that has met a breakpoint.
                stopped = saver.latest() == before or self._stops([node for node, _ in ran], coming)
                if state.interrupts or not state.tasks or stopped or not (through_tools and _unanswered(state)):
                    break
                given, resuming = None, False
        finally:
            if usage.usage_metadata:
                hs.report(tokens=sum(used["total_tokens"] for used in usage.usage_metadata.values()))

        shown = brief({node: _legible(each[0] if len(each) == 1 else each) for node, each in wrote.items()})
        moved = Moved(wrote=shown, next=coming, supersteps=taken, checkpoint="")
        if state.interrupts:
            asked = ({"id": one.id, "value": one.value, "schema": one.response_schema} for one in state.interrupts)
            moved["interrupts"] = [_jsonable(one) for one in asked]
        elif not state.tasks:  # so this runs nothing, and only reads the output
            moved["output"] = saver.keep(graph.invoke(None, config, context=self._context))
        elif stopped:
            moved["breakpoint"] = _jsonable([{"name": c["name"], "args": c["args"]} for c in _unanswered(state)])
        if through_tools:
            moved["tool_results"] = [f"{m.name}: {m.text}" for m in _messages(wrote) if isinstance(m, ToolMessage)]
        moved["checkpoint"] = saver.drain()
        return moved

    def _superstep(
        self, graph: Compiled, config: RunnableConfig, given: Any, taken: int, *, resuming: bool
    ) -> list[tuple[str, Any]]:
        """Each node that finished, with its update."""
        limit = self._config.get("recursion_limit") or (graph.config or {}).get("recursion_limit") or _DEFAULT_LIMIT
        if taken >= limit:
            raise GraphRecursionError(f"The graph has not ended in {limit} supersteps, which is its recursion_limit.")
        config = config | {"recursion_limit": limit - taken}
        if self.path and not resuming:
            # Otherwise a subgraph that remembers earlier visits would take this one for a resume, and drop its input.
            config["configurable"] = config["configurable"] | {_RESUMING: False}
        how: dict[str, Any] = {"interrupt_after" if self.path else "interrupt_before": "*"}
        how |= {"stream_mode": "updates", "durability": "sync", "context": self._context}
        parts = _awaited(graph, given, config, how) if self._use_async else graph.stream(given, config, **how)
        return [(node, update) for part in parts for node, update in part.items() if not node.startswith("__")]

    def _stops(self, ran: list[str], coming: list[str]) -> bool:
        after, before = self._graph.interrupt_after_nodes, self._graph.interrupt_before_nodes
        return any(after == "*" or node in after for node in ran) or any(before == "*" or n in before for n in coming)


def _awaited(graph: Compiled, given: Any, config: RunnableConfig, how: dict[str, Any]) -> list[Any]:
    from holdshort.runs.engine.calling import resolved  # here, as defining a workflow must not need Django

    async def stream() -> list[Any]:
        return [part async for part in graph.astream(given, config, **how)]

    parts: list[Any] = resolved(stream())
    return parts


def _run_id() -> str:
    here = context.inside()
    assert here is not None
    assert here.recall is not None
    return here.recall.history.run


def _unanswered(state: StateSnapshot) -> list[Any]:
    """The tool calls of the model's latest message that have no result yet."""
    messages = state.values.get("messages") if isinstance(state.values, Mapping) else None
    listed: list[Any] = messages if isinstance(messages, list) else []
    answered: set[str] = set()
    for message in reversed(listed):
        if isinstance(message, AIMessage):
            return [call for call in message.tool_calls if call["id"] not in answered]
        if not isinstance(message, ToolMessage):
            break
        answered.add(message.tool_call_id)
    return []


def _messages(value: Any) -> list[BaseMessage]:
    if isinstance(value, dict | list):
        return [found for part in (value.values() if isinstance(value, dict) else value) for found in _messages(part)]
    return [value] if isinstance(value, BaseMessage) else []


def _legible(value: Any) -> Any:
    """A node's update without the bookkeeping that messages carry."""
    if isinstance(value, BaseMessage):
        calls = [{"name": call["name"], "args": call["args"]} for call in getattr(value, "tool_calls", ())]
        return {value.type: value.content} | ({"tool_calls": calls} if calls else {})
    if isinstance(value, dict):
        return {key: _legible(part) for key, part in value.items()}
    return [_legible(part) for part in value] if isinstance(value, list) else value


def _jsonable(value: Any) -> Json:
    return to_jsonable_python(value, fallback=repr, bytes_mode="base64", inf_nan_mode="strings")
