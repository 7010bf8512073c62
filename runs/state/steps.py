"""The folded state of one durable call, and of the gates that it met."""

from dataclasses import dataclass, field, fields, replace
from datetime import datetime, timedelta
from decimal import Decimal
from typing import NamedTuple

from holdshort.runs.enums import GateKind, GateStatus, StepKind, StepStatus, Verdict, WaitsOn
from holdshort.runs.state import payloads
from holdshort.runs.state.entries import Entry
from holdshort.runs.values import Json, dumps, plain, same

COMPLETED = StepStatus.COMPLETED  # looking up an enum's member is a large part of the time to fold a step


class Attempt(NamedTuple):
    seq: int
    at: datetime  # when it ended
    body: payloads.StepCompleted | payloads.AttemptFailed


@dataclass(slots=True)
class GateRecord:
    opened: payloads.GateOpened
    opened_at: datetime
    status: GateStatus = GateStatus.OPEN
    settled_at: datetime | None = None
    decided: payloads.Decided | None = None  # the decision that settled it
    by: str = ""

    @property
    def verdict(self) -> Verdict | None:
        """The verdict that the run must act on. Approving another person's edit counts as an edit."""
        if self.decided is None:
            return None
        edited = self.decided.verdict == Verdict.APPROVE and self.status == GateStatus.EDITED
        return Verdict.EDIT if edited else Verdict(self.decided.verdict)

    @property
    def author(self) -> dict[str, str]:
        """Who settled the gate, and why. If others approved an edit, this is the editor."""
        assert self.decided is not None
        earlier = self.decided.edit if self.verdict == Verdict.EDIT else None
        return earlier or {"by": self.by, "reason": self.decided.reason}


@dataclass(slots=True)
class Step:
    number: int
    name: str
    kind: StepKind
    first_at: datetime  # the time of its first entry
    first_ms: float = 0  # how long it had worked by then
    first_seq: int = 0
    call: str = ""  # in an async workflow, its key: see `payloads.Attempted`
    status: StepStatus = StepStatus.RUNNING
    ended_at: datetime | None = None
    end: payloads.Mark | None = None
    preview: dict[str, Json] = field(default_factory=dict)
    arguments: Json = None  # encoded and in full, if they are kept. An action's are those that will run
    output: Json = None
    error: payloads.Error | None = None
    source: str = ""
    until: datetime | None = None  # the end of its wait or backoff
    attempts: list[Attempt] = field(default_factory=list)
    gates: list[GateRecord] = field(default_factory=list)
    gate: GateRecord | None = None  # the one that is open, or whose edit a worker has yet to check
    set_aside_by: int | None = None  # the seq of the rewind
    shared_versions: tuple[int, ...] = ()  # the ids of those that it wrote
    unverified: bool = False  # it has a result, which its `verify` has yet to accept
    discarded: bool = False  # it was set aside because it relied on a result that `verify` rejected
    # Actions only
    proposal: payloads.ActionProposed | None = None
    cleared: bool = False
    effect: str | None = None
    calling: bool = False
    repeatable: bool = False  # its last call was an idempotent one
    doubt: payloads.Error | None = None
    waived: tuple[str, ...] = ()

    @property
    def started_at(self) -> datetime:
        return self.first_at - timedelta(milliseconds=self.first_ms)

    @property
    def finished(self) -> bool:
        """Whether the step has an outcome, with which a replay is answered."""
        return self.end is not None

    @property
    def branch(self) -> str:
        """The path of the task that made the call, which is empty for the workflow's own."""
        return self.call.partition("#")[0]

    @property
    def is_fired_timer(self) -> bool:
        return (self.kind, self.name, self.status) == (StepKind.SLEEP, "timer", COMPLETED)

    @property
    def retry_wait(self) -> WaitsOn:
        """What the step waits for between two attempts."""
        return WaitsOn.RATE_LIMIT if self.error and self.error["type"] == "RetryAfter" else WaitsOn.BACKOFF

    @property
    def failures(self) -> int:
        return sum(isinstance(a.body, payloads.AttemptFailed) and not a.body.free for a in self.attempts)

    @property
    def last_failure(self) -> payloads.AttemptFailed | None:
        last = self.attempts[-1].body if self.attempts else None
        return last if isinstance(last, payloads.AttemptFailed) else None

    @property
    def reads(self) -> list[str]:
        return list(dict.fromkeys(read for attempt in self.attempts for read in attempt.body.reads))

    @property
    def shared_reads(self) -> list[payloads.SharedRead]:
        """The versions of shared entries that it read, in any attempt."""
        reads = (read for attempt in self.attempts for read in attempt.body.shared_reads)
        return list({read["id"]: read for read in reads if read["id"]}.values())

    @property
    def shown_arguments(self) -> dict[str, Json]:
        return self.preview if self.arguments is None else dict(plain(self.arguments))

    @property
    def work(self) -> timedelta:
        """The time spent in its calls, without waits."""
        return timedelta(milliseconds=sum(attempt.body.ms for attempt in self.attempts))

    @property
    def editor(self) -> GateRecord | None:
        """The gate at which an action got the arguments that it has, if they are not the proposed ones."""
        if self.proposal is None or same(self.proposal.arguments, self.arguments):
            return None
        edits = (gate for gate in reversed(self.gates) if gate.verdict == Verdict.EDIT)
        return next((gate for gate in edits if gate.opened.type == GateKind.ACTION), None)

    @property
    def demands(self) -> list[dict[str, Json]]:
        """The approvals that were needed at its gates."""
        return [demand for gate in self.gates if gate.decided for demand in gate.decided.demands]

    def finish(self, entry: Entry, status: StepStatus, output: Json = None) -> None:
        self.status, self.output, self.ended_at = status, output, entry.at
        self.end = (entry.run, entry.seq, entry.hash)
        self.gate, self.calling = None, False
        if status is COMPLETED:
            self.error = self.doubt = None

    def failed(self, entry: Entry, body: payloads.AttemptFailed) -> None:
        self.error, self.calling, self.status = body.error, False, StepStatus.WAITING
        self.until = datetime.fromisoformat(body.retry_at) if body.retry_at else None
        if body.possibly_done:
            self.doubt = body.error
        if body.final:
            self.finish(entry, StepStatus.FAILED)

    @property
    def attachments(self) -> list[Json]:
        """What all its attempts have attached, each once."""
        return list({dumps(each): each for attempt in self.attempts for each in attempt.body.attachments}.values())

    def verified(self, body: payloads.Verified) -> None:
        """Adds what `verify` did to the attempt whose result it judged."""
        attempt = self.attempts[-1]
        done, report = attempt.body, attempt.body.report | body.report
        for figure in {"tokens", "cost"} & done.report.keys() & body.report.keys():
            total = Decimal(str(done.report[figure])) + Decimal(str(body.report[figure]))
            report[figure] = float(total) if figure == "cost" else int(total)
        parts = ("ms", "reads", "shared_reads", "logs", "attachments")
        joined = {name: getattr(done, name) + getattr(body, name) for name in parts}
        self.attempts[-1] = attempt._replace(body=replace(done, report=report, **joined))
        self.unverified = self.unverified and not body.passed

    def reject(self, failure: payloads.AttemptFailed) -> payloads.AttemptFailed:
        """Takes the unverified result back, and returns its attempt as the failure that it turned out to be."""
        done = self.attempts.pop().body
        self.unverified, self.end, self.ended_at, self.output, self.source = False, None, None, None, ""
        return replace(failure, **{part.name: getattr(done, part.name) for part in fields(payloads.Attempted)})

    def held(self, gate: GateRecord) -> None:
        self.gates.append(gate)
        self.gate, self.status = gate, StepStatus.WAITING
        if gate.opened.type == GateKind.ACTION:
            self.arguments, self.cleared = gate.opened.arguments, False

    def decided(self, entry: Entry, gate: GateRecord) -> None:
        """Applies a verdict that needs none of the user's code. An edit waits for a worker to check it."""
        if gate.verdict == Verdict.SKIP:
            self.finish(entry, StepStatus.SKIPPED)
        elif gate.verdict == Verdict.APPROVE:
            self.gate = None
            if gate.opened.type == GateKind.ACTION:
                self.cleared = True
            elif gate.opened.type == GateKind.IN_DOUBT:
                self.cleared, self.doubt = True, None
            elif gate.opened.type == GateKind.DRIFT:
                self.waived += (gate.opened.context["guard"],)
            elif gate.opened.type == GateKind.REVIEW:
                self.finish(entry, COMPLETED, self.attempts[-1].body.output)
