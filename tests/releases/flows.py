"""The code of the kept databases' runs. Those replay against it, so add to it, but change nothing."""

from dataclasses import dataclass
from datetime import date
from decimal import Decimal

import holdshort as hs


@dataclass
class Quote:
    amount: Decimal
    day: date


@hs.step(sensitive="pii")
def look_up() -> str:
    return "secret"


@hs.step
def quote() -> Quote:
    hs.memory.put("quoted", (1, {"a"}))
    return Quote(Decimal("1.10"), date(2030, 1, 31))


@hs.action(undo=lambda result, amount: None, title="Pay {amount}")
def pay(amount: Decimal) -> str:
    return f"paid {amount}"


@hs.workflow
def kept(then: str = "") -> str:
    paid = pay(quote().amount)
    if then == "sleep":
        hs.sleep("1h")
    elif then == "event":
        hs.wait_for("go")
    elif then == "children":
        hs.map(pay, [Decimal(2), Decimal(3)], concurrency=1)
    elif then == "secret":
        look_up()
        hs.ask("Sure?")
    return paid or "skipped"
