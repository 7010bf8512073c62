from celery import shared_task
from django.core.mail import send_mail

from shop.models import Order


@shared_task
def send_receipt(order_id: int) -> None:
    order = Order.objects.get(id=order_id)
    send_mail(f"Order {order.id} is refunded", f"{order.total} is on its way.", None, [order.customer.email])
