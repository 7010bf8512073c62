"""Pays a made-up supplier. The gate shows the invoice and the order, and the approval is bound to those files.

holdshort run pay_invoice --app holdshort.examples.invoice --input '{"number": "2041"}'
"""

import csv
import io
from decimal import Decimal
from html import escape

import holdshort as hs

SUPPLIER = "Example Paper Ltd"
LINES = [("Paper, A4", 120, Decimal("4.20")), ("Toner", 6, Decimal("61.00")), ("Delivery", 1, Decimal("35.00"))]
TOTAL = sum((quantity * price for _, quantity, price in LINES), Decimal())


@hs.step
def fetch_invoice(number: str) -> hs.Attachment:
    """Draws the invoice. A real step would download it, or take it from an email."""
    rows = [(f"{quantity} of {item}", f"{quantity * price:,}") for item, quantity, price in LINES]
    rows = [(SUPPLIER, f"Invoice {escape(number)}"), ("", ""), *rows, ("", ""), ("To pay within 30 days", f"{TOTAL:,}")]
    text = "".join(
        f'<text x="30" y="{44 + 26 * n}">{left}</text><text x="490" y="{44 + 26 * n}" text-anchor="end">{right}</text>'
        for n, (left, right) in enumerate(rows)
    )
    frame = '<rect width="520" height="230" fill="#fdfbf5"/><path d="M30 60h460M30 174h460" stroke="#999"/>'
    picture = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="520" height="230" font-family="serif">{frame}{text}</svg>'
    )
    return hs.attach("invoice.svg", picture)


@hs.step
def fetch_order(number: str) -> hs.Attachment:
    table = io.StringIO()
    csv.writer(table).writerows([("Item", "Ordered", "Unit price"), *LINES])
    return hs.attach("order.csv", table)


@hs.action(category="payment", title="Pay {amount:,} to {supplier}")
def pay_supplier(supplier: str, amount: Decimal, invoice: hs.Attachment, order: hs.Attachment) -> str:
    with invoice.open() as file:  # exactly the bytes that the approver saw
        return f"Paid {amount}, and filed {len(file.read()):,} bytes of {invoice.name}"


@hs.workflow(team="finance")
def pay_invoice(number: str) -> str:
    """Pays an invoice, once someone in finance has compared it with the order."""
    paid = pay_supplier(SUPPLIER, TOTAL, fetch_invoice(number), fetch_order(number))
    return f"skipped: {paid.reason}" if isinstance(paid, hs.Skipped) else paid
