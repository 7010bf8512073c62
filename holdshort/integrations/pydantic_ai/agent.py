"""The wrapper that adds the `Durability` capability to each run of an agent that was built without it."""

import inspect
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping
from contextlib import ExitStack, asynccontextmanager, contextmanager
from typing import Any, Self, TypeVar

from pydantic_ai import AgentRun, NativeOutput, PromptedOutput, TextOutput, ToolOutput, UserError
from pydantic_ai.agent import AbstractAgent, WrapperAgent
from pydantic_ai.models import Model
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.toolsets import FunctionToolset

from holdshort.integrations import agents, references
from holdshort.integrations.pydantic_ai.capability import Durability
from holdshort.integrations.pydantic_ai.toolsets import leaves

Deps = TypeVar("Deps")
Output = TypeVar("Output")

_OUTPUT_MARKERS = {
    ToolOutput: "output",
    NativeOutput: "outputs",
    PromptedOutput: "outputs",
    TextOutput: "output_function",
}


def durable(agent: AbstractAgent[Deps, Output], read_only: Iterable[Any] = ()) -> "DurableAgent[Deps, Output]":
    """Returns the agent, to run in an async workflow. `read_only` names the tools that have no side effect."""
    return DurableAgent(agent, read_only)


class DurableAgent(WrapperAgent[Deps, Output]):
    def __init__(self, agent: AbstractAgent[Deps, Output], read_only: Iterable[Any] = ()) -> None:
        super().__init__(agent)
        self._name = agent.name or "agent"
        listed = all(isinstance(toolset, FunctionToolset) for toolset in agent.toolsets)
        known = [name for name, _ in _functions(agent)] + _output_functions(agent.output_type) if listed else None
        self._read_only = agents.read_only_names(read_only, known)
        with _made_durable(agent, self._name, self._read_only, {}):
            pass  # raises now what a run would raise

    @property
    def name(self) -> str:
        """The name of its steps. It is never None, for which Pydantic AI would take the name of a caller's variable."""
        return self._name

    @name.setter
    def name(self, value: str | None) -> None:
        self._name = value or "agent"

    @asynccontextmanager
    async def iter(self, *args: Any, **options: Any) -> AsyncIterator[AgentRun[Deps, Any]]:
        agents.require_body(self._name)
        if isinstance(model := options.get("model"), Model):
            options["model"] = _UnownedModel(model)
        with agents.branch(self._name), _made_durable(self.wrapped, self._name, self._read_only, options):
            async with self.wrapped.iter(*args, **options) as run:
                yield run

    async def __aenter__(self) -> Self:
        return self  # each step opens the connections that it needs

    async def __aexit__(self, *error: Any) -> None:
        pass


class _UnownedModel(WrapperModel):
    """Keeps a run's body from closing the HTTP client that the steps of all runs share on another event loop."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: Any) -> None:
        pass


@contextmanager
def _made_durable(
    agent: AbstractAgent[Any, Any],
    name: str,
    read_only: frozenset[str],
    run: Mapping[str, Any],
    outer: tuple[object, ...] = (),
) -> Iterator[None]:
    """Makes the runs of this agent durable within the block, and those of the agents that its tools run.

    `run` has the options of the run that is about to start.
    """
    for output in _output_functions(run.get("output_type") or agent.output_type):
        if output not in read_only:
            raise UserError(
                f"The output function {output!r} gets no gate, and runs again on every replay. If it has a side "
                "effect, make that a tool, or await an action in it. Then name it in read_only."
            )
    with ExitStack() as stack:
        delegating = set()
        for tool, function in _functions(agent):
            helpers = [each for each in references.referenced(function, AbstractAgent) if _needs_steps(each)]  # type: ignore[type-abstract]
            if helpers and not (tool in read_only and inspect.iscoroutinefunction(function)):
                raise UserError(
                    f"The tool {tool!r} runs another agent, whose calls must be steps and gates of their own. So the "
                    "tool itself runs again on every replay. Make it an async def that only awaits that agent, move "
                    "any side effect to another tool, and name it in read_only."
                )
            if tool in read_only and not helpers and references.builds(function, AbstractAgent):
                raise UserError(
                    f"The tool {tool!r} builds an agent, whose tools would run with no gate. Build that agent outside "
                    "the tool, or take the tool out of read_only."
                )
            delegating |= {tool} if helpers else set()
            for helper in helpers:
                if not isinstance(helper, DurableAgent) and all(helper is not each for each in (*outer, agent)):
                    stack.enter_context(
                        _made_durable(helper, helper.name or tool, read_only, {}, outer=(*outer, agent))
                    )
        if not Durability.from_agent(agent):
            models = {"run": model.wrapped} if isinstance(model := run.get("model"), _UnownedModel) else None
            durability = Durability(read_only, delegating, run.get("toolsets") or (), models=models, name=name)
            own: dict[str, Any] = {"model": _UnownedModel(agent.model)} if isinstance(agent.model, Model) else {}
            capabilities = [*agent.root_capability.capabilities, durability]
            stack.enter_context(agent.override(name=name, capabilities=capabilities, **{} if model else own))
        yield


def _functions(agent: AbstractAgent[Any, Any]) -> list[tuple[str, Any]]:
    toolsets = (leaf for leaf in leaves(agent) if isinstance(leaf, FunctionToolset))
    return [(name, tool.function) for toolset in toolsets for name, tool in toolset.tools.items()]


def _output_functions(output: Any) -> list[str]:
    if isinstance(output, list | tuple):
        return [name for each in output for name in _output_functions(each)]
    for marker, part in _OUTPUT_MARKERS.items():
        if isinstance(output, marker):
            return _output_functions(getattr(output, part))
    return [output.__name__] if inspect.isfunction(output) or inspect.ismethod(output) else []


def _needs_steps(agent: AbstractAgent[Any, Any]) -> bool:
    """Returns whether the agent is durable or has tools. Any other may run in the step of a tool that calls it."""
    has_tools = any(not isinstance(leaf, FunctionToolset) or leaf.tools for leaf in leaves(agent))
    return isinstance(agent, DurableAgent) or has_tools
