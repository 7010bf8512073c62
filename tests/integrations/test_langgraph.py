"""Real graphs, and LangChain's own agent against a scripted endpoint."""

import asyncio
import operator
import random
from typing import Annotated, Any

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.conformance import checkpointer_test, validate
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint, task
from langgraph.graph import START, StateGraph
from langgraph.types import Send, interrupt
from pydantic import BaseModel
from typing_extensions import TypedDict

import holdshort as hs
from holdshort.integrations.langgraph import Graph, JournalSaver, as_workflow
from holdshort.runs import journal
from holdshort.runs.refusals import Invalid
from tests.integrations.scripts import call, calls, told
from tests.support.model_server import ModelServer

pytestmark = pytest.mark.only("sqlite")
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
def start_agent(holdshort, model):
    def start(*script, mode="batched", review=True):
        done.clear()
        model.script += script
        chat = ChatOpenAI(model="scripted", base_url=model.url, api_key="scripted")
        middleware = [HumanInTheLoopMiddleware({"send": review}, interrupt_mode=mode)]
        agent = Graph(create_agent(chat, [send], middleware=middleware), categories={"send": "email"})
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
    said = "\n".join(told(model.calls[1]))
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
    assert told(model.calls[-1]) == ["This call was made. Its result: found in the sent folder"]


@modes
def test_a_retry_from_any_step_does_not_repeat_an_approved_call(holdshort, start_agent, model, mode):
    model.usual = lambda request: "Done." if told(request) else calls(call("send", to="a"))
    holdshort.add_policy(effect="allow", match={"action": "send"})
    run = start_agent(mode=mode)
    for number in range(len(run.steps), 0, -1):
        run.retry(number)
        if run.gate:
            assert run.gate.context["already"][0]["arguments"] == {"to": "a"}
            run.gate.approve()
        assert (run.status, done) == ("completed", ["a"])
        assert "sent to a" in told(model.calls[-1])[0]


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
