"""A generator that a workflow leaves unfinished is closed as part of that workflow, at the same place on every pass."""

import asyncio
import gc  # noqa: TID251 - to collect at a known place
from contextlib import suppress

import pytest

import holdshort as hs

pytestmark = [pytest.mark.once, pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")]

done = []


@pytest.fixture(autouse=True)
def _without_the_collector():
    done.clear()
    gc.disable()
    yield
    gc.enable()


@hs.step
async def note(what: str) -> str:
    done.append(what)
    return what


@hs.step(retries=0)
async def fail() -> None:
    raise ValueError("no")


@hs.action
def pay(to: str) -> None:
    done.append(f"paid {to}")


async def rows(*cleanup, lock=None):
    async with lock or asyncio.Lock():
        try:
            yield "Ada"
            yield "Bob"
        finally:
            for what in cleanup:
                await note(what)


def recorded(run):
    return [step.output or step.name for step in run.steps]


def test_parking_inside_a_generator_does_not_run_its_cleanup(holdshort):
    @hs.workflow
    async def paying() -> None:
        kept = rows("release")
        async for name in kept:
            await pay.aio(name)

    run = holdshort.start(paying)
    run.gate.approve()
    gc.collect()
    assert done == ["paid Ada"]
    run.gate.approve()
    assert (run.status, done) == ("completed", ["paid Ada", "paid Bob", "release"])


def test_parking_inside_a_plain_generator_does_not_run_its_cleanup(holdshort):
    @hs.step
    def release() -> None:
        done.append("release")

    def names():
        try:
            yield "Ada"
        finally:
            release()

    @hs.workflow
    def paying() -> None:
        kept = names()
        for name in kept:
            pay(name)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("sys.unraisablehook", lambda _: None)  # Python can only log the refusal of the cleanup's call
        run = holdshort.start(paying)
        gc.collect()
    assert done == []
    run.gate.approve()
    assert (run.status, done) == ("completed", ["paid Ada", "release"])


def test_parking_frees_what_a_generator_holds(holdshort):
    lock = asyncio.Lock()

    @hs.workflow
    async def paying() -> None:
        kept = [rows(lock=lock)]
        kept.append(kept)
        await pay.aio(await anext(kept[0]))

    assert (holdshort.start(paying).status, lock.locked()) == ("waiting", False)


def test_the_whole_cleanup_follows_a_break(holdshort):
    @hs.workflow
    async def first() -> None:
        lock = asyncio.Lock()
        async for _ in rows("flush", "release", lock=lock):
            break
        async with lock:
            await pay.aio("Ada")

    run = holdshort.start(first)
    run.gate.approve()
    assert (run.status, done) == ("completed", ["flush", "release", "paid Ada"])
    assert recorded(run) == ["flush", "release", "pay"]


def test_a_run_ends_only_after_the_cleanup_that_follows_its_return(holdshort):
    async def names():
        try:
            yield "Ada"
        finally:
            await asyncio.gather(pay.aio("Bob"), note("release"))

    @hs.workflow
    async def first() -> str:
        async for name in names():
            return name
        return "nobody"

    run = holdshort.start(first)
    run.gate.approve()
    assert (run.output, done) == ("Ada", ["release", "paid Bob"])


def test_a_cleanup_that_can_never_finish_does_not_keep_the_run_from_ending(holdshort):
    async def names():
        try:
            yield "Ada"
        finally:
            await asyncio.Event().wait()

    @hs.workflow
    async def first() -> str:
        async for name in names():
            return name
        return "nobody"

    assert holdshort.start(first).output == "Ada"


def test_a_failed_step_does_not_keep_the_generator_that_it_ended(holdshort):
    async def read(lock):
        kept = rows("release", lock=lock)
        async for _ in kept:
            await fail()

    @hs.workflow
    async def reading() -> None:
        with suppress(hs.StepFailed):
            await read(lock := asyncio.Lock())
        async with lock:
            await pay.aio("Ada")

    run = holdshort.start(reading)
    run.gate.approve()
    assert (run.status, done) == ("completed", ["release", "paid Ada"])


@pytest.mark.parametrize("collects", [(True, False), (False, True)])
def test_generators_in_a_cycle_are_closed_at_the_end_whenever_the_collector_runs(holdshort, collects):
    passes = iter(collects)

    @hs.workflow
    async def reading() -> None:
        cycle = [rows("older"), rows("newer")]
        cycle.append(cycle)
        await anext(cycle[0]), await anext(cycle[1])
        del cycle
        if next(passes):
            gc.collect()
        await pay.aio("Ada")

    run = holdshort.start(reading)
    run.gate.approve()
    assert (run.status, recorded(run)) == ("completed", ["pay", "older", "newer"])


def test_a_task_that_outlasts_its_cancellations_makes_no_call_when_it_is_collected(holdshort):
    @hs.workflow
    async def stubborn() -> None:
        async def wait():
            try:
                while True:
                    with suppress(asyncio.CancelledError):
                        await asyncio.Event().wait()
            finally:
                await note("release")

        await asyncio.gather(wait(), pay.aio("Ada"))

    assert holdshort.start(stubborn).status == "waiting"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("sys.unraisablehook", (refusals := []).append)
        gc.collect()
    assert (done, ["belongs to no run" in str(each.exc_value) for each in refusals]) == ([], [True])
