"""A report on any text, in five model calls. A call that has been answered is never paid for again.

holdshort run report --app holdshort.examples.report --input '{"text": "Sales grew 12% in Europe."}'
"""

from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

import holdshort as hs
from holdshort.examples import model, plain_text

QUARTER = (
    "In Q3, sales reached $4.2 million. Revenue in Asia Pacific grew 23%, led by the new Atlas range. "
    "Margins in Europe fell from 31% to 24%, as freight costs climbed. Orders in North America were flat."
)
NO_MODEL = "plain text analysis (no model is configured)"

model_step = hs.step(retries=1, backoff="1s", timeout="5m")


@dataclass
class Section:
    heading: str
    text: str
    by: str


@model_step
def extract_entities(text: str) -> Section:
    return write("Entities", "List the names, places and figures in the text.", text, [], plain_text.entities(text))


@model_step
def classify(text: str, so_far: list[Section]) -> Section:
    return write("Kind", "Give the text's topic and tone in one line.", text, so_far, plain_text.classification(text))


@model_step
def summarise(text: str, so_far: list[Section]) -> Section:
    return write("Summary", "Summarise the text in three sentences.", text, so_far, plain_text.summary(text))


@model_step
def recommend(text: str, so_far: list[Section]) -> Section:
    return write("Recommendations", "Recommend what to do next.", text, so_far, plain_text.recommendations(text))


@model_step
def format_report(text: str, so_far: list[Section]) -> str:
    whole = write("Report", "Format the sections as a Markdown report.", text, so_far, f"# Report\n\n{join(so_far)}")
    authors = dict.fromkeys(section.by for section in [*so_far, whole])
    return f"{whole.text}\n\nWritten by {' and '.join(authors)}."


@hs.workflow
def report(text: Annotated[str, Field(pattern=r"\S")] = QUARTER) -> str:
    """Extract entities, classify, summarise, recommend and format."""
    sections = [extract_entities(text)]
    for step in (classify, summarise, recommend):
        sections.append(step(text, sections))
    return format_report(text, sections)


def write(heading: str, task: str, text: str, so_far: list[Section], without_model: str) -> Section:
    if name := model.name():
        return Section(heading, model.ask(name, hs.instructions(task), f"{text}\n\n{join(so_far)}".strip()), name)
    return Section(heading, without_model, NO_MODEL)


def join(sections: list[Section]) -> str:
    return "\n\n".join(f"## {section.heading}\n\n{section.text}" for section in sections)
