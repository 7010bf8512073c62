import asyncio
import os

from celery import current_app
from celery.result import EagerResult
from django.db import connection, transaction
from shop.models import Order
from shop.workflows import refund

import holdshort as hs


@hs.step
async def count_async() -> int:
    return await Order.objects.acount()


@hs.step
def count_plain() -> int:
    return Order.objects.count()


@hs.step
def celery_app() -> str:
    """Waits for a result, which Celery refuses in a worker of its own."""
    return EagerResult("id", current_app.main, "SUCCESS").get()


@hs.workflow
async def census() -> list:
    return list(await asyncio.gather(count_async.aio(), count_plain.aio(), celery_app.aio()))


@hs.step(retries=1, backoff="0.01s")
def careless() -> int:
    """Leaves its connection broken at the first attempt."""
    count = Order.objects.count()
    if hs.attempt().number == 1:
        connection.connection.close()
        if connection.vendor == "postgresql":
            Order.objects.count()
        raise ConnectionError
    with transaction.atomic():
        refund.using(id="undone").start(1)
        transaction.set_rollback(True)
    refund.using(id="from-a-step").start(1)
    return count


@hs.workflow
def rough() -> int:
    return careless()


@hs.step
def process_id() -> int:
    Order.objects.count()
    return os.getpid()


@hs.workflow
def whose() -> int:
    return process_id()
