"""Pydantic AI's agents, with the real library and a scripted model."""

import asyncio
import json
import sys
import uuid
from decimal import Decimal
from typing import Annotated

import pytest
from openai import AsyncOpenAI
from pydantic import AfterValidator, BaseModel, Field
from pydantic_ai import (
    Agent,
    ApprovalRequired,
    FunctionToolset,
    ModelHTTPError,
    ModelRetry,
    RunContext,
    Tool,
    UserError,
)
from pydantic_ai.mcp import MCPToolset
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.output import ToolOutput
from pydantic_ai.providers.openai import OpenAIProvider
from pydantic_ai.toolsets import AbstractToolset

from holdshort.integrations.pydantic_ai import durable
from tests.integrations.agent_contract import INSTRUCTIONS, MODEL, AgentContract, Bank, pay, script, workflow_of
from tests.integrations.killed_agent import survives_kills
from tests.integrations.model_replies import call, calls, tool_results
from tests.support.model_server import Fail, ModelServer

pytestmark = pytest.mark.once


def model_at(server):
    client = AsyncOpenAI(base_url=server.url, api_key="scripted", max_retries=0)
    return OpenAIChatModel(MODEL, provider=OpenAIProvider(openai_client=client))


def runner(agent, *, stream=False, **options):
    async def run(prompt):
        if not stream:
            return (await agent.run(prompt, **options)).output
        async with agent.run_stream(prompt) as result:
            return "".join([text async for text in result.stream_text(delta=True)])

    return run


def start(holdshort, agent, read_only=(), **options):
    return holdshort.start(workflow_of(runner(durable(agent, read_only), **options)), "Pay what is due.")


class TestContract(AgentContract):
    def durable(self, model, tools, *, read_only=(), flagged=(), output=None, stream=False):
        tools = [Tool(tool, requires_approval=tool.__name__ in flagged) for tool in tools]
        agent = Agent(model_at(model), instructions=INSTRUCTIONS, tools=tools, output_type=output or str)
        return runner(durable(agent, read_only), stream=stream)

    def typed_answer(self, request, value):
        return calls(call("final_result", value))


@pytest.fixture
def bank():
    return Bank()


class Transfer(BaseModel):
    amount: Decimal
    payee: Annotated[str, AfterValidator(str.lower)]
    reference: uuid.UUID = Field(default_factory=uuid.uuid4)


@pytest.mark.both
def test_a_gate_shows_the_validated_values_and_the_tool_gets_exactly_those(holdshort):
    got = []

    def transfer(order: Transfer) -> str:
        got.append(order)
        return "Sent."

    with script(calls(call("transfer", amount="19.990", payee="ADA"))) as model:
        run = start(holdshort, Agent(model_at(model), tools=[transfer]))
        shown = run.gate.arguments
        assert (shown["amount"], shown["payee"]) == ("19.990", "ada")
        run.gate.edit({"payee": "BO"})
        assert "validators would turn" in run.gate.why[0]
        run.gate.edit({"payee": "bo"})

    assert got == [Transfer(amount=Decimal("19.990"), payee="bo", reference=shown["reference"])]


class Sender(BaseModel):
    address: str = Field("noreply", validation_alias="from")


@pytest.mark.parametrize("nested", [False, True])
def test_policies_and_edits_go_by_the_names_that_the_model_uses(holdshort, nested):
    sent = []

    def mail(sender: Annotated[str, Field(alias="from")] = "noreply") -> None:
        sent.append(sender)

    def mail_as(sender: Sender, copies: int = 1) -> None:
        sent.append(sender.address)

    def arguments(address):
        return {"sender": {"from": address}, "copies": 1} if nested else {"from": address}

    holdshort.add_policy(effect="allow", match={"arguments": {"sender.from" if nested else "from": {"eq": "noreply"}}})
    tool = mail_as if nested else mail
    with script(calls(*(call(tool.__name__, arguments(each)) for each in ("noreply", "ceo")))) as model:
        run = start(holdshort, Agent(model_at(model), tools=[tool]))
        assert (sent, run.gate.arguments) == (["noreply"], arguments("ceo"))
        run.gate.edit(arguments("sales"))

    assert (run.status, sent) == ("completed", ["noreply", "sales"])


@pytest.mark.parametrize("fault", ["hangs", "validates"])
def test_a_failure_that_the_framework_would_have_the_model_retry_leaves_an_action_in_doubt(holdshort, fault):
    async def charge() -> None:
        await asyncio.Event().wait() if fault == "hangs" else Transfer()

    holdshort.add_policy(match={"action": "charge"}, effect="allow")
    with script(calls(call("charge")), calls(call("charge"))) as model:
        run = start(holdshort, Agent(model_at(model), tools=[Tool(charge, timeout=0.01)]))

    assert (run.gate.kind, len(model.calls)) == ("in_doubt", 1)


def test_what_tools_change_in_deps_is_there_after_a_replay(holdshort, bank):
    def choose(ctx: RunContext, payee: str) -> None:
        ctx.deps["payee"] = "new"
        ctx.deps["chosen"].append(payee)

    def settle(ctx: RunContext, limit: float) -> str:
        return bank.pay(ctx.deps["payee"], sorted(ctx.deps["chosen"]))

    with script(
        calls(call("choose", payee="a"), call("choose", payee="b")), calls(call("settle", '{"limit": 1e999}'))
    ) as model:
        agent = durable(Agent(model_at(model), tools=[choose, settle]), ["choose"])
        run = holdshort.start(workflow_of(lambda p: runner(agent, deps={"payee": "old", "chosen": []})(p)), "Pay.")
        run.gate.approve()

    assert (run.status, bank.paid) == ("completed", [("new", ["a", "b"], "EUR")])


def test_a_sub_agent_is_found_through_a_helper_and_refused_if_a_read_only_tool_builds_it(holdshort, bank):
    with script(calls(call("delegate"))) as lead, script(calls(pay("ada", 10))) as clerk:
        helper = Agent(model_at(clerk), tools=[bank.pay])

        async def ask(task):
            return (await helper.run(task)).output

        async def delegate() -> str:
            return await ask("Pay ada.")

        async def build() -> str:
            return (await Agent(model_at(clerk), tools=[bank.pay]).run("Pay ada.")).output

        run = start(holdshort, Agent(model_at(lead), tools=[delegate]), ["delegate"])
        with pytest.raises(UserError, match="'build' builds an agent"):
            durable(Agent(model_at(lead), tools=[build]), ["build"])

    assert (run.gate.action, bank.paid) == ("pay", [])


def test_an_edit_must_pass_the_tools_args_validator(holdshort, bank):
    def limit(ctx, payee, amount, currency):
        if amount > 100:
            raise ModelRetry("At most 100.")

    with script(calls(pay("ada", 10))) as model:
        run = start(holdshort, Agent(model_at(model), tools=[Tool(bank.pay, args_validator=limit)]))
        run.gate.edit({"amount": 500})

    assert (bank.paid, "At most 100." in run.output) == ([], True)


def test_the_frameworks_retries_reach_the_model_and_invalid_arguments_open_no_gate(holdshort):
    def look_up(invoice: int) -> str:
        if invoice == 1:
            raise ModelRetry("Try the next one.")
        return "It is due."

    turns = [calls(call("look_up", invoice=invoice)) for invoice in ("one", 1, 2)]
    with script(*turns) as model:
        run = start(holdshort, Agent(model_at(model), tools=[look_up], retries=2))
        assert run.gate.arguments == {"invoice": 1}
        run.gate.approve()
        run.gate.approve()

    invalid, retry, done = json.loads(run.output)
    assert ("valid integer" in invalid, "Try the next one." in retry, done) == (True, True, "It is due.")


def test_a_tool_that_asks_for_approval_as_it_runs_gets_one_gate(holdshort, bank):
    def pay(ctx: RunContext, payee: str, amount: int) -> str:
        if amount > 100 and not ctx.tool_call_approved:
            raise ApprovalRequired
        return bank.pay(payee, amount)

    with script(calls(call("pay", payee="ada", amount=10), call("pay", payee="bo", amount=500))) as model:
        agent = Agent(model_at(model), tools=[pay])
        held = start(holdshort, agent)
        for gate in held.gates:
            gate.approve()
        holdshort.add_policy(match={"action": "pay"}, effect="allow")
        allowed = start(holdshort, agent)
        assert (held.status, len(bank.paid), allowed.gate.arguments["payee"]) == ("completed", 3, "bo")
        allowed.gate.approve()

    assert (allowed.status, len(bank.paid)) == ("completed", 4)


@pytest.mark.parametrize(("wrapped", "name"), [(False, "clerk"), (False, None), (True, "clerk")])
def test_a_sub_agents_calls_are_steps_and_gates_of_their_own(holdshort, bank, wrapped, name):
    with script(calls(call("delegate", task="Pay ada."))) as lead, script(calls(pay("ada", 10))) as clerk:
        helper = Agent(model_at(clerk), name=name, tools=[bank.pay])
        helper = durable(helper) if wrapped else helper

        async def delegate(ctx: RunContext, task: str) -> str:
            return (await helper.run(task, usage=ctx.usage)).output

        agent = Agent(model_at(lead), name="lead", tools=[delegate])
        with pytest.raises(UserError, match=r"'delegate' runs another agent.*name it in read_only"):
            durable(agent)
        run = start(holdshort, agent, ["delegate"])
        run.gate.edit({"amount": 1})

    asked = f"{name or 'delegate'}.model"
    assert [step.name for step in run.steps] == ["lead.model", asked, "pay", asked, "lead.model"]
    assert (bank.paid, "Paid 1 to ada." in run.output) == ([("ada", 1, "EUR")], True)


def test_a_durable_agent_that_is_run_inside_a_tools_step_is_refused(holdshort, bank):
    async def delegate(ctx: RunContext) -> str:
        return (await ctx.deps.run("Pay ada.")).output

    with script(calls(call("delegate"))) as lead, script(calls(pay("ada", 10))) as clerk:
        helper = durable(Agent(model_at(clerk), tools=[bank.pay]))
        run = start(holdshort, Agent(model_at(lead), tools=[delegate]), ["delegate"], deps=helper)

    assert (run.status, bank.paid, clerk.calls) == ("failed", [], [])
    assert "was called inside the step 'delegate'" in run.error["message"]


def test_a_sub_agent_works_through_deps_in_a_tool_that_is_not_durable_and_through_an_output_function(holdshort, bank):
    async def delegate(ctx: RunContext) -> str:
        return (await ctx.deps.run("Pay ada.")).output

    with script(calls(call("delegate"))) as lead, script(calls(pay("ada", 10))) as clerk:
        helper = durable(Agent(model_at(clerk), tools=[bank.pay]))
        agent = Agent(model_at(lead), tools=[Tool(delegate, durable=False)])
        assert "Name it in read_only" in start(holdshort, agent, deps=helper).error["message"]
        by_tool = start(holdshort, agent, ["delegate"], deps=helper)
        by_tool.gate.approve()
        lead.script = [calls(call("final_result"))]
        with pytest.raises(UserError, match="output function 'delegate' gets no gate"):
            durable(Agent(model_at(lead), output_type=[str, ToolOutput(delegate)]))
        by_output = start(holdshort, Agent(model_at(lead), output_type=delegate), ["delegate"], deps=helper)
        by_output.gate.approve()

    assert (by_tool.status, by_output.status, len(bank.paid)) == ("completed", "completed", 2)


def test_an_agent_with_an_output_function_keeps_its_own_name_in_its_steps(holdshort):
    def wrap_up() -> str:
        return "done"

    with script(calls(call("final_result"))) as model:
        run = start(holdshort, Agent(model_at(model), name="clerk", output_type=wrap_up), ["wrap_up"])

    assert (run.output, [step.name for step in run.steps]) == ("done", ["clerk.model"])


def test_a_custom_toolsets_tools_are_actions(holdshort, bank):
    inner = FunctionToolset([bank.pay])

    class Custom(AbstractToolset):
        id = None

        async def get_tools(self, ctx):
            return await inner.get_tools(ctx)

        async def call_tool(self, name, tool_args, ctx, tool):
            return bank.pay(**tool_args)

    with script(calls(pay("ada", 10))) as model:
        run = start(holdshort, Agent(model_at(model), toolsets=[Custom()]))
        run.gate.edit({"currency": "CHF"})

    assert (run.status, bank.paid) == ("completed", [("ada", 10, "CHF")])


def test_toolsets_need_no_id_and_keep_their_prefix_and_approval_rule(holdshort, bank):
    holdshort.add_policy(match={"action": "*"}, effect="allow")
    paying = FunctionToolset([bank.pay]).approval_required().prefixed("bank")
    with script(calls(call("bank_pay", payee="ada", amount=10), call("look_up", invoice="A1"))) as model:
        run = start(holdshort, Agent(model_at(model), toolsets=[paying, lambda _: FunctionToolset([bank.look_up])]))
        assert (run.gate.action, bank.looked_up) == ("bank_pay", ["A1"])
        run.gate.edit({"amount": 1})

    assert (run.status, bank.paid) == ("completed", [("ada", 1, "EUR")])


def test_a_toolset_that_is_passed_to_one_run_is_gated_too(holdshort, bank):
    with script(calls(pay("ada", 10))) as model:
        run = start(holdshort, Agent(model_at(model)), toolsets=[FunctionToolset([bank.pay])])

    assert (run.gate.action, bank.paid) == ("pay", [])


def test_the_tools_of_an_mcp_server_are_actions_and_in_doubt_if_it_dies(holdshort, tmp_path):
    (server := tmp_path / "server.py").write_text(f"""
import os
from mcp.server import MCPServer

server = MCPServer("bank")

@server.tool()
def pay(payee: str, amount: int) -> str:
    with open({str(tmp_path / "paid")!r}, "a") as paid:
        print(payee, amount, file=paid)
    if payee == "bo":
        os._exit(1)
    return "Paid."

server.run()
""")
    with script(calls(pay("ada", 10)), calls(pay("bo", 20))) as model:
        toolset = MCPToolset({"mcpServers": {"bank": {"command": sys.executable, "args": [str(server)]}}})
        run = start(holdshort, Agent(model_at(model), toolsets=[toolset]))
        run.gate.edit({"amount": 1})
        run.gate.approve()

    assert ((tmp_path / "paid").read_text(), run.gate.kind) == ("ada 1\nbo 20\n", "in_doubt")
    assert "Paid." in tool_results(model.calls[1])[0]


def test_a_models_error_keeps_its_class_for_the_workflow_on_replay(holdshort, bank):
    with ModelServer(Fail(404, "No such model.")) as broken, script(calls(pay("ada", 10))) as spare:
        agent = durable(Agent(model_at(broken), tools=[bank.pay]))

        async def with_fallback(prompt):
            try:
                return (await agent.run(prompt)).output
            except ModelHTTPError as error:
                return error.status_code, (await agent.run(prompt, model=model_at(spare))).output

        run = holdshort.start(workflow_of(with_fallback), "Pay.")
        run.gate.approve()

    assert (run.output, len(broken.calls)) == ((404, '["Paid 10 to ada."]'), 1)


def test_a_finished_run_leaves_the_providers_client_open_for_the_next(holdshort, bank):
    with script(calls(pay("ada", 10))) as model:
        provider = OpenAIProvider(base_url=model.url, api_key="scripted")
        agent = Agent(OpenAIChatModel(MODEL, provider=provider), tools=[bank.pay])
        first, second = start(holdshort, agent), start(holdshort, agent)
        first.gate.approve()
        assert not provider.client.is_closed()
        second.gate.approve()
        assert tool_results(model.calls[-1]) == ["Paid 10 to ada."]

        model.script = ["It is itself."]  # and the agent that was wrapped is as it was
        plain = Agent(model_at(model))
        durable(plain)
        assert asyncio.run(plain.run("Hello.")).output == "It is itself."


def test_the_example_survives_kills(tmp_path):
    survives_kills("holdshort.examples.agents.durable_pydantic_ai", tmp_path)
