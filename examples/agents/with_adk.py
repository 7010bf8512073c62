"""A Google ADK agent with a gated tool. Set HOLDSHORT_URL, HOLDSHORT_TOKEN and OPENAI_API_KEY.

python -m holdshort.examples.agents.with_adk
"""

import asyncio

from google.adk.agents import Agent
from google.adk.models.lite_llm import LiteLlm
from google.adk.runners import InMemoryRunner

import holdshort as hs
from holdshort.examples.agents import desk


# ADK calls tools on its event loop, so one that waits is `async def`.
@hs.Client().gated(category="email")
async def send_email(to: str, subject: str, body: str) -> str:
    """Send an email."""
    return desk.send_email(to, subject, body)


agent = Agent(
    name="researcher",
    model=LiteLlm(f"openai/{desk.MODEL}"),
    instruction=desk.INSTRUCTIONS,
    tools=[desk.look_up, send_email],
)

if __name__ == "__main__":
    asyncio.run(InMemoryRunner(agent).run_debug(desk.QUESTION))
