"""The code of the kept databases' runs. Those replay against it, so add to it, but change nothing."""

import asyncio
import time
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


# From format 2 on

prices = hs.memory.shared("prices")


@hs.step(verify=lambda paper: None, speculate=True)
def scan() -> hs.Attachment:
    return hs.attach("invoice.txt", "1.10")


@hs.step(fresh_for="1m")
def agreed() -> str:
    return "1.10"


@hs.step(rate="1/h")
def limited() -> None: ...


@hs.step
def costly() -> None:
    hs.report(cost=2)


@hs.step
async def endless() -> None:
    hs.report(cost=0.5)
    await asyncio.Event().wait()


@hs.action
def file_away(paper: hs.Attachment, drawer: int = 1) -> str:
    with paper.open() as file:
        return file.read().decode()


@hs.action(timeout=0.05)
def slow() -> None:
    time.sleep(0.3)


@hs.workflow(team="finance", budget="1")
def newer(then: str, day: date | None = None) -> str:
    hs.patched("kept")
    if then == "attachment":
        agreed()
        assert file_away(scan()) == "1.10"
    elif then == "shared":
        prices.put("paper", Decimal(agreed()))
    elif then == "reader":
        pay(prices.get("paper", Decimal(1)))
    elif then == "chain":
        hs.sleep("1s")
        hs.continue_as_new(then="children")
    elif then == "children":
        hs.map(pay, [Decimal(2)])
    elif then == "budget":
        costly(), agreed()
    elif then == "rate":
        limited(), limited()
    elif then == "late":
        slow()
    return "done"


@hs.workflow
async def branches() -> str:
    held = asyncio.create_task(pay.aio(Decimal(4)))
    await hs.wait_for.aio("cancel")
    working = asyncio.create_task(endless.aio())
    await agreed.aio()
    held.cancel(), working.cancel()
    await asyncio.gather(pay.aio(Decimal(5)), pay.aio(Decimal(6)))
    return "done"
