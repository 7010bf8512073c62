"""The benchmarks' workflows, as Holdshort's workers load them."""

import asyncio
import threading
import time

import holdshort as hs
from benchmarks.systems import CALLS, MODEL_SECONDS, do_work, mark_of, must_hang


@hs.step
def work(mark: str = "", size: int = 0, earlier: list[str] | None = None) -> str:
    return do_work(mark, size)


@hs.action
def act() -> None:
    do_work("decided")


@hs.step
def hang() -> None:
    if must_hang():
        threading.Event().wait()


@hs.step
def note(number: int) -> int:
    hs.memory.put(f"fact {number % 100}", number)
    return number


@hs.workflow
def chain(steps: int, size: int = 0, transcript: bool = False) -> None:
    results: list[str] = []
    for number in range(steps):
        results.append(work(mark_of(number, steps), size, results if transcript else None))


@hs.workflow
def chains(runs: int, steps: int) -> None:
    hs.map(chain, [steps] * runs)


@hs.step
async def async_work(mark: str = "") -> str:
    return do_work(mark)


@hs.workflow
async def async_chain(steps: int) -> None:
    for number in range(steps):
        await async_work.aio(mark_of(number, steps))


@hs.step
def model() -> None:
    time.sleep(MODEL_SECONDS)


@hs.step
async def async_model() -> None:
    await asyncio.sleep(MODEL_SECONDS)


@hs.workflow
def agent() -> None:
    for _ in range(CALLS):
        model()


@hs.workflow
async def async_agent() -> None:
    for _ in range(CALLS):
        await async_model.aio()


@hs.workflow
def gated(steps: int) -> None:
    for _ in range(steps):
        work()
    act()


@hs.workflow
def stuck() -> None:
    hang()


@hs.workflow
def remembering(steps: int) -> None:
    for number in range(steps):
        note(number)


@hs.action(undo=lambda result, number: None)
def send(number: int) -> int:
    return number


@hs.workflow
def gates(count: int) -> None:
    for _ in range(count):
        act()


@hs.workflow
def fan_out(children: int, at_once: int | None = None) -> None:
    hs.map(send, range(children), concurrency=at_once)


def judge(is_right: bool) -> bool:
    time.sleep(1)
    return is_right


async def async_judge(is_right: bool) -> bool:
    await asyncio.sleep(1)
    return is_right


def draft(failures: int) -> bool:
    time.sleep(1)
    return hs.attempt().number > failures


async def async_draft(failures: int) -> bool:
    await asyncio.sleep(1)
    return hs.attempt().number > failures


DRAFTS = {
    (function, speculate): hs.step(
        name=f"{function.__name__}_{speculate}", verify=verify, retries=1, speculate=speculate
    )(function)
    for function, verify in ((draft, judge), (async_draft, async_judge))
    for speculate in (False, True)
}


@hs.workflow
def verified(speculate: bool, failures: int) -> list[bool]:
    return [DRAFTS[draft, speculate](failures) for _ in range(10)]


@hs.workflow
async def async_verified(speculate: bool, failures: int) -> list[bool]:
    return [await DRAFTS[async_draft, speculate].aio(failures) for _ in range(10)]


@hs.workflow
def endless(number: int) -> None:
    for _ in range(3):
        work()
    hs.memory.put("generation", number)
    send(hs.memory.shared("rules").get("limit"))
    hs.continue_as_new(number=hs.wait_for("next"))
