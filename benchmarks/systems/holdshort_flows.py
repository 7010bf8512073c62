"""The benchmarks' workflows, as Holdshort's workers load them."""

import threading

import holdshort as hs
from benchmarks.systems import do_work, mark_of, must_hang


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
