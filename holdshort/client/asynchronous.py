"""`Client` for asyncio. Each call runs on a thread of its own, so that long waits never hold up other calls."""

import asyncio
import contextvars
import functools
import sys
import threading
from collections.abc import AsyncIterator, Callable, Coroutine
from concurrent.futures import Future
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from holdshort.client import Client, connection

P = ParamSpec("P")
T = TypeVar("T")


async def on_thread(call: Callable[[], T]) -> T:
    """Runs a blocking call of the client on a new thread, and returns its result.

    Cancelling cannot take back a request that has been sent. It stops a wait after its current request.
    """
    sys.audit(connection.REQUEST_EVENT)
    answer, stop, context = Future[T](), threading.Event(), contextvars.copy_context()
    context.run(connection.cancelled.set, stop)

    def run() -> None:
        if answer.set_running_or_notify_cancel():
            try:
                answer.set_result(context.run(call))
            except BaseException as error:
                answer.set_exception(error)

    threading.Thread(target=run, name="holdshort-client", daemon=True).start()
    try:
        return await asyncio.wrap_future(answer)
    finally:
        stop.set()


def _awaitable(
    method: Callable[Concatenate[Client, P], T],
) -> Callable[Concatenate["AsyncClient", P], Coroutine[Any, Any, T]]:
    @functools.wraps(method)
    async def call(self: "AsyncClient", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await on_thread(functools.partial(method, self.sync, *args, **kwargs))

    return call


class AsyncClient:
    """Takes the arguments of `Client`, and has its methods as coroutines. `sync` is the `Client` that it calls."""

    def __init__(self, url: str | None = None, token: str | None = None, **options: Any) -> None:
        self.sync = Client(url, token, **options)
        self.url, self.gated = self.sync.url, self.sync.gated  # `gated` decorates an `async def` as it is

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.close()

    async def export_audit(self, *args: Any, **kwargs: Any) -> AsyncIterator[str]:
        pieces = self.sync.export_audit(*args, **kwargs)
        while (piece := await on_thread(lambda: next(pieces, None))) is not None:
            yield piece

    abort = _awaitable(Client.abort)
    acknowledge = _awaitable(Client.acknowledge)
    acknowledge_rule = _awaitable(Client.acknowledge_rule)
    add_alert_rule = _awaitable(Client.add_alert_rule)
    add_channel = _awaitable(Client.add_channel)
    add_maintenance = _awaitable(Client.add_maintenance)
    add_policy = _awaitable(Client.add_policy)
    add_schedule = _awaitable(Client.add_schedule)
    alert = _awaitable(Client.alert)
    alert_rule = _awaitable(Client.alert_rule)
    alert_rules = _awaitable(Client.alert_rules)
    alerts = _awaitable(Client.alerts)
    ask_for_approval = _awaitable(Client.ask_for_approval)
    assign = _awaitable(Client.assign)
    audit = _awaitable(Client.audit)
    change_alert_rule = _awaitable(Client.change_alert_rule)
    change_channel = _awaitable(Client.change_channel)
    change_policy = _awaitable(Client.change_policy)
    change_schedule = _awaitable(Client.change_schedule)
    channel = _awaitable(Client.channel)
    channels = _awaitable(Client.channels)
    close = _awaitable(Client.close)
    decide = _awaitable(Client.decide)
    decide_many = _awaitable(Client.decide_many)
    delete_alert_rule = _awaitable(Client.delete_alert_rule)
    delete_channel = _awaitable(Client.delete_channel)
    delete_maintenance = _awaitable(Client.delete_maintenance)
    delete_policy = _awaitable(Client.delete_policy)
    delete_schedule = _awaitable(Client.delete_schedule)
    deliveries = _awaitable(Client.deliveries)
    download = _awaitable(Client.download)
    export_policies = _awaitable(Client.export_policies)
    gate = _awaitable(Client.gate)
    gates = _awaitable(Client.gates)
    import_policies = _awaitable(Client.import_policies)
    journal = _awaitable(Client.journal)
    maintenance = _awaitable(Client.maintenance)
    memory = _awaitable(Client.memory)
    memory_difference = _awaitable(Client.memory_difference)
    memory_history = _awaitable(Client.memory_history)
    memory_lineage = _awaitable(Client.memory_lineage)
    memory_readers = _awaitable(Client.memory_readers)
    pause = _awaitable(Client.pause)
    pause_schedule = _awaitable(Client.pause_schedule)
    policies = _awaitable(Client.policies)
    policy = _awaitable(Client.policy)
    poll = _awaitable(Client.poll)
    preview_alert_rule = _awaitable(Client.preview_alert_rule)
    preview_policy = _awaitable(Client.preview_policy)
    replace_alert_rule = _awaitable(Client.replace_alert_rule)
    replace_policy = _awaitable(Client.replace_policy)
    report_result = _awaitable(Client.report_result)
    request = _awaitable(Client.request)
    resume = _awaitable(Client.resume)
    resume_schedule = _awaitable(Client.resume_schedule)
    retract_memory = _awaitable(Client.retract_memory)
    retry = _awaitable(Client.retry)
    reveal = _awaitable(Client.reveal)
    reveal_scope = _awaitable(Client.reveal_scope)
    rollback = _awaitable(Client.rollback)
    run = _awaitable(Client.run)
    run_schedule = _awaitable(Client.run_schedule)
    runs = _awaitable(Client.runs)
    schedule = _awaitable(Client.schedule)
    schedules = _awaitable(Client.schedules)
    scopes = _awaitable(Client.scopes)
    send_event = _awaitable(Client.send_event)
    shared_memory = _awaitable(Client.shared_memory)
    start = _awaitable(Client.start)
    steps = _awaitable(Client.steps)
    test_channel = _awaitable(Client.test_channel)
    verify_audit = _awaitable(Client.verify_audit)
    wait = _awaitable(Client.wait)
    wait_for_clearance = _awaitable(Client.wait_for_clearance)
    wait_for_decision = _awaitable(Client.wait_for_decision)
    withdraw = _awaitable(Client.withdraw)
    workflows = _awaitable(Client.workflows)
    write_memory = _awaitable(Client.write_memory)
