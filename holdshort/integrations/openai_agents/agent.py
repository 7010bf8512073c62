"""Copies an agent, and all that it can hand work to, with models and tools that are recorded."""

import copy
import inspect
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from types import CellType, FunctionType
from typing import Any, TypeVar, cast

from agents import (
    Agent,
    CodeInterpreterTool,
    FileSearchTool,
    FunctionTool,
    GuardrailFunctionOutput,
    ImageGenerationTool,
    ToolOriginType,
    ToolSearchTool,
    UserError,
    WebSearchTool,
)
from agents.sandbox import SandboxAgent
from agents.tool import get_function_tool_origin

from holdshort.integrations import agents, references, tool_state
from holdshort.integrations.openai_agents import servers, tracing, turn
from holdshort.integrations.openai_agents.model import RecordedModel
from holdshort.integrations.openai_agents.tools import Delegate, GatedTool, function_of, raising
from holdshort.integrations.tool_arguments import invoke

A = TypeVar("A", bound=Agent[Any])

# The provider runs these within a model call, and they change nothing of the user's.
_HOSTED = (WebSearchTool, FileSearchTool, CodeInterpreterTool, ImageGenerationTool, ToolSearchTool)


def durable(agent: A, read_only: Iterable[Any] = ()) -> A:
    """Returns a copy of the agent, to run in an async workflow. `read_only` names the tools with no side effect.

    Raises `UserError` if the agent, or one that it can reach, has something that cannot be recorded.
    """
    tracing.keep_out_of_bodies()
    team = _Team(agents.read_only_names(read_only, None))
    copied = team.add(agent)
    agents.read_only_names(team.read_only, team.tool_names if team.all_known else None)
    return cast(A, copied)


class _Durable:
    """Is mixed into the copy's class. The runner asks for the tools at the start of each turn."""

    holdshort_team: "_Team"

    async def get_all_tools(self: Any, run_context: Any) -> list[Any]:
        agents.require_body(self.name)
        team, now = self.holdshort_team, turn.begin()
        if not (isinstance(self.model, RecordedModel) and all(map(team.has, [*self.handoffs, *self.mcp_servers]))):
            raise UserError(f"The agent {self.name!r} was changed after it was wrapped. Call durable() last.")
        tools = await cast(Any, super()).get_all_tools(run_context)
        return [
            GatedTool(tool, self.name, now, team.reads(tool), delegate).for_runner()
            if isinstance(tool, FunctionTool)
            else tool
            for tool, delegate in ((tool, team.check(tool)) for tool in tools)
        ]


class _Team:
    """The agents that one call of `durable` reaches. Each is copied once, so hand-offs may form cycles."""

    def __init__(self, read_only: frozenset[str]) -> None:
        self.read_only, self.tool_names, self.all_known = read_only, set[str](), True
        self._copies: dict[int, tuple[Any, Any]] = {}  # the original is kept, so that its id is not reused
        self._made: list[Any] = []

    def has(self, part: Any) -> bool:
        return isinstance(part, _Durable) or any(part is each for each in self._made)

    def reads(self, tool: Any) -> bool:
        return not self.read_only.isdisjoint((tool.name, getattr(tool, "qualified_name", None)))

    def add(self, agent: Any) -> Any:
        if isinstance(agent, _Durable):
            return agent
        if id(agent) in self._copies:
            return self._copies[id(agent)][1]
        if isinstance(agent, SandboxAgent):
            raise UserError(f"The agent {agent.name!r} works in a sandbox, whose state cannot be recorded.")
        if agent.prompt is not None:
            raise UserError(f"The agent {agent.name!r} has a stored prompt, whose tools would get no gate.")
        copied: Any = object.__new__(type(type(agent).__name__, (_Durable, type(agent)), {"holdshort_team": self}))
        vars(copied).update(vars(agent))
        copied.model, copied.tools = RecordedModel(agent.name, agent.model), [*agent.tools]
        copied.model_settings = replace(agent.model_settings)  # so that a named model's defaults are kept
        self._copies[id(agent)] = agent, copied
        try:
            for tool in agent.tools:
                if _origin(tool) == ToolOriginType.MCP:
                    raise UserError(f"The tool {tool.name!r} needs an open connection. Put its server in mcp_servers.")
                self.check(tool)
                self.tool_names |= {tool.name, getattr(tool, "qualified_name", tool.name)}
            copied.input_guardrails = [_recorded(each) for each in agent.input_guardrails]
            copied.output_guardrails = [_recorded(each) for each in agent.output_guardrails]
            copied.handoffs = [self.add(to) if isinstance(to, Agent) else self._handoff(to) for to in agent.handoffs]
        except UserError:
            del self._copies[id(agent)]
            raise
        copied.mcp_servers = [servers.stand_in(server) for server in agent.mcp_servers]
        self._made += copied.mcp_servers
        self.all_known &= not agent.mcp_servers
        return copied

    def check(self, tool: Any) -> Delegate | None:
        """Refuses a tool that cannot be gated. For one that only runs another agent, returns how to run it."""
        if isinstance(tool, _HOSTED):
            if not self.reads(tool):
                raise UserError(f"The provider runs the tool {tool.name!r}, so it gets no gate. Name it in read_only.")
            return None
        if not isinstance(tool, FunctionTool):
            raise UserError(
                f"The calls of a {type(tool).__name__} cannot be gated. "
                "Use a function tool instead, or an MCP server in mcp_servers."
            )
        if tool.output_json_schema is not None:
            raise UserError(f"The tool {tool.name!r} has an output schema, in which a skip could not be told.")
        if _origin(tool) == ToolOriginType.AGENT_AS_TOOL:
            return self._as_tool(tool)
        function = function_of(tool) or tool.on_invoke_tool
        if not _runs_durable_agent(function, f"tool {tool.name!r}"):
            return None
        if not (self.reads(tool) and inspect.iscoroutinefunction(function)):
            raise UserError(
                f"The tool {tool.name!r} runs a durable agent, so it runs again on every replay. Make it an async def "
                "that only awaits that agent, and name it in read_only."
            )
        delegate: Delegate = raising(tool).on_invoke_tool
        return delegate

    def _as_tool(self, tool: FunctionTool) -> Delegate:
        """Returns the function that `as_tool` made, with all its options, around the agent's durable copy."""
        for function in getattr(tool.on_invoke_tool, "__dict__", {}).values():
            if isinstance(function, FunctionType) and references.referenced(function, Agent):
                return self._rebound(function)
        raise UserError(f"The agent behind the tool {tool.name!r} was not found. Hand off to it instead.")

    def _rebound(self, function: Any) -> FunctionType:
        def swapped(cell: CellType) -> CellType:
            if isinstance(value := cell.cell_contents, Agent):
                return CellType(self.add(value))
            return CellType(self._rebound(value)) if value is getattr(function, "__wrapped__", cell) else cell

        cells = tuple(map(swapped, function.__closure__ or ()))
        return FunctionType(function.__code__, function.__globals__, None, function.__defaults__, cells)

    def _handoff(self, handoff: Any) -> Any:
        choose = handoff.on_invoke_handoff
        functions = choose.args if isinstance(choose, partial) else [choose]
        targets = [self.add(to) for each in functions if callable(each) for to in references.referenced(each, Agent)]
        self.all_known &= bool(targets)

        async def choose_durable(context: Any, text: str) -> Any:
            return self.add(await choose(context, text))

        self._made.append(copied := replace(handoff, on_invoke_handoff=choose_durable))
        return copied


def _origin(tool: Any) -> Any:
    origin = get_function_tool_origin(tool) if isinstance(tool, FunctionTool) else None
    return origin and origin.type


def _runs_durable_agent(function: Callable[..., Any], what: str) -> bool:
    """Returns whether the function names a durable agent. Raises if it names an unwrapped one that has tools.

    An agent with no tools can do no harm, so it may run unwrapped within the step of its caller.
    """
    found = references.referenced(function, Agent)
    for agent in found:
        if not isinstance(agent, _Durable) and (agent.tools or agent.mcp_servers or agent.handoffs):
            raise UserError(f"The {what} runs the agent {agent.name!r}, whose tools would get no gate. Wrap it too.")
    return any(isinstance(agent, _Durable) for agent in found)


def _recorded(guardrail: Any) -> Any:
    """Makes a guardrail a step, since most call a model. One that runs a durable agent has that agent's steps."""
    name = guardrail.get_name()
    if _runs_durable_agent(guardrail.guardrail_function, f"guardrail {name!r}"):
        return guardrail

    async def check(ctx: Any, agent: Any, value: Any) -> GuardrailFunctionOutput:
        async def work() -> Any:
            async with tool_state.Drafts().of(ctx.context) as draft:
                (seen := copy.copy(ctx)).context = draft.state
                verdict = await invoke(guardrail.guardrail_function, seen, agent, value)
            return tool_state.stored(verdict.output_info, tripped=verdict.tripwire_triggered, context=draft.changes)

        info, more = tool_state.restored(await agents.run_step(name, work))
        tool_state.apply(ctx.context, more.get("context", []))
        return GuardrailFunctionOutput(info, bool(more.get("tripped")))

    return replace(guardrail, guardrail_function=check, name=name)
