from decimal import Decimal

import holdshort as hs
from shop.models import Order
from shop.tasks import send_receipt


@hs.step
async def amount_paid(order_id: int) -> Decimal:
    return (await Order.objects.aget(id=order_id)).total


@hs.action(category="payment", title="Refund {amount} on order {order_id}")
def pay_back(order_id: int, amount: Decimal) -> None:
    Order.objects.filter(id=order_id).update(status="refunded")
    send_receipt.delay(order_id)


@hs.workflow
def refund(order_id: int) -> None:
    pay_back(order_id, amount_paid(order_id))
