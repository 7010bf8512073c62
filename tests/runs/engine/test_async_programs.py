"""Generated async workflows, with random step times, crashes, decisions and retries, each compared with its replay."""

import asyncio
import os
import random
from collections import Counter
from itertools import count

import pytest

import holdshort as hs
from holdshort.runs.engine.execution import Execution
from holdshort.runs.engine.replay_check import NoClaim
from holdshort.runs.engine.runner import play
from holdshort.runs.journal import store
from holdshort.runs.models import Effect
from holdshort.runs.values import decode

SEEDS = range(int(os.environ.get("ASYNC_PROGRAMS", 12)))
LEAVES = ["fetch", "fetch", "plain", "flaky", "pay", "pay", "ask", "sleep", "uuid", "fail"]
NODES = [
    "sequence",
    "gather",
    "race",
    "as_completed",
    "group",
    "timeout",
    "semaphore",
    "left generator",
    "read generator",
]

effects, passes, numbers, timing = Counter(), [], count(), random.Random(0)


@hs.step
async def fetch(name: str) -> str:
    await asyncio.sleep(timing.random() / 200)
    return f"{name} {next(numbers)}"  # a second call would return something else


@hs.step
def plain(name: str) -> str:
    return f"{name} {next(numbers)}"


@hs.step(retries=2, backoff=0.001)
async def flaky(name: str) -> str:
    if hs.attempt().number == 1:
        raise ValueError(name)
    return f"{name} {next(numbers)}"


@hs.step
async def fail(name: str) -> str:
    raise ValueError(name)


@hs.action
async def pay(name: str) -> str:
    effects[name] += 1
    await asyncio.sleep(timing.random() / 200)
    return f"{name} paid"


def generate(chance, name, depth):
    if depth == 0 or (depth < 3 and chance.random() < 0.25):
        return [chance.choice(LEAVES), name, chance.choice([30, 300]), []]
    parts = [generate(chance, f"{name}.{place}", depth - 1) for place in range(chance.randint(2, 3))]
    return [chance.choice(NODES), name, chance.choice([60, 600]), parts]


async def perform(node, trace):
    kind, name, seconds, parts = node
    try:
        result = await (perform_node(kind, seconds, parts, trace) if parts else perform_leaf(kind, name, seconds))
    except* hs.StepFailed:
        if len(name) > 3:  # so that failures cancel siblings on their way up
            raise
        result = "failed"
    trace.append(f"{name}: {result}")
    return result


async def perform_leaf(kind, name, seconds):
    if kind == "sleep":
        return await asyncio.sleep(seconds, "slept")
    if kind == "uuid":
        return str(hs.uuid())
    result = await {"fetch": fetch, "plain": plain, "flaky": flaky, "fail": fail, "pay": pay, "ask": hs.ask}[kind].aio(
        name
    )
    assert not result or result.startswith(f"{name} "), "a call got another call's result"
    return result or "skipped"


async def first_and_then_the_rest(parts, trace):
    try:
        yield parts[0]
    finally:
        for part in parts[1:]:
            await perform(part, trace)


async def perform_node(kind, seconds, parts, trace):
    if kind == "sequence":
        return [await perform(part, trace) for part in parts]
    if kind == "left generator":
        async for part in first_and_then_the_rest(parts, trace):
            return await perform(part, trace)
    if kind == "read generator":
        kept = first_and_then_the_rest(parts, trace)
        return [await perform(part, trace) async for part in kept]
    if kind == "as_completed":
        return [await each for each in asyncio.as_completed([perform(part, trace) for part in parts])]
    if kind == "race":
        tasks = [asyncio.create_task(perform(part, trace)) for part in parts]
        done, pending = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for task in pending:
            task.cancel()
        return [task.result() for task in done]
    if kind == "group":
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(perform(part, trace)) for part in parts]
        return [task.result() for task in tasks]
    limit = asyncio.Semaphore(1 if kind == "semaphore" else 9)

    async def limited(part):
        async with limit:
            return await perform(part, trace)

    try:
        async with asyncio.timeout(seconds if kind == "timeout" else None):
            return await asyncio.gather(*map(limited, parts))
    except TimeoutError:
        return "timed out"


@hs.workflow
async def program(tree: list):
    passes.append(trace := [])
    return await perform(tree, trace), trace


def decide(gate, chance):
    if gate.kind == "question":
        gate.edit(value=f"{gate.title} {next(numbers)}")
    elif gate.kind == "in_doubt":
        name = gate.arguments["name"]
        gate.edit(value=f"{name} paid") if effects[name] else gate.approve("it did not happen")
    else:
        gate.approve() if chance.random() < 0.8 else gate.skip()


@pytest.mark.parametrize("seed", SEEDS)
def test_a_generated_program_ends_as_its_replay_does(holdshort, seed):
    chance, rewinds = random.Random(seed), 0
    effects.clear(), passes.clear()

    def perhaps_crash():
        if chance.random() < 0.4 and not holdshort._crashes:
            holdshort.crash_at(chance.choice(["before_effect", "after_effect", "before_record", "after_step"]))

    perhaps_crash()
    run = holdshort.start(program, generate(chance, "p", 3))
    for _ in range(300):
        if run.status not in ("waiting", "completed"):
            pytest.fail(f"The run is {run.status}: {run.error}")
        for trace in passes:
            assert trace == passes[-1][: len(trace)], "a pass did not repeat the one before it"
        perhaps_crash()
        if rewinds < 2 and run.steps and chance.random() < (0.5 if run.status == "completed" else 0.1):
            rewinds += 1
            passes.clear()
            run.retry(chance.randint(1, len(run.steps)))
        elif run.status == "completed":
            break
        elif run.gates and chance.random() < 0.85:
            decide(chance.choice(run.gates), chance)
        else:
            holdshort.advance("100s")

    assert (run.status, run.gates) == ("completed", [])
    replayed = play(Execution(NoClaim(store.history(run.id), holdshort, ""), holdshort))
    assert decode(replayed.output) == run.output
    assert [step.number for step in run.steps] == list(range(1, len(run.steps) + 1))
    assert set(effects.values()) <= {1}
    standing = Effect.objects.filter(state__in=("done", "possibly_done"))
    assert set(effects) <= {effect.arguments["name"] for effect in standing}
