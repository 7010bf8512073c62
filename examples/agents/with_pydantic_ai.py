"""A Pydantic AI agent with a gated tool. Set HOLDSHORT_URL, HOLDSHORT_TOKEN and OPENAI_API_KEY.

python -m holdshort.examples.agents.with_pydantic_ai
"""

from pydantic_ai import Agent

import holdshort as hs
from holdshort.examples.agents import desk

send_email = hs.Client().gated(category="email")(desk.send_email)

agent = Agent(f"openai-chat:{desk.MODEL}", instructions=desk.INSTRUCTIONS, tools=[desk.look_up, send_email])

if __name__ == "__main__":
    print(agent.run_sync(desk.QUESTION).output)
