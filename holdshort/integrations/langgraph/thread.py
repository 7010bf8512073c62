"""One pass through a graph: its state so far, and the work of moving it on by a superstep."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NotRequired, TypedDict

from langchain_core.callbacks import UsageMetadataCallbackHandler
from langchain_core.messages import ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import merge_configs
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.constants import END
from langgraph.errors import GraphRecursionError
from langgraph.pregel import Pregel
from langgraph.types import StateSnapshot
from pydantic_core import to_jsonable_python

import holdshort as hs
from holdshort.integrations.langgraph import messages, untracked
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
    breakpoint: NotRequired[bool]  # the graph was compiled to stop here
    tool_calls: NotRequired[list[dict[str, Json]]]  # those that are yet to be made, at an interrupt or a breakpoint
    tool_results: NotRequired[list[str]]
    output: NotRequired[str]  # its name in the checkpointer
    supersteps: int
    checkpoint: str


@dataclass(frozen=True)
class Instead:
    """What a graph is moved on with when its pending tool calls must not be made: the result that each gets."""

    result: str


class Thread:
    def __init__(self, graph: Compiled, config: RunnableConfig, given: Any, *, use_async: bool) -> None:
        self._graph, self._config, self._context, self._use_async = graph, config, given, use_async
        own = graph.checkpointer
        self.saver = JournalSaver(serde=own.serde if isinstance(own, BaseCheckpointSaver) else None)
        self.path = ""  # a digest of all that has led here, which tells it from a path that a retry set aside
        self._supersteps = 0  # since it was last resumed, which is what LangGraph's recursion limit counts
        self._untracked: dict[str, Any] = {}

    def take(self, moved: Moved) -> None:
        self.saver.restore(moved["checkpoint"])
        self.path, self._supersteps = fingerprint([self.path, moved["checkpoint"]]), moved["supersteps"]

    def move(self, given: Any, *, resuming: bool = False, through_tools: bool = False) -> Moved:
        """Inside a step. With `through_tools`, go on until the model's latest tool calls have been answered."""
        saver, usage = self.saver.branch(), UsageMetadataCallbackHandler()
        kept = {} if resuming else dict(self._untracked)  # as in LangGraph, a resume is a new invocation
        graph = self._on(saver, kept)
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
                pending = messages.unanswered(state.values)
                if state.interrupts or not state.tasks or stopped or not (through_tools and pending):
                    break
                given, resuming = None, False
        finally:
            if usage.usage_metadata:
                hs.report(tokens=sum(used["total_tokens"] for used in usage.usage_metadata.values()))

        each = {node: [untracked.without(kept, update) for update in updates] for node, updates in wrote.items()}
        shown = brief(messages.legible({node: made[0] if len(made) == 1 else made for node, made in each.items()}))
        moved = Moved(wrote=shown, next=coming, supersteps=taken, checkpoint="")
        if state.interrupts:
            asked = ({"id": one.id, "value": one.value, "schema": one.response_schema} for one in state.interrupts)
            moved["interrupts"] = [_jsonable(one) for one in asked]
        elif not state.tasks:  # so this runs nothing, and only reads the output, without what must not be stored
            moved["output"] = saver.keep(self._on(saver, {}).invoke(None, config, context=self._context))
        elif stopped:
            moved["breakpoint"] = True
        if state.interrupts and not pending:
            pending = [call for inner in _inner(graph, config) for call in messages.unanswered(inner.values)]
        if state.interrupts or "breakpoint" in moved:
            moved["tool_calls"] = _jsonable([{"name": call["name"], "arguments": call["args"]} for call in pending])
        if through_tools:
            moved["tool_results"] = messages.tool_results(wrote)
        moved["checkpoint"], self._untracked = saver.drain(), kept
        return moved

    def _on(self, saver: JournalSaver, kept: dict[str, Any]) -> Compiled:
        ours = {"checkpointer": saver, "channels": untracked.carried(self._graph.channels, kept)}
        return self._graph.copy(ours | {"interrupt_before_nodes": [], "interrupt_after_nodes": []})

    def _superstep(
        self, graph: Compiled, config: RunnableConfig, given: Any, taken: int, *, resuming: bool
    ) -> list[tuple[str, Any]]:
        """Each node that finished, with its update."""
        if isinstance(given, Instead):
            if messages.unanswered(graph.get_state(config).values) or not (inner := [*_inner(graph, config)]):
                return [_in_place_of_tools(graph, config, given.result)]
            for state in inner:
                # With no checkpoint's id, as only the latest state has the results of the calls that were made.
                where = {name: state.config["configurable"][name] for name in ("thread_id", "checkpoint_ns")}
                _in_place_of_tools(graph, {"configurable": where}, given.result)
            given = None  # a subgraph is one step, until it ends or interrupts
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


def tools_of(node: Any) -> dict[str, Any]:
    """By name. Only a `ToolNode` has any."""
    return getattr(node.bound, "tools_by_name", {})


def _inner(graph: Compiled, config: RunnableConfig) -> Iterator[StateSnapshot]:
    """The states of the interrupted subgraphs, each the outermost that has tool calls pending."""
    states = [graph.get_state(config, subgraphs=True)]
    while states:
        for task in states.pop(0).tasks:
            if task.interrupts and isinstance(task.state, StateSnapshot):
                if messages.unanswered(task.state.values):
                    yield task.state
                else:
                    states.append(task.state)


def _in_place_of_tools(graph: Compiled, config: RunnableConfig, result: str) -> tuple[str, Any]:
    """Answer the pending calls as the node that would have made them, so that the graph goes on from there."""
    state = graph.get_state(config)
    calls = messages.unanswered(state.values)
    # A subgraph's namespace is `node:task`, for each graph that it lies in.
    within = "|".join(part.partition(":")[0] for part in config["configurable"].get("checkpoint_ns", "").split("|"))
    nodes = getattr(dict(graph.get_subgraphs(recurse=True)).get(within) if within else graph, "nodes", {})
    makers = [name for name, node in nodes.items() if any(call["name"] in tools_of(node) for call in calls)]
    if len(makers) != 1 or len({task.name for task in state.tasks}) != 1:  # the update would drop other branches
        raise hs.UsageError(
            f"This graph cannot go on without making the call, and cannot be told this in its place: {result} "
            "Retry from its gate, and decide otherwise or choose `repeat`; or abort the run."
        )
    update = {"messages": [ToolMessage(result, name=call["name"], tool_call_id=call["id"]) for call in calls]}
    if any(task.result is not None and not task.interrupts for task in state.tasks):
        graph.update_state(config, None, as_node=END)  # keeps the results of the calls that were made
    graph.update_state(config, update, as_node=makers[0])
    return makers[0], update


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


def _jsonable(value: Any) -> Json:
    return to_jsonable_python(value, fallback=repr, bytes_mode="base64", inf_nan_mode="strings")
