"""Python finalizes an object in whatever code is running, which must not change that code's run."""

import asyncio
import gc  # noqa: TID251 - to collect at a known place
import socket
import threading

import openai
import pytest

import holdshort as hs

pytestmark = [pytest.mark.once, pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")]

leftovers, done = [], []


@pytest.fixture(autouse=True)
def _forget():
    leftovers.clear(), done.clear()


def collect():
    """Finalizes the leftovers, as the collector may do at any time."""
    garbage = [*leftovers]
    garbage.append(garbage)
    leftovers.clear()
    del garbage
    gc.collect()


@hs.step
async def fetch(item: str) -> str:
    done.append(item)
    return item


@hs.action
def pay(to: str) -> str:
    return f"paid {to}"


@hs.workflow
async def fetch_and_pay(finalize: str) -> str:
    {"collector": collect, "last reference": leftovers.clear}[finalize]()
    await asyncio.gather(fetch.aio("a"), fetch.aio("b"))
    return await pay.aio("Ada")


def unclosed_client():
    return openai.AsyncOpenAI(api_key="none", base_url="http://127.0.0.1:9")  # its finalizer starts a task


class Finalized:
    def __init__(self, work):
        self.work = work

    def __del__(self):
        self.work()


LEFTOVERS = {
    "task": unclosed_client,
    "timer": lambda: Finalized(lambda: asyncio.get_running_loop().call_later(1, list)),
    "I/O": lambda: Finalized(lambda: socket.getaddrinfo("127.0.0.1", 9)),
}


@pytest.mark.parametrize("finalize", ["collector", "last reference"])
@pytest.mark.parametrize("uses", LEFTOVERS)
def test_a_finalizer_in_one_pass_does_not_change_the_next(holdshort, finalize, uses):
    leftovers.append(LEFTOVERS[uses]())

    run = holdshort.start(fetch_and_pay, finalize)
    assert (run.error, leftovers) == (None, [])
    run.gate.approve()

    assert (run.error, run.output) == (None, "paid Ada")
    assert sorted(step.name for step in run.steps) == ["fetch", "fetch", "pay"]


def test_the_body_does_not_wait_for_a_thread_that_a_finalizer_starts(holdshort, request):
    finish, helpers = threading.Event(), []
    request.addfinalizer(finish.set)
    leftovers.append(Finalized(threading.Thread(target=finish.wait).start))

    @hs.workflow
    async def collecting() -> None:
        collect()
        helpers.extend(asyncio.get_running_loop().helpers)
        finish.set()

    assert (holdshort.start(collecting).status, leftovers, helpers) == ("completed", [], [])


def leave_unfinished(holdshort, call):
    """Parks a run inside a generator, whose `finally` makes the call once the generator is collected."""

    async def pages():
        try:
            yield 1
        finally:
            await call()

    @hs.workflow
    async def reading() -> None:
        leftovers.append(reader := pages())
        await anext(reader)
        await hs.ask.aio("Go on?")

    assert holdshort.start(reading).status == "waiting"


@pytest.mark.parametrize("call", [lambda: pay.aio("Bob"), lambda: fetch.aio("c")], ids=["action", "step"])
def test_what_one_run_left_unfinished_makes_no_call_in_another(holdshort, call):
    leave_unfinished(holdshort, call)

    run = holdshort.start(fetch_and_pay, "collector")

    assert [gate.arguments for gate in run.gates] == [{"to": "Ada"}]
    assert (sorted(done), leftovers) == (["a", "b"], [])


def test_what_one_run_left_unfinished_fails_no_step_of_another(holdshort):
    leave_unfinished(holdshort, lambda: pay.aio("Bob"))

    @hs.step
    def tidy() -> None:
        collect()

    @hs.workflow
    def tidying() -> None:
        tidy()

    assert (holdshort.start(tidying).error, leftovers) == (None, [])
