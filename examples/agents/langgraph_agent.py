"""A LangChain agent as its author wrote it, with no thought of Holdshort."""

from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_openai import ChatOpenAI

from holdshort.examples.agents import desk

graph = create_agent(
    ChatOpenAI(model=desk.MODEL),
    tools=[desk.look_up, desk.send_email],
    system_prompt=desk.INSTRUCTIONS,
    middleware=[HumanInTheLoopMiddleware({"send_email": True})],
)
