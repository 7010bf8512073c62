"""Buying supplies, a child run for each item. A changed price stops at a drift gate, and a lost answer is in doubt.

holdshort run restock --app holdshort.examples.restock --input '{"wanted": {"paper": 40, "toner": 2}}'
"""

from dataclasses import dataclass
from decimal import Decimal

from pydantic import PositiveInt

import holdshort as hs
from holdshort.examples import supplier
from holdshort.examples.supplier import Item


@dataclass
class Line:
    item: Item
    quantity: PositiveInt


# Far shorter than a real quote lasts, so that you can watch one expire. A lower price is no reason to stop.
@hs.step(fresh_for="2s", still_holds=lambda old, new: new <= old)
def get_quote(item: Item) -> Decimal:
    return supplier.price(item)


def cancel_order(result: str, item: Item, quantity: int, unit_price: Decimal) -> None:
    supplier.cancel(result)


@hs.action(category="purchase", title="Order {quantity} × {item} at {unit_price}", undo=cancel_order, timeout="30s")
def place_order(item: Item, quantity: PositiveInt, unit_price: Decimal) -> str:
    return supplier.order(item, quantity, unit_price)


@hs.workflow
def buy(line: Line) -> str:
    """Get a quote for one item, and order at that price."""
    number = place_order(line.item, line.quantity, get_quote(line.item))
    return f"not ordered: {number.reason}" if isinstance(number, hs.Skipped) else number


@hs.workflow
def restock(wanted: dict[Item, PositiveInt]) -> dict[Item, str]:
    """Buy these quantities, three items at a time."""
    numbers = hs.map(buy, [Line(item, quantity) for item, quantity in wanted.items()], concurrency=3)
    return dict(zip(wanted, numbers, strict=True))
