"""The wrapper that runs a new copy of a crew for each kickoff."""

import asyncio
import copy
import uuid
from collections.abc import AsyncIterator, Callable, Iterable
from typing import Any, NoReturn

from crewai import Agent, Crew, CrewOutput, Task
from crewai.agent.spreadsheet_inputs import no_spreadsheet_urls
from crewai.types.streaming import CrewStreamingOutput, StreamChunk
from crewai.utilities.llm_utils import create_llm
from crewai.utilities.planning_handler import CrewPlanner
from crewai.utilities.string_utils import sanitize_tool_name

import holdshort as hs
from holdshort.integrations import agents
from holdshort.integrations.crewai import model, refusals, runner, state, threads, tools  # noqa: F401

Inputs = dict[str, Any] | None


def durable(crew: Crew, read_only: Iterable[Any] = ()) -> "DurableCrew":
    """Returns the crew, to run in an async workflow. `read_only` names the tools that have no side effect."""
    return DurableCrew(crew, read_only)


class DurableCrew:
    def __init__(self, crew: Crew, read_only: Iterable[Any] = ()) -> None:
        refusals.check(crew)
        self.wrapped, self.name = crew, crew.name or "crew"
        names = [sanitize_tool_name(name) for name in agents.read_only_names(read_only, None)]
        has_servers = any(agent.mcps for agent in refusals.members(crew))
        known = None if has_servers else map(tools.name_of, refusals.tools_of(crew))
        self._read_only = agents.read_only_names(names, known)
        # These are built once, since a model's client is slow to build.
        self._manager_llm = crew.manager_llm and create_llm(crew.manager_llm)
        self._planning_llm = (
            create_llm(CrewPlanner([], crew.planning_llm).planning_agent_llm) if crew.planning else None
        )

    async def akickoff(self, inputs: Inputs = None, input_files: None = None, from_checkpoint: None = None) -> Any:
        """Runs the crew, and returns its `CrewOutput`, or a `CrewStreamingOutput` if it has `stream=True`."""
        agents.require_body(self.name)
        refusals.check(self.wrapped, input_files=input_files, checkpoint=from_checkpoint)  # it may have been changed
        return self._streamed(inputs) if self.wrapped.stream else await asyncio.create_task(self._run(inputs))

    async def akickoff_for_each(self, inputs: Iterable[Inputs]) -> list[Any]:
        """Runs the crew on all of the inputs at once."""
        return await threads.gather(*map(self.akickoff, inputs))

    kickoff_async, kickoff_for_each_async = akickoff, akickoff_for_each

    def kickoff(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise hs.UsageError("A durable crew waits at gates, so it cannot block. Await akickoff in an async workflow.")

    kickoff_for_each = kickoff

    def replay(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise hs.UsageError("A durable crew is retried in the console. To train or test it, use the unwrapped crew.")

    train = test = replay

    async def _run(self, inputs: Inputs, on_chunk: Callable[[StreamChunk], None] | None = None) -> CrewOutput:
        """Runs a copy of the crew. Call it in a task of its own, since it sets context variables."""
        copies = _Copies()
        state.kickoff.set(kickoff := state.Kickoff(self._read_only, copies.agent, on_chunk))
        crew = copies.crew(self.wrapped)
        crew.manager_llm = model.recorded(self._manager_llm, "Crew Manager")
        crew.planning_llm = model.recorded(self._planning_llm, "Task Execution Planner")
        try:
            with agents.branch(self.name), no_spreadsheet_urls():  # which CrewAI would download in the body
                return await crew.akickoff(inputs)
        except threads.Failure as failure:
            raise failure.error from failure.error.__cause__
        finally:
            for task in kickoff.tasks:
                task.cancel()

    def _streamed(self, inputs: Inputs) -> CrewStreamingOutput:
        async def chunks() -> AsyncIterator[StreamChunk]:
            queue = asyncio.Queue[StreamChunk | None]()
            running = asyncio.create_task(self._run(inputs, queue.put_nowait))
            running.add_done_callback(lambda _: queue.put_nowait(None))
            try:
                while (chunk := await queue.get()) is not None:
                    yield chunk
                output._set_result(running.result())
            finally:
                running.cancel()

        output = CrewStreamingOutput(async_iterator=chunks())
        return output


class _Copies:
    """Copies all that a kickoff changes. `Crew.copy` would open CrewAI's database, and match agents by their roles."""

    def __init__(self) -> None:
        self._made: dict[int, Any] = {}

    def crew(self, crew: Crew) -> Any:
        made = self._copy(crew, stream=False, tracing=False, cache=False, config=None, checkpoint_kickoff_event_id=None)
        made.agents, made.tasks = [*map(self.agent, crew.agents)], [*map(self.task, crew.tasks)]
        made.manager_agent = crew.manager_agent and self.agent(crew.manager_agent)
        made.function_calling_llm = model.recorded(crew.function_calling_llm, crew.name or "crew")
        return made

    def agent(self, agent: Agent) -> Any:
        if id(agent) not in self._made:
            made = self._copy(agent, agent_executor=None, crew=None, tools_results=[])
            made.tools_handler, made._times_executed = type(agent.tools_handler)(), 0
            made.llm = model.recorded(agent.llm, agent.role)
            made.function_calling_llm = model.recorded(agent.function_calling_llm, agent.role)
        return self._made[id(agent)]

    def task(self, task: Task) -> Any:
        if id(task) not in self._made:
            made = self._copy(task, output=None, retry_count=0, agent=task.agent and self.agent(task.agent))
            made._guardrail_retry_counts = {}
            if isinstance(task.context, list):  # one of another crew keeps the output that it has
                made.context = [self._made.get(id(each), each) for each in task.context]
        return self._made[id(task)]

    def _copy(self, original: Any, **changes: Any) -> Any:
        containers = {name: copy.copy(value) for name, value in vars(original).items() if type(value) in (list, set)}
        made = original.model_copy(update=containers | changes | {"id": uuid.uuid4()})
        self._made[id(original)] = self._made[id(made)] = made
        return made
