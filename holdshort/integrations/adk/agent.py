"""Copies an agent, and all that it can hand work to, with model calls and tool calls that are recorded."""

import copy
import inspect
from collections.abc import Iterable, Iterator
from contextlib import aclosing
from typing import Any, TypeVar, cast

from google.adk.agents import BaseAgent, LlmAgent
from google.adk.code_executors import BuiltInCodeExecutor
from google.adk.runners import Runner
from google.adk.tools.agent_tool import AgentTool
from google.adk.tools.base_tool import BaseTool
from google.adk.tools.base_toolset import BaseToolset
from google.adk.tools.example_tool import ExampleTool
from google.adk.tools.function_tool import FunctionTool

import holdshort as hs
from holdshort.integrations import agents, references
from holdshort.integrations.adk import sessions
from holdshort.integrations.adk.model import RecordedModel
from holdshort.integrations.adk.tools import GatedCall

A = TypeVar("A", bound=BaseAgent)

_KINDS = ("BaseAgent", "LlmAgent", "LoopAgent", "ParallelAgent", "SequentialAgent")
# ADK's own tools that only steer the run. They are part of the body.
_STEERING = ("exit_loop", "finish_task", "get_user_choice", "set_model_response", "transfer_to_agent")


def durable(agent: A, read_only: Iterable[Any] = ()) -> A:
    """Returns a copy of the agent, to run in an async workflow. `read_only` names the tools with no side effect.

    Raises `hs.UsageError` if the agent, or one that it can reach, has something that cannot be recorded.
    """
    team = _Team(agents.read_only_names(read_only, None))
    copied = team.add(agent)
    agents.read_only_names(team.read_only, team.tool_names if team.all_known else None)
    return cast(A, copied)


class _Team:
    """The agents that one call of `durable` reaches. Each is copied once."""

    def __init__(self, read_only: frozenset[str]) -> None:
        self.read_only, self.tool_names, self.all_known = read_only, set[str](), True
        self._copies: dict[int, tuple[Any, Any]] = {}  # the original is kept, so that its id is not reused

    def add(self, agent: Any) -> Any:
        if id(agent) not in self._copies:
            _check_kind(agent)
            pairs = list(zip(_tree(agent), _tree(top := agent.clone()), strict=True))
            self._copies |= {id(each): (each, copied) for original, copied in pairs for each in (original, copied)}
            if isinstance(agent, LlmAgent) and agent.parent_agent and not agent.model:
                top.model = agent.canonical_model  # its copy has no parent to inherit one from
            for _, copied in pairs:
                self._convert(copied)
        return self._copies[id(agent)][1]

    def _convert(self, agent: Any) -> None:
        _check_kind(agent)
        for name in type(agent).model_fields.keys() - {"parent_agent", "sub_agents"}:  # a custom agent's own
            if isinstance(value := getattr(agent, name), BaseAgent):
                setattr(agent, name, self.add(value))
            elif isinstance(value, list) and value and all(isinstance(each, BaseAgent) for each in value):
                setattr(agent, name, [self.add(each) for each in value])
        if not isinstance(agent, LlmAgent) or hasattr(agent, "holdshort_call_tool"):
            return
        if agent.code_executor:
            if not isinstance(agent.code_executor, BuiltInCodeExecutor):
                raise hs.UsageError(f"The code executor of {agent.name!r} would get no gate. Run code in a tool.")
            self._check_hosted("code_execution")
        agent.tools = [self._tool(tool) for tool in agent.tools]
        agent.__class__ = _durable_class(type(agent), self)

    def _tool(self, given: Any) -> Any:
        if isinstance(given, BaseToolset):
            self.all_known = False
            if given.get_auth_config():
                raise hs.UsageError(f"A {type(given).__name__}'s auth_scheme cannot be recorded. Give it headers.")
            if any(cls.__name__ == "McpToolset" for cls in type(given).__mro__):  # importing that needs `mcp`
                from holdshort.integrations.adk.servers import RecordedToolset

                return RecordedToolset(given)
            return given
        tool = given if isinstance(given, BaseTool) else FunctionTool(given)
        self.tool_names.add(tool.name)
        self.check(tool)
        if type(tool).run_async is BaseTool.run_async and not isinstance(tool, ExampleTool):
            self._check_hosted(tool.name)
        return self.around_copy(tool) if isinstance(tool, AgentTool) else given

    def _check_hosted(self, name: str) -> None:
        self.tool_names.add(name)
        if name not in self.read_only:
            raise hs.UsageError(f"The tool {name!r} is part of a model call, so it gets no gate. Name it in read_only.")

    def check(self, tool: Any) -> None:
        """Refuses a tool that cannot be gated."""
        function = tool.func if isinstance(tool, FunctionTool) else None
        if isinstance(tool, AgentTool) and not _is_adks(type(tool).run_async):
            why = "has a run_async of its own, which would run again on every replay. Use a plain AgentTool"
        elif type(tool).__name__ == "NodeTool":
            why = "is a workflow's node, whose calls cannot be recorded. Use a function, or an AgentTool"
        elif inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            why = "is a generator, which cannot be recorded. Return its result"
        elif function and (
            references.referenced(function, Runner) or any(map(_acts, references.referenced(function, BaseAgent)))
        ):
            why = "runs another agent, whose tools would get no gate. Use an AgentTool"
        else:
            return
        raise hs.UsageError(f"The tool {tool.name!r} {why}.")

    def around_copy(self, tool: Any) -> Any:
        if (agent := self.add(tool.agent)) is not tool.agent:
            (tool := copy.copy(tool)).agent = agent
        return tool


def _durable_class(base: Any, team: _Team) -> Any:
    class Durable(base):
        async def canonical_model_async(self, ctx: Any) -> Any:
            own = await super().canonical_model_async(ctx)
            return RecordedModel(model=own.model, agent=self.name, own=own)

        async def run_async(self, parent_context: Any) -> Any:
            sessions.check(self.name, parent_context)
            async with aclosing(super().run_async(parent_context)) as events:
                async for event in events:
                    yield event

        async def canonical_live_model_async(self, ctx: Any) -> Any:
            raise hs.UsageError("A live connection cannot be recorded. Use run_async, without support_cfc.")

        @property
        def canonical_before_tool_callbacks(self) -> list[Any]:
            """ADK takes the answer of the last callback in place of calling the tool, wherever the tool came from."""
            return [*super().canonical_before_tool_callbacks, self.holdshort_call_tool]

        async def holdshort_call_tool(self, tool: Any, args: dict[str, Any], tool_context: Any) -> Any:
            agents.require_body(self.name)
            team.check(tool)
            if isinstance(tool, AgentTool):
                if (copied := team.around_copy(tool)) is tool:
                    return None
                answer = await copied.run_async(args=args, tool_context=tool_context)
                return {"result": None} if answer is None else answer
            is_unknown = type(tool) is BaseTool  # ADK's placeholder for a name that the model made up
            if is_unknown or (tool.name in _STEERING and _is_adks(getattr(tool, "func", type(tool)))):
                return None
            return await GatedCall(tool, tool_context, read_only=tool.name in team.read_only).result(args)

    Durable.__name__ = base.__name__
    return Durable


def _check_kind(agent: Any) -> None:
    kind = next((cls.__name__ for cls in type(agent).__mro__ if _is_adks(cls)), type(agent).__name__)
    if kind not in _KINDS:
        raise hs.UsageError(f"The calls of a {kind} cannot be recorded. Wrap each LlmAgent, or call it in a step.")


def _is_adks(function_or_class: Any) -> bool:
    return str(getattr(function_or_class, "__module__", "")).startswith("google.adk.")


def _acts(agent: Any) -> bool:
    """Returns whether the agent or a sub-agent has tools. One with none may run in the step of a tool that calls it."""
    return any(getattr(each, "tools", None) or getattr(each, "code_executor", None) for each in _tree(agent))


def _tree(agent: Any) -> Iterator[Any]:
    yield agent
    for each in agent.sub_agents:
        yield from _tree(each)
