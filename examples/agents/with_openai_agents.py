"""An agent of the OpenAI Agents SDK with a gated tool. Set HOLDSHORT_URL, HOLDSHORT_TOKEN and OPENAI_API_KEY.

python -m holdshort.examples.agents.with_openai_agents
"""

from agents import Agent, OpenAIChatCompletionsModel, Runner, function_tool
from openai import AsyncOpenAI

import holdshort as hs
from holdshort.examples.agents import desk

send_email = hs.Client().gated(category="email")(desk.send_email)

agent = Agent(
    name="researcher",
    model=OpenAIChatCompletionsModel(desk.MODEL, AsyncOpenAI()),
    instructions=desk.INSTRUCTIONS,
    # By default the SDK hands a tool's exception to the model, and an operator's abort would not stop the agent.
    tools=[function_tool(desk.look_up), function_tool(send_email, failure_error_function=None)],
)

if __name__ == "__main__":
    print(Runner.run_sync(agent, desk.QUESTION).final_output)
