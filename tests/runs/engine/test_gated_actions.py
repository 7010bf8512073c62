from dataclasses import dataclass
from decimal import Decimal

import pytest

import holdshort as hs
from holdshort.runs.entries import first_broken


@dataclass
class Receipt:
    id: str


@hs.step
def assess(order_id: str) -> Decimal:
    return Decimal("480")


@hs.action(category="payment", title="Refund {amount} on {order_id}")
def refund(order_id: str, amount: Decimal) -> Receipt:
    raise AssertionError("stubbed in every test")


@hs.workflow
def handle_refund(order_id: str) -> str:
    receipt = refund(order_id, assess(order_id))
    return f"skipped: {receipt.reason}" if isinstance(receipt, hs.Skipped) else receipt.id


@pytest.fixture
def paid(holdshort):
    return holdshort.stub(refund, returns=[Receipt("r0")]).calls


def test_an_edited_refund_is_paid_once(holdshort, paid):
    run = holdshort.start(handle_refund, order_id="A7")
    holdshort.crash_at("after_effect")
    run.gate.edit(arguments={"amount": Decimal("120")}, reason="over the limit")
    assert run.gate.kind == "in_doubt"
    run.gate.edit(value=Receipt(id="r1"), reason="found in the ledger")
    assert (run.status, run.output) == ("completed", "r1")
    assert paid == [{"order_id": "A7", "amount": Decimal("120")}]
    assert first_broken(run.entries) is None
