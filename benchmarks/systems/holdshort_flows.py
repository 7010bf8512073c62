"""The benchmarks' workflows, as Holdshort's workers load them."""

import secrets
import threading

import holdshort as hs
from benchmarks.systems import Marks


@hs.step
def work(mark: str = "", size: int = 0, earlier: list[str] | None = None) -> str:
    if mark:
        Marks().leave(mark)
    return secrets.token_urlsafe(size)[:size] if size else ""


@hs.action
def act() -> None:
    Marks().leave("decided")


@hs.step
def hang() -> None:
    marks = Marks()
    if marks.times("stuck"):
        marks.leave("moved")
    else:
        marks.leave("stuck")
        threading.Event().wait()


@hs.step
def note(number: int) -> int:
    hs.memory.put(f"fact {number % 100}", number)
    return number


@hs.workflow
def chain(steps: int, size: int = 0, transcript: bool = False) -> None:
    results: list[str] = []
    for number in range(steps):
        mark = "first" if number == 0 else "last" if number == steps - 1 else ""
        results.append(work(mark, size, results if transcript else None))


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
