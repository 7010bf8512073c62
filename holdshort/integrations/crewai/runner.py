"""Changes the methods with which CrewAI's runner would block, start threads or do I/O in the workflow's body.

CrewAI builds agents of its own, for a manager, a planner or a guardrail, and has no setting that reaches them all. So
the methods are replaced on its classes. Anywhere but in a durable crew's body, they call the originals.
"""

import asyncio
import inspect
import json
from collections.abc import Callable
from contextvars import ContextVar
from functools import partial, wraps
from typing import Any

from crewai import Agent, Crew, Task
from crewai.agents.agent_executor import AgentExecutor
from crewai.events.event_bus import CrewAIEventsBus
from crewai.telemetry import Telemetry
from crewai.utilities.agent_utils import parse_tools
from crewai.utilities.converter import Converter, ConverterError
from crewai.utilities.planning_types import TodoList
from crewai.utilities.task_output_storage_handler import TaskOutputStorageHandler
from pydantic import BaseModel, Field

import holdshort as hs
from holdshort.integrations import agents
from holdshort.integrations.crewai import mcp, model, state, threads, tools
from holdshort.runs.values import Json, printable

Method = Callable[..., Any]

_MAX_ANSWER = 20_000  # characters of an answer that an operator reviews
_tool_results: ContextVar[dict[int, Any]] = ContextVar("holdshort_crew_tool_results")


def replaces(owner: type, name: str) -> Callable[[Method], Method]:
    """In a durable crew, the decorated function replaces this method. Its first argument is the original."""

    def install(replacement: Method) -> Method:
        original = getattr(owner, name)

        def chosen() -> Method:
            return partial(replacement, original) if state.in_durable_crew() else original

        async def method_async(*args: Any, **kwargs: Any) -> Any:
            return await chosen()(*args, **kwargs)

        def method(*args: Any, **kwargs: Any) -> Any:
            return chosen()(*args, **kwargs)

        setattr(owner, name, wraps(original)(method_async if inspect.iscoroutinefunction(original) else method))
        return replacement

    return install


@replaces(CrewAIEventsBus, "emit")
@replaces(CrewAIEventsBus, "flush")
@replaces(TaskOutputStorageHandler, "reset")
@replaces(TaskOutputStorageHandler, "update")
@replaces(Telemetry, "_should_execute_telemetry")
def _do_nothing(*_: Any, **__: Any) -> None:
    """Listeners, telemetry and the file of `crewai replay` would get everything again on each replay."""


# The crew and its tasks


@replaces(Crew, "_aexecute_tasks")
async def _run_tasks(original: Method, crew: Any, *args: Any, **kwargs: Any) -> Any:
    listed = state.kickoff.get().mcp_tools
    for agent in filter(None, (*(task.agent for task in crew.tasks), crew.manager_agent)):
        for server in agent.mcps or ():
            if id(server) not in listed:
                listed[id(server)] = await mcp.list_tools(agent, server)
    if crew.planning:
        await threads.run(crew._handle_crew_planning)
    return await original(crew, *args, **kwargs)


@replaces(Crew, "_handle_crew_planning")
def _plan(original: Method, crew: Any) -> None:
    if threads.can_wait():  # or else it is left to `_run_tasks`
        original(crew)


@replaces(Agent, "get_mcp_tools")
def _listed_mcp_tools(_: Method, agent: Any, mcps: list[Any]) -> list[Any]:
    listed = state.kickoff.get().mcp_tools
    for server in mcps:
        if id(server) not in listed:  # that of an agent which a guardrail runs
            listed[id(server)] = threads.wait(mcp.list_tools(agent, server))
    return [tool for server in mcps for tool in listed[id(server)]]


@replaces(Task, "aexecute_sync")
async def _run_task(original: Method, task: Any, agent: Any = None, context: Any = None, tools: Any = None) -> Any:
    if task.async_execution and (running := asyncio.current_task()):
        state.kickoff.get().tasks.append(running)
    index = [id(each) for each in (agent or task.agent).crew.tasks].index(id(task))
    state.task_run.set(state.TaskRun(task, index))
    with agents.branch(f"task {index + 1}"):
        output = await original(task, agent, context, tools)
        if task.output_file:
            await threads.run(task._save_file, task._output_content(output))
    return output


@replaces(Task, "_save_file")
def _save_file(original: Method, task: Any, content: Any) -> None:
    async def write() -> Json:
        await asyncio.to_thread(original, task, content)
        return task.output_file

    if threads.can_wait():  # or else it is left to `_run_task`
        threads.wait(agents.run_step("output_file", write))


@replaces(Task, "_ainvoke_guardrail_function")
async def _run_guardrail(_: Method, task: Any, **options: Any) -> Any:
    return await threads.run(task._invoke_guardrail_function, **options)


@replaces(Converter, "to_json")
def _convert_to_json(_: Method, converter: Any, current_attempt: int = 1) -> Any:
    """Asks the recorded model. The original makes a client of its own."""
    try:
        return json.dumps(converter.to_pydantic(current_attempt).model_dump(mode="json"))
    except ConverterError as error:
        return error


@replaces(Converter, "ato_json")
async def _aconvert_to_json(_: Method, converter: Any, current_attempt: int = 1) -> Any:
    return await threads.run(converter.to_json, current_attempt)


# One agent's work on one task


@replaces(Agent, "create_agent_executor")
def _create_executor(original: Method, agent: Any, *args: Any, **kwargs: Any) -> None:
    """Makes a new executor each time. The original would change the tools of one that is waiting at a gate."""
    agent.agent_executor = None
    original(agent, *args, **kwargs)


@replaces(AgentExecutor, "invoke")
def _invoke(_: Method, executor: Any, inputs: dict[str, Any]) -> Any:
    return threads.wait(executor.invoke_async(inputs))


@replaces(AgentExecutor, "invoke_async")
async def _converse(original: Method, executor: Any, inputs: dict[str, Any]) -> Any:
    """Runs an agent on one task, with its models recorded and its tools gated, wherever those came from."""
    agent, run = executor.agent, state.task_run.get(None)
    executor.llm = model.recorded(executor.llm, agent.role)
    executor.function_calling_llm = model.recorded(executor.function_calling_llm, agent.role)
    executor.original_tools = [*map(tools.gated, executor.original_tools)]
    executor.tools, executor.tools_handler = parse_tools(executor.original_tools), type(agent.tools_handler)()
    if run and executor.task is run.task:  # after a guardrail's refusal, the model starts again and recalls nothing
        run.from_earlier_attempts = [*run.effects]
    state.conversation.set(state.Conversation(agent.role))
    try:
        with agents.branch(agent.role):
            return await original(executor, inputs)
    except (Exception, threads.Failure) as caught:
        # For an `Exception`, CrewAI starts the task again, or lets a manager hand it out again.
        error = caught.error if isinstance(caught, threads.Failure) else caught
        if (run and run.has_proposed) or isinstance(error, hs.UsageError):
            raise threads.Failure(error) from None
        raise error from error.__cause__
    finally:
        agent.agent_executor = executor  # from which CrewAI reads this task's messages


@replaces(AgentExecutor, "_execute_method")
async def _execute_method(original: Method, executor: Any, name: str, method: Method, *args: Any, **kwargs: Any) -> Any:
    method = method if inspect.iscoroutinefunction(method) else partial(threads.run, method)
    return await original(executor, name, method, *args, **kwargs)


@replaces(AgentExecutor, "_execute_single_listener")
async def _execute_listener(original: Method, executor: Any, name: str, *args: Any, **kwargs: Any) -> Any:
    """Each turn is a task that the one before awaits. Unshielded, cancelling the first would overflow the stack."""
    if name != "continue_iteration":
        return await original(executor, name, *args, **kwargs)
    later_turns = asyncio.create_task(original(executor, name, *args, **kwargs))
    try:
        return await asyncio.shield(later_turns)
    finally:
        later_turns.cancel()


@replaces(AgentExecutor, "_should_parallelize_native_tool_calls")
def _call_tools_together(original: Method, executor: Any, calls: list[Any]) -> bool:
    """Makes the calls as branches of the body, and not in CrewAI's pool. CrewAI then asks for each result in turn."""
    if original(executor, calls):
        each = (threads.run(executor._execute_single_native_tool_call, call) for call in calls)
        _tool_results.set(dict(zip(map(id, calls), threads.wait(threads.gather(*each)), strict=True)))
    return False


@replaces(AgentExecutor, "_execute_single_native_tool_call")
def _call_tool(original: Method, executor: Any, call: Any) -> Any:
    return _tool_results.get({}).pop(id(call), None) or original(executor, call)


@replaces(TodoList, "get_ready_todos")
def _next_step_of_plan(original: Method, plan: Any) -> Any:
    """Returns only the plan's next step. CrewAI would run several on threads, and turn a cancellation into text."""
    return original(plan)[:1]


class Review(BaseModel):
    feedback: str = Field("", description="Leave it empty to accept the answer.")


@replaces(AgentExecutor, "_ahandle_human_feedback")
async def _ask_for_feedback(_: Method, executor: Any, answer: Any) -> Any:
    while True:
        text = answer.output.model_dump_json() if isinstance(answer.output, BaseModel) else str(answer.output)
        prompt = f"Review the answer of {executor.agent.role}\n\n{printable(text, _MAX_ANSWER)}"
        review = await hs.ask.aio(prompt, Review)
        if isinstance(review, hs.Skipped) or not review.feedback.strip():
            executor._complete_feedback(answer)
            return answer
        executor.messages.append(executor._format_feedback_message(review.feedback))
        answer = await executor._ainvoke_loop()
