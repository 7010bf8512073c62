"""The demo's script and guide. The script does only what a user could: it starts runs, approves and rolls back."""

import itertools
import logging
import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress

from django.urls import reverse

from holdshort.approvals import policy_files, run_operations
from holdshort.approvals.access import accounts
from holdshort.approvals.access.models import Role, User
from holdshort.approvals.alerts import rules
from holdshort.approvals.gates import decisions
from holdshort.approvals.gates.models import Gate, Via
from holdshort.console.apps import console_app
from holdshort.console.ui.components import run_url
from holdshort.console.ui.welcome import Tip
from holdshort.examples import model, refund, supplier
from holdshort.runs.db import backend
from holdshort.runs.enums import SYSTEM, GateStatus, Mode, Status, Then, Verdict
from holdshort.runs.errors import Conflict
from holdshort.runs.models import JournalEntry, MemoryVersion, Run
from holdshort.runs.operations.rewind import Rewind
from holdshort.runs.state.payloads import Rewound
from holdshort.runs.values import Json

logger = logging.getLogger(__name__)

SECONDS_BETWEEN_RUNS = 20
MAX_OPEN_GATES = 15
MAX_NEW_RUNS = 300

POLICIES: list[Json] = [
    {"name": "Small refunds", "effect": "allow", "match": {"action": "refund", "arguments": {"amount": {"lt": "50"}}}},
    {
        "name": "Large refunds",
        "effect": "hold",
        "match": {"action": "refund", "arguments": {"amount": {"ge": "200"}}},
        "groups": ["finance"],
        "deadline": "30m",
    },
    {"name": "Files that can be restored", "effect": "allow", "match": {"category": "files"}},
    {
        "name": "Cheap supplies",
        "effect": "allow",
        "match": {"category": "purchase", "arguments": {"unit_price": {"lt": "10"}, "quantity": {"le": "200"}}},
    },
    {"name": "Unsure steps", "effect": "hold", "match": {"confidence_below": 0.6}},
    {"name": "Slow deploys", "effect": "hold", "match": {"workflow": "deploy", "running_over": "3s"}},
]
SLOW_REFUNDS = {"name": "Slow refunds", "condition": "gate_open", "workflow": "handle_refund", "after": "30s"}
COMPLAINTS = ["It came four days late.", "One corner is cracked.", "Two screws are missing."]
TICKETS = [
    "The tracking page has said “with the courier” since Monday.\nWhere is my parcel? We need it by Friday.",
    "Last month's invoice has the same charge on it twice. Could you check?",
]
MEMOS = [
    "Loyal customers get 5% off, as last year.",
    "Sales to loyal customers grew 40% this year, so their discount stays at 5%.",
]


class Script:
    def __init__(self) -> None:
        self._agent = accounts.add_user("shop-agent", role=Role.AGENT, actor=SYSTEM)
        self._admin = accounts.add_user("demo-script", role=Role.ADMIN, actor=SYSTEM)
        self._finance = accounts.add_user("demo-finance", role=Role.OPERATOR, groups=["finance"], actor=SYSTEM)
        self._stopped = threading.Event()
        self._threads: list[threading.Thread] = []
        policy_files.import_(self._admin, POLICIES)
        rules.add(self._admin, SLOW_REFUNDS)

    def start(self) -> None:
        """Starts the script, and returns once the first refund is at its gate, so that the inbox is never empty."""
        self._start("handle_refund", {"order_id": "A7"}, id="refund-A7", memory=refund.STALE_RULE)
        if first := self._gate("refund-A7"):
            console_app().welcome.tips[:] = _tips(first.id)
        scenes = self._start_examples, self._spread_wrong_rule, self._cause_drift_and_doubt, self._start_rollbacks
        for part in (*scenes, self._keep_starting_runs):
            thread = threading.Thread(target=self._run_part, args=[part], name="holdshort-demo", daemon=True)
            thread.start()
            self._threads.append(thread)

    def stop(self) -> None:
        self._stopped.set()
        for thread in self._threads:
            thread.join(timeout=2)

    def _run_part(self, part: Callable[[], None]) -> None:
        try:
            part()
        except Exception:
            logger.exception("A part of the demo has stopped.")
        finally:
            backend.disconnect()

    def _start_examples(self) -> None:
        """Starts runs that show an action, a question, a review, an overrun and a failure, and some that finish."""
        self._start("deploy", {"version": "2.3.0"}, id="deploy-2.3.0")
        self._start("deploy", {"version": "1.9.2", "site": "warehouse", "probes": 24}, id="deploy-warehouse")
        self._start("handle_refund", {"order_id": "A8", "complaint": COMPLAINTS[1]}, id="refund-A8")
        self._start("handle_refund", {"order_id": "A-16"}, id="refund-mistyped")
        self._start("newsletter", {"news": "The Atlas range ships in May."}, id="newsletter-may")
        self._start("research", {"question": "Why did freight costs rise?", "seconds": 8}, id="research-freight")
        self._start("pay_invoice", {"number": "2041"}, id="invoice-2041")
        self._start("restock", {"wanted": {"paper": 500, "tape": 12}}, id="restock-warehouse")
        for number, message in enumerate(
            [TICKETS[0], "Please cancel our plan. It costs too much.", "The courier wants a payment. Is that right?"]
        ):
            self._start("answer_ticket", _ticket(number, message), id=f"ticket-{number + 1}")
        if not model.name():  # with a real model a report costs money, so only the user may start one
            self._start("report", {}, id="report-q3")
        self._approve(self._gate("deploy-2.3.0", kind="action"), "Health checks pass.")
        self._start("deploy", {"version": "2.4.0"}, id="deploy-2.4.0")

    def _spread_wrong_rule(self) -> None:
        """Has one run store a wrong rule, on which three others act. One of their offers goes out."""
        for id, memo in zip(("memo-january", "memo-june"), MEMOS, strict=True):
            self._start("read_memo", {"memo": memo}, id=id)
            self._completes(id)
        for customer, total in (("Acme", "800"), ("Borealis", "2400"), ("Cobalt", "1250")):
            self._start("make_offer", {"customer": customer, "total": total}, id=f"offer-{customer.lower()}")
        self._approve(self._gate("offer-acme"), "They are a loyal customer.")

    def _cause_drift_and_doubt(self) -> None:
        """Opens a drift gate and an in-doubt gate. These top the inbox, so the user gets to decide another first."""
        if not self._user_has_decided():
            return
        supplier.set_silent("labels")
        self._start("restock", {"wanted": {"paper": 40, "toner": 2, "labels": 12}}, id="restock-office")
        toner = self._gate("restock-office", title__contains="toner")
        supplier.set_price("toner", "74.50")
        self._stopped.wait(2)  # for the quote to expire
        self._approve(toner, "We are down to the last cartridge.")
        self._gate("restock-office", title__contains="labels")
        supplier.set_silent("labels", False)

    def _start_rollbacks(self) -> None:
        """Starts two hard rollbacks: one whose undo fails, and one that needs the approvers' agreement."""
        if not self._user_has_decided():
            return
        self._start("buy", {"line": {"item": "boxes", "quantity": 199}}, id="boxes-shipped")
        if self._completes("boxes-shipped"):
            for number, order in supplier.orders().items():
                if order.startswith("199 boxes"):
                    supplier.ship(number)
            self._roll_back("boxes-shipped", "We have boxes enough.")
        self._start("handle_refund", {"order_id": "A12", "complaint": COMPLAINTS[1]}, id="refund-A12")
        self._approve(self._gate("refund-A12"), "The photo shows the crack.", by=self._finance)
        if self._completes("refund-A12"):
            self._roll_back("refund-A12", "The customer wants a new bookcase instead.")

    def _keep_starting_runs(self) -> None:
        new_runs = itertools.islice(_new_runs(), MAX_NEW_RUNS)
        while not self._stopped.wait(SECONDS_BETWEEN_RUNS):
            if Gate.objects.filter(status=GateStatus.OPEN).count() < MAX_OPEN_GATES:
                if not (new_run := next(new_runs, None)):
                    return
                self._start(*new_run)

    def _start(self, workflow: str, input: Json, *, id: str | None = None, memory: Json = None) -> None:
        if not self._stopped.is_set():
            run_operations.start(self._agent, workflow, input, id=id, memory=memory)

    def _gate(self, root: str, **like: str) -> Gate | None:
        gates = Gate.objects.filter(run__in=Run.objects.filter(root=root), **like).order_by("opened_at")
        self._until(gates.exists)
        return gates.first()

    def _user_has_decided(self) -> bool:
        """Waits until the user has decided a gate. Returns False if the demo stops first."""
        scripted = [self._admin.name, self._finance.name]
        by_user = Gate.objects.exclude(status=GateStatus.OPEN).exclude(settled_by__in=scripted)
        return self._until(by_user.exists, every=1, seconds=math.inf)

    def _completes(self, run_id: str) -> bool:
        return self._until(Run.objects.filter(id=run_id, status=Status.COMPLETED).exists)

    def _until(self, holds: Callable[[], bool], *, every: float = 0.05, seconds: float = 30) -> bool:
        deadline = time.monotonic() + seconds
        while not holds():
            if self._stopped.wait(every) or time.monotonic() > deadline:
                return False
        return not self._stopped.is_set()

    def _roll_back(self, run_id: str, reason: str) -> None:
        with suppress(Conflict):  # the user was quicker
            asked = Rewind(reason=reason, from_step=1, mode=Mode.HARD, then=Then.ABORT)
            run_operations.rewind(self._admin, run_id, asked, via=Via.API)

    def _approve(self, gate: Gate | None, reason: str, *, by: User | None = None) -> None:
        if gate and not self._stopped.is_set():
            with suppress(Conflict):  # the user was quicker
                decisions.decide(by or self._admin, gate.id, decisions.Choice(verdict=Verdict.APPROVE, reason=reason))


def _new_runs() -> Iterator[tuple[str, Json]]:
    for round in itertools.count():
        yield "handle_refund", {"order_id": f"A{101 + 2 * round}", "complaint": COMPLAINTS[0]}
        yield "restock", {"wanted": {"boxes": 50 + round, "tape": 6}}
        yield "handle_refund", {"order_id": f"A{102 + 2 * round}", "complaint": COMPLAINTS[round % len(COMPLAINTS)]}
        yield "answer_ticket", _ticket(3 + round, TICKETS[(round + 1) % len(TICKETS)])


def _ticket(number: int, message: str) -> Json:
    return {"sender": f"customer{number + 1}@example.com", "message": message}


def _tips(first_gate: str) -> list[Tip]:
    """Returns what the guide asks a newcomer to try, each with a check of whether they have."""

    def rewound(run_id: str) -> bool:
        return JournalEntry.objects.filter(run=run_id, kind=Rewound.kind).exists()

    return [
        Tip(
            title="Correct a refund",
            story="An agent wants to pay 480.00, misled by a stale rule.",
            url=reverse("holdshort:gate", args=[first_gate]),
            how="The rule in its memory is a promotion that has ended. Choose “Edit and approve”, and make it 120.",
            pages=(reverse("holdshort:gate", args=[first_gate]),),
            ends_on=(run_url("refund-A7"),),
            is_done=Gate.objects.filter(id=first_gate, settled_at__isnull=False).exists,
        ),
        Tip(
            title="Repair a failed run",
            story="It was given a mistyped order. Its earlier work is kept.",
            url=run_url("refund-mistyped"),
            how="Retry from step 2, with the order A16 in place of A-16.",
            pages=(run_url("refund-mistyped"),),
            is_done=lambda: rewound("refund-mistyped"),
        ),
        Tip(
            title="Roll back a deploy",
            story="It has written three files, and each write can be undone.",
            url=f"{run_url('deploy-2.4.0')}?step=1",
            how="At step 1 choose “Roll back to here”, and then “Hard”. The files become those of 2.3.0 again.",
            pages=(run_url("deploy-2.4.0"),),
            is_done=lambda: rewound("deploy-2.4.0"),
        ),
        Tip(
            title="Retract a wrong rule",
            story="One run misread a memo, and three offers rely on it.",
            url=f"{run_url('offer-borealis')}?step=1",
            how="Open the loyalty discount that step 1 read, see who wrote and read it, and choose “Retract”.",
            pages=(
                run_url("offer-borealis"),
                reverse("holdshort:memory-entry"),
                reverse("holdshort:memory-retraction"),
            ),
            is_done=MemoryVersion.objects.filter(retracted_in__isnull=False).exists,
        ),
        Tip(
            title="See who decided what",
            story="Each decision is on record, with the gate as it stood.",
            url=reverse("holdshort:audit"),
            how="Beside a decision, choose “What they saw”.",
            pages=(reverse("holdshort:audit"),),
        ),
    ]
