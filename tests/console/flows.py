"""Workflows that give the console something to show."""

import logging
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

import holdshort as hs
from tests.support.waits import until

HOSTILE = "<img src=/x onerror=alert(1)><script>alert(2)</script>\"'{{7*7}}{}</textarea>\u202egpj.exe\u200b"


class Line(BaseModel):
    item: str
    count: int = 1
    tags: list[str] = []


class Shipment(BaseModel):
    lines: list[Line]
    price: Decimal
    weight: float
    speed: Literal["slow", "fast"]
    insured: bool
    day: date
    at: datetime
    note: str
    serial: int
    gift: Line | None = None
    code: str | None = None


SHIPMENT = Shipment(
    lines=[Line(item="desk", tags=["oak"]), Line(item="lamp", count=2)],
    price=Decimal("12345678901234567890.10"),
    weight=0.1 + 0.2,
    speed="slow",
    insured=False,
    day=date(2030, 1, 31),
    at=datetime(2030, 1, 31, 9, 0, 0, 123456, tzinfo=UTC),
    note="\nDear Sam,\r\n  it is on its way.\rBye \x00 ",
    serial=2**70 + 1,
)


@hs.action(title="Ship to {to}")
def ship(to: str, shipment: Shipment) -> Shipment:
    return shipment


@hs.workflow
def shipping() -> Shipment:
    return ship("Sam", SHIPMENT)


@hs.workflow
def greeting(name: str, times: int = 2, loud: bool = False, price: Decimal | None = None) -> list:
    return [name, times, loud, price]


@hs.workflow
def asking() -> int:
    return hs.ask("How many boxes?", answer=int)


@hs.step
def gossip(text: str) -> dict:
    hs.memory.put(text.replace("\u202e", "").replace("\u200b", ""), text)
    hs.instructions(text)
    hs.report(said=text, cost=0.25)
    logging.getLogger(__name__).warning(text)
    patch = f"--- a\n+++ b\n@@ -1 +1 @@\n-{text}\n+{text}"
    return {text: text, "chat": [{"role": text, "content": text}], "table": [{text: text}], "patch": patch}


@hs.step
def remember(text: str) -> None:
    hs.memory.search(text)


@hs.action(title="Post {text}")
def post(text: str, extra: dict) -> str:
    return text


@hs.step
def complain(text: str) -> None:
    raise ValueError(text)


@hs.workflow
def hostile(text: str) -> None:
    extra = gossip(text)
    remember(text)
    post(text, extra)
    hs.ask(text)
    complain(text)


@hs.step
def count(number: int) -> int:
    return number


@hs.workflow
def counting(steps: int) -> int:
    total = sum(count(number) for number in range(steps))
    hs.wait_for("go")
    return count(total)


@hs.workflow
def fanning(children: int) -> list:
    return hs.map(count, range(children))


@hs.workflow
def awaiting_delivery() -> None:
    hs.wait_for("paid")
    hs.wait_for("shipped")


@hs.step
def stream(stop_file: str, secret: str) -> None:
    if secret:
        hs.memory.put("patient", secret, sensitive=True)
    for _ in range(50_000):
        hs.progress("flood")
    logging.getLogger("flows").warning("a log line")
    for piece in (HOSTILE, " and ", secret or "a token"):
        hs.progress(piece, end="")
    until(Path(stop_file).exists)


@hs.workflow
def streaming(stop_file: str, sensitive: bool = False) -> None:
    stream(stop_file, "Ms Zed" if sensitive else "")


@hs.workflow
def speculating(stop_file: str) -> None:
    @hs.step(name="guess", verify=lambda _: until(Path(stop_file).exists) and None, speculate=True)
    def guess() -> str:
        return "a guess"

    @hs.action(name="act")
    def act(text: str) -> None:
        pass

    act(guess())


@hs.step
def gather_evidence():
    script = "<script>window.ran = true</script>"
    return (
        hs.attach("a.svg", f'<svg xmlns="http://www.w3.org/2000/svg" width="40" height="40">{script}</svg>'),
        hs.attach("a.html", script),
        hs.attach("a.csv", "item,count\ntape,12"),
    )


@hs.action
def accept_evidence(picture, letter, table): ...


@hs.workflow
def with_evidence():
    accept_evidence(*gather_evidence())
