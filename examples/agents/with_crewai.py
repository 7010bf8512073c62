"""A CrewAI agent with a gated tool. Set HOLDSHORT_URL, HOLDSHORT_TOKEN and OPENAI_API_KEY.

python -m holdshort.examples.agents.with_crewai
"""

from crewai import LLM, Agent
from crewai.tools import tool

import holdshort as hs
from holdshort.examples.agents import desk

send_email = hs.Client().gated(category="email")(desk.send_email)

agent = Agent(
    role="Researcher",
    goal=desk.INSTRUCTIONS,
    backstory="You answer questions about Python.",
    llm=LLM(model=desk.MODEL, provider="openai"),
    tools=[tool(desk.look_up), tool(send_email)],
)

if __name__ == "__main__":
    print(agent.kickoff(desk.QUESTION))
