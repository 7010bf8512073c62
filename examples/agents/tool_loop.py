"""A model that calls tools until it has an answer. Set OPENAI_API_KEY, or OPENAI_BASE_URL, and OPENAI_MODEL.

holdshort run research --app holdshort.examples.agents.tool_loop
"""

import holdshort as hs
from holdshort.examples.agents import desk
from holdshort.integrations.openai import Agent

look_up = hs.step(desk.look_up)
send_email = hs.action(desk.send_email, category="email", title="Email {to}: {subject}")

agent = Agent(desk.MODEL, instructions=desk.INSTRUCTIONS, tools=[look_up, send_email])


@hs.workflow
def research(question: str = desk.QUESTION) -> str:
    """Research a question, and email the answer."""
    return agent.run(question)
