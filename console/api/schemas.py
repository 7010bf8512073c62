"""Runs, steps, memory and entries as the API gives them. Values are plain JSON, with decimals as text."""

from datetime import datetime
from typing import Self

from pydantic import BaseModel

from holdshort.approvals.audit import sentences
from holdshort.approvals.run_queries import RunDetail
from holdshort.runs.enums import MemoryKind, Status, StepKind, StepStatus, WaitsOn
from holdshort.runs.queries import memory as memory_queries
from holdshort.runs.queries.pagination import Page
from holdshort.runs.state import entries, memory, steps
from holdshort.runs.state.recall import MemoryReader
from holdshort.runs.values import Json, loads, plain


class Wait(BaseModel):
    kind: WaitsOn
    step: int | None
    name: str
    gate: str | None
    until: str | None
    rate: str | None = None


class Run(BaseModel):
    id: str
    workflow: str
    status: Status
    waiting_on: Wait | None
    input: Json
    output: Json
    error: dict[str, Json] | None
    team: str | None
    parent: str | None
    continued_as: str | None
    continued_from: str | None
    chain: str | None
    generation: int
    cost: float  # what its own steps have reported
    head: int
    step: int
    pause: dict[str, Json] | None
    abort: dict[str, Json] | None
    labels: list[str]
    masked: bool
    started_by: str
    schedule: int | None = None  # the id of the schedule that started it
    created_at: datetime
    since: datetime

    @classmethod
    def of(cls, detail: RunDetail) -> Self:
        run, columns = detail.run, ("id", "workflow", "status", "head", "step", "started_by", "created_at", "since")
        return cls(
            **{name: getattr(run, name) for name in columns},
            **{name: run.lifecycle[name] for name in ("pause", "abort", "labels")},
            **vars(detail.io),
            waiting_on=run.lifecycle["wait"],
            continued_as=run.continued_as or None,
            continued_from=run.continued_from or None,
            chain=run.chain or None,
            team=run.team or None,
            generation=run.generation,
            cost=run.cost,
            parent=run.parent_id,
            schedule=run.schedule,
            masked=detail.masked,
        )


class RunWithCost(Run):
    total_cost: float = 0  # with that of its descendants


class Memory(BaseModel):
    id: str
    key: str
    kind: MemoryKind
    value: Json
    step: int | None
    author: str
    replaces: str | None
    labels: list[str]
    set_aside: bool
    edit: bool  # an operator made it in a retry

    @classmethod
    def of(cls, entry: memory.Memory) -> Self:
        return cls(**{name: getattr(entry, name) for name in cls.model_fields} | {"value": plain(entry.value)})


class Step(BaseModel):
    number: int
    name: str
    kind: StepKind
    status: StepStatus
    attempts: int
    arguments: Json
    output: Json
    error: Json
    reads: list[Memory]
    writes: list[str]
    shared_reads: list[Json]
    shared_writes: list[Json]
    logs: list[Json]
    report: Json
    source: str
    gates: list[str]
    started_at: datetime
    ended_at: datetime | None
    set_aside: bool
    attachments: list[Json]
    unverified: bool
    discarded: bool

    @classmethod
    def of(cls, recall: MemoryReader, step: steps.Step) -> Self:
        last = step.attempts[-1].body if step.attempts else None
        wrote = last.shared_writes if last and step.status == StepStatus.COMPLETED else []
        return cls(
            **{name: getattr(step, name) for name in ("number", "name", "kind", "status", "error", "source")},
            attempts=len(step.attempts) + step.calling,  # an attempt is recorded when it ends
            arguments=step.shown_arguments,
            output=plain(step.output),
            reads=[Memory.of(read) for read in memory_queries.reads(recall, step)],
            writes=[write["key"] for write in last.writes] if last and step.status == StepStatus.COMPLETED else [],
            shared_reads=[{name: part for name, part in read.items() if name != "id"} for read in step.shared_reads],
            shared_writes=[{"scope": write["scope"], "key": write["key"]} for write in wrote],
            unverified=step.unverified and not step.set_aside_by,
            discarded=step.discarded,
            logs=[{"level": level, "text": text} for attempt in step.attempts for level, text in attempt.body.logs],
            attachments=step.attachments,
            report=last.report if last else {},
            gates=[gate.opened.gate for gate in step.gates],
            started_at=step.started_at,
            ended_at=step.ended_at,
            set_aside=step.set_aside_by is not None,
        )


class Entry(BaseModel):
    """A journal entry. Its payload is as it was stored and hashed, so its values carry the tags of their types."""

    run: str
    seq: int
    kind: str
    step: int | None
    actor: str
    at: datetime
    payload: Json
    hash: str
    sentence: str

    @classmethod
    def page(cls, page: Page[entries.Entry]) -> dict[str, Json]:
        items = [
            cls(**entry._asdict() | {"payload": loads(entry.payload)}, sentence=sentences.of(entry))
            for entry in page.items
        ]
        return {"items": items, "next": page.next}
