"""Real graphs, and LangChain's own agent against a scripted endpoint."""

import asyncio
import operator
import random
import sys
from typing import Annotated, Any

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware, ToolCallLimitMiddleware
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.channels import UntrackedValue
from langgraph.checkpoint.conformance import checkpointer_test, validate
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint, task
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import Send, interrupt
from pydantic import BaseModel
from typing_extensions import TypedDict

import holdshort as hs
from holdshort.integrations.langgraph import Graph, JournalSaver, as_workflow
from holdshort.runs.errors import Invalid
from holdshort.runs.journal import store as journal
from tests.integrations.model_replies import call, calls, tool_results
from tests.support.model_server import CutOff, ModelServer

pytestmark = pytest.mark.once
done = []


class State(TypedDict):
    log: Annotated[list[Any], operator.add]


def node(name, work=None):
    def run(state):
        done.append(name)
        return {"log": [work(state) if work else name]}

    return name, run


def chain(*nodes, **options):
    return StateGraph(State).add_sequence(nodes).add_edge(START, nodes[0][0]).compile(**options)


@pytest.fixture
def start(holdshort):
    done.clear()
    return lambda graph: holdshort.start(as_workflow(graph, name="graph"), {"log": []})


def send(to: str, copies: int = 1) -> str:
    """Send the letter."""
    done.append(to)
    return f"sent to {to}"


@pytest.fixture
def model():
    with ModelServer(usual=lambda request: "Done.") as server:
        yield server


@pytest.fixture
def chat(model):
    return ChatOpenAI(model="scripted", base_url=model.url, api_key="scripted")


@pytest.fixture
def start_agent(holdshort, model, chat):
    def start(*script, mode="batched", review=True, graph=None):
        done.clear()
        model.script += script
        middleware = [HumanInTheLoopMiddleware({"send": review}, interrupt_mode=mode)]
        agent = Graph(graph or create_agent(chat, [send], middleware=middleware), categories={"send": "email"})
        return holdshort.start(as_workflow(agent, name="agent"), {"messages": [{"role": "user", "content": "Write."}]})

    return start


modes = pytest.mark.parametrize("mode", ["batched", "per_call"])


class Reloading(JournalSaver):
    """Reads only what has been through `drain` and `restore`, as a worker that takes a run over does."""

    def __init__(self):
        super().__init__()
        self.successor = JournalSaver()

    def get_tuple(self, config):
        self.successor.restore(self.drain())
        return self.successor.get_tuple(config)

    def list(self, config, **query):
        self.successor.restore(self.drain())
        return self.successor.list(config, **query)


@pytest.mark.parametrize("saver", [JournalSaver, Reloading])
def test_the_checkpointer_passes_langgraphs_required_tests(saver):
    @checkpointer_test(name=saver.__name__)
    async def made():
        yield saver()

    report = asyncio.run(validate(made))
    assert [failure for result in report.results.values() for failure in result.failures] == []
    assert report.passed_all_base()
    assert sum(result.tests_passed for result in report.results.values()) >= 58


def test_supersteps_are_steps_and_a_retry_works_from_any_of_them(holdshort, start):
    builder = StateGraph(State).add_sequence([node("plan")]).add_node(*node("fetch")).add_node(*node("write"))
    builder.add_edge(START, "plan").add_conditional_edges("plan", lambda state: [Send("fetch", state)] * 2)
    graph = builder.add_edge("fetch", "write").compile(checkpointer=InMemorySaver())
    unbroken = graph.invoke({"log": []}, {"configurable": {"thread_id": "1"}})
    done.clear()
    for _ in range(4):
        holdshort.crash_at("after_step")
    run = start(graph)
    assert (run.output, done) == (unbroken, ["plan", "fetch", "fetch", "write"])
    assert [step.name for step in run.steps] == ["start", "plan", "fetch x2", "write"]
    assert run.steps[1].output["wrote"] == {"plan": {"log": ["plan"]}}
    for number, redone in ((4, 1), (3, 3), (2, 4), (1, 4)):
        done.clear()
        run.retry(number)
        assert (run.output, done) == (unbroken, unbroken["log"][-redone:])
    with pytest.raises(Invalid, match="output"):  # or the correction would be taken, and change nothing
        run.retry(2, output=run.steps[1].output | {"wrote": {"plan": {"log": ["another plan"]}}})


def test_a_node_that_fails_fails_its_step_and_earlier_nodes_are_not_redone(start):
    run = start(chain(node("plan"), node("flaky", lambda state: 1 / (done.count("flaky") - 1))))
    assert (run.status, run.error["type"], run.error["name"]) == ("failed", "ZeroDivisionError", "flaky")
    run.retry()
    assert (run.output, done) == ({"log": ["plan", 1.0]}, ["plan", "flaky", "flaky"])


def test_parallel_interrupts_become_questions_and_each_gets_its_own_answer(start):
    class Budget(BaseModel):
        euros: int

    builder = StateGraph(State).add_node(*node("free")).add_edge(START, "free")
    builder.add_node(*node("money", lambda _: interrupt("How much?", response_schema=Budget).euros))
    builder.add_node(*node("words", lambda _: [interrupt("Title?"), interrupt({"also": "subtitle"})]))
    run = start(builder.add_edge(START, "money").add_edge(START, "words").compile())
    with pytest.raises(Invalid, match="euros"):
        run.gate.edit(value={"euros": "many"})
    answers = {"How much?": {"euros": 5}, "Title?": "Holding short"}
    while run.gate and run.gate.title in answers:
        run.gate.edit(value=answers.pop(run.gate.title))
    run.gate.skip()
    assert (run.output, done.count("free")) == ({"log": ["free", 5, ["Holding short", None]]}, 1)


@modes
def test_the_middlewares_requests_are_approved_edited_and_skipped(holdshort, start_agent, model, mode):
    holdshort.add_policy(effect="allow", match={"category": "email", "arguments": {"to": {"eq": "us"}}})
    run = start_agent(calls(*(call("send", to=to) for to in ("a", "b", "c", "us"))), mode=mode)
    with pytest.raises(Invalid, match="copies"):
        run.gate.edit({"copies": "two"})
    verdicts = {"a": lambda g: g.approve(), "b": lambda g: g.edit({"to": "z"}), "c": lambda g: g.skip("wrong desk")}
    while run.gate:
        assert done == []
        verdicts.pop(run.gate.arguments["to"])(run.gate)
    assert (run.output["messages"][-1].text, sorted(done), len(model.calls)) == ("Done.", ["a", "us", "z"], 2)
    said = "\n".join(tool_results(model.calls[1]))
    assert "Reason: wrong desk" in said
    assert '{"to": "z"}' in said
    assert journal.history(run.id).steps[1].attempts[0].body.report == {"tokens": 15}


@modes
def test_a_gate_offers_only_what_the_graph_allows(start_agent, mode):
    run = start_agent(calls(call("send", to="a")), mode=mode, review={"allowed_decisions": ["approve", "reject"]})
    with pytest.raises(Invalid, match="takes approve, skip, abort"):
        run.gate.edit({"to": "z"})


@modes
def test_a_crash_during_an_approved_call_is_in_doubt_and_never_repeats_it(holdshort, start_agent, model, mode):
    run = start_agent(calls(call("send", to="a")), mode=mode)
    holdshort.crash_at("after_effect")
    run.gate.approve()
    assert (run.gate.kind, run.gate.title, done) == ("in_doubt", "Call send", ["a"])
    run.gate.edit(value="found in the sent folder")
    assert (run.status, done) == ("completed", ["a"])
    assert tool_results(model.calls[-1]) == ["This call was made. Its result: found in the sent folder"]


@modes
def test_a_retry_from_any_step_does_not_repeat_an_approved_call(holdshort, start_agent, model, mode):
    model.usual = lambda request: "Done." if tool_results(request) else calls(call("send", to="a"))
    holdshort.add_policy(effect="allow", match={"action": "send"})
    run = start_agent(mode=mode)
    for number in range(len(run.steps), 0, -1):
        run.retry(number)
        if run.gate:
            assert run.gate.context["already"][0]["arguments"] == {"to": "a"}
            run.gate.approve()
        assert (run.status, done) == ("completed", ["a"])
        assert "sent to a" in tool_results(model.calls[-1])[0]


def test_to_repeat_a_call_needs_what_approving_it_needed(holdshort, start_agent):
    holdshort.add_policy(effect="hold", quorum=2)
    run = start_agent(calls(call("send", to="a")))
    run.gate.approve(by="ada")
    run.gate.approve(by="grace")
    [number] = [step.number for step in run.steps if step.name == "approved_calls"]
    run.retry(number, effects={number: "repeat"}, by="ada")
    assert (run.gate.kind, done) == ("rewind", ["a"])
    run.gate.approve(by="grace")
    assert (run.status, done) == ("completed", ["a", "a"])


def send_if_told(to: str) -> str:
    """Ask, and send the letter."""
    return send(to) if interrupt(f"Send to {to}?") == "yes" else "not sent"


def look(at: str) -> str:
    """Look."""
    return f"seen {at}"


def by_hand(chat, tools, *, review=None, **options):
    """The agent of LangGraph's tutorials."""
    builder = StateGraph(MessagesState).add_node("model", lambda state: {"messages": [chat.invoke(state["messages"])]})
    builder.add_sequence([*([("review", review)] if review else []), ("tools", tools)])
    builder.add_conditional_edges("model", tools_condition, {"tools": "review" if review else "tools", END: END})
    return builder.add_edge(START, "model").add_edge("tools", "model").compile(**options)


def led_by(agent):
    return StateGraph(MessagesState).add_node("agent", agent).add_edge(START, "agent").compile()


WAYS_TO_ASK = {
    "in an inner agent's tool": lambda chat: led_by(led_by(WAYS_TO_ASK["in a tool"](chat))),
    "in a tool": lambda chat: create_agent(chat, [tool("send")(send_if_told), look]),
    "in a node": lambda chat: by_hand(chat, ToolNode([send, look]), review=lambda _: interrupt("Well?") and None),
    "breakpoint": lambda chat: by_hand(chat, ToolNode([send, look]), interrupt_before=["tools"]),
}


@pytest.mark.parametrize("way", WAYS_TO_ASK)
def test_a_call_that_the_graph_asks_about_in_its_own_way_is_not_repeated(holdshort, start_agent, model, chat, way):
    def agree():
        while run.gate and run.gate.kind != "in_doubt":
            run.gate.edit(value="yes") if run.gate.kind == "question" else run.gate.approve()

    model.usual = lambda request: (
        "Done." if tool_results(request) else calls(call("send", to="a"), call("look", at="b"))
    )
    run = start_agent(graph=WAYS_TO_ASK[way](chat))
    holdshort.crash_at("after_effect")
    agree()
    assert (run.gate.kind, done) == ("in_doubt", ["a"])
    run.gate.edit(value="found in the sent folder")
    assert (run.output["messages"][-1].text, done) == ("Done.", ["a"])
    said = tool_results(model.calls[-1])
    assert (len(said), said[-1]) == (2, "This call was made. Its result: found in the sent folder")
    assert ("seen b" in said) == way.endswith("tool")  # there it had been made before the question

    run.retry(1)
    agree()
    assert (run.output["messages"][-1].text, done) == ("Done.", ["a"])


def test_a_tools_own_question_can_be_answered_otherwise_in_a_retry(start_agent, model, chat):
    run = start_agent(calls(call("send", to="a")), graph=WAYS_TO_ASK["in a tool"](chat))
    run.gate.edit(value="no")
    run.retry(next(step.number for step in run.steps if step.kind == "question"))
    run.gate.edit(value="yes")
    assert (run.gate.context["already"][0]["result"]["tool_results"], done) == (["send: not sent"], [])
    run.gate.approve()
    assert (run.status, done, tool_results(model.calls[-1])) == ("completed", ["a"], ["sent to a"])


def test_another_wording_of_the_answer_does_not_repeat_the_call_unawares(start_agent, chat):
    run = start_agent(calls(call("send", to="a")), graph=WAYS_TO_ASK["in a node"](chat))
    run.gate.edit(value="yes")
    run.retry(next(step.number for step in run.steps if step.kind == "question"))
    run.gate.edit(value="Yes")
    run.gate.skip("It went out before.")
    assert (run.status, done) == ("completed", ["a"])


def test_a_graph_that_cannot_be_told_of_an_earlier_call_fails_rather_than_repeat_it(holdshort, start_agent, chat):
    def tools(state):
        [asked] = state["messages"][-1].tool_calls
        return {"messages": [{"role": "tool", "tool_call_id": asked["id"], "content": send_if_told(**asked["args"])}]}

    run = start_agent(calls(call("send", to="a")), graph=by_hand(chat, tools))
    holdshort.crash_at("after_effect")
    run.gate.edit(value="yes")
    run.gate.edit(value="found in the sent folder")
    assert (run.error["type"], done) == ("UsageError", ["a"])
    run.retry(next(step.number for step in run.steps if step.kind == "question"))
    run.gate.edit(value="no")
    run.gate.approve()
    assert (run.status, done) == ("completed", ["a"])


def test_the_example_takes_no_reply_that_is_cut_off_for_its_answer(holdshort, model, monkeypatch):
    for name, value in model.env.items():
        monkeypatch.setenv(name, value)
    for name in [name for name in sys.modules if name.startswith("holdshort.examples.agents.lang")]:
        del sys.modules[name]  # it has the address of an earlier test's model
    from holdshort.examples.agents.langgraph_workflow import research_graph

    model.script = [CutOff({"content": "Half an"})]
    run = holdshort.start(research_graph)
    assert "may be cut off" in run.error["message"]
    run.retry()
    assert run.output == "Done."


def test_a_middlewares_limit_for_the_run_holds(start_agent, chat):
    limited = create_agent(chat, [send], middleware=[ToolCallLimitMiddleware(run_limit=1)])
    run = start_agent(*(calls(call("send", to=to)) for to in "abc"), graph=limited)
    assert (run.status, done) == ("completed", ["a"])


def test_untracked_state_lasts_until_an_interrupt_and_is_never_stored(start):
    class WithSession(State):
        session: Annotated[Any, UntrackedValue]

    def has_session(state: WithSession):
        return {"log": ["session" in state]}

    nodes = [("open", lambda _: {"session": object()}), node("wait"), ("before", has_session)]
    nodes += [node("ask", lambda _: interrupt("On?")), ("after", has_session), ("last", lambda _: {"session": "key"})]
    run = start(StateGraph(WithSession).add_sequence(nodes).add_edge(START, "open").compile())
    run.gate.edit(value="on")
    assert run.output == {"log": ["wait", True, "on", False]}
    assert run.steps[-1].output["wrote"] == {"last": {}}


def test_agent_inbox_requests_are_answered_in_its_own_words(start):
    def asking(name, *allowed):
        config = {f"allow_{word}": word in allowed for word in ("accept", "edit", "respond", "ignore")}
        request = {"action_request": {"action": name, "args": {"to": "a"}}, "config": config, "description": "Well?"}
        return node(name, lambda _: interrupt([request])[0])

    every = ("accept", "edit", "respond", "ignore")
    nodes = [asking(name, *every) for name in ("one", "two", "three")]
    run = start(chain(*nodes, asking("four", "accept", "respond"), asking("five", "respond")))
    run.gate.approve()
    run.gate.edit({"to": "z"})
    run.gate.skip()
    run.gate.skip("too early", by="ada")
    run.gate.edit(value="Ask sales.")
    assert run.output["log"] == [
        {"type": "accept", "args": {"action": "one", "args": {"to": "a"}}},
        {"type": "edit", "args": {"action": "two", "args": {"to": "z"}}},
        {"type": "ignore", "args": None},
        {"type": "response", "args": "Skipped by ada. Reason: too early"},
        {"type": "response", "args": "Ask sales."},
    ]


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("stop", [{"interrupt_before": ["ship"]}, {"interrupt_after": ["pack"]}])
def test_a_breakpoint_is_a_gate(start, stop, nested):
    graph = chain(node("pack"), node("ship"), **stop)
    run = start(chain(("inner", graph)) if nested else graph)
    assert (run.gate.kind, done) == ("action", ["pack"])
    run.gate.approve()
    assert (run.output, done) == ({"log": ["pack", "ship"]}, ["pack", "ship"])


def test_subgraphs_interrupt_and_remember_as_they_do_alone(start):
    inner = chain(node("note"), node("ask", lambda _: interrupt("Next?")), checkpointer=True)
    builder = StateGraph(State).add_node(*node("visit", lambda _: inner.invoke({"log": ["in"]})["log"]))
    builder.add_edge(START, "visit").add_conditional_edges(
        "visit", lambda s: "visit" if len(s["log"]) < 2 else "__end__"
    )
    run = start(builder.compile())
    run.gate.edit(value="x")
    run.gate.edit(value="y")
    assert (run.output["log"][1], done.count("note")) == (["in", "note", "x", "in", "note", "y"], 2)


def test_a_retry_does_not_repeat_a_call_that_a_subgraph_made(start):
    request = {
        "action_request": {"action": "send", "args": {}},
        "config": {"allow_accept": True, "allow_respond": True},
    }
    inner = chain(
        node("draft"), node("act", lambda _: send("a") if interrupt([request])[0]["type"] == "accept" else "no")
    )
    run = start(chain(("inner", inner)))
    run.gate.approve()
    run.retry(2)
    run.gate.approve()
    assert (run.output, done.count("a"), done.count("draft")) == ({"log": ["draft", "no"]}, 1, 2)


def test_an_entrypoints_finished_tasks_are_not_redone_after_its_interrupt(start):
    @entrypoint()
    def flow(given):
        return [task(send)("a").result(), interrupt("And?")]

    run = start(flow)
    run.gate.edit(value="b")
    assert (run.output, done) == (["sent to a", "b"], ["a"])


def test_an_async_node_reads_the_runs_memory_and_an_action_in_a_node_is_refused(holdshort, start):
    async def recall(state):
        return {"log": [hs.memory.get("tone")]}

    workflow = as_workflow(Graph(chain(("recall", recall)), use_async=True), name="recalling")
    assert holdshort.start_with(workflow, {"input": {"log": []}}, memory={"tone": "dry"}).output == {"log": ["dry"]}
    run = start(chain(node("sneak", lambda _: hs.action(send)("a"))))
    assert (run.error["type"], done) == ("UsageError", ["sneak"])


def test_state_is_stored_once_and_the_recursion_limit_holds(start):
    builder = StateGraph(State).add_node(*node("grow", lambda _: random.randbytes(5000).hex())).add_edge(START, "grow")
    builder.add_conditional_edges("grow", lambda state: [Send("grow", state)])
    run = start(builder.compile().with_config(recursion_limit=40))
    assert (run.error["type"], len(done)) == ("GraphRecursionError", 40)
    sizes = [len(entry.payload) for entry in run.entries if entry.kind == "step_completed"]
    assert max(sizes[-5:]) < 1.1 * min(sizes[3:8]) < 15_000
