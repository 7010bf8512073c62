"""The workflows that the chaos runs. Their actions are slow and unreliable, like a real service."""

import asyncio
import os
import random
import secrets
import time
from contextlib import contextmanager, suppress

from pydantic_ai import Agent
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel

import holdshort as hs
from holdshort.integrations.pydantic_ai import durable
from tests.chaos.ledger import VARIABLE, Ledger
from tests.chaos.operators import RATE_CALLS, RATE_SECONDS, WORDS

ledger = Ledger(os.environ[VARIABLE])
texts, counters, rules = map(hs.memory.shared, ("texts", "counters", "rules"))


def dawdle():
    time.sleep(random.uniform(0, 0.3))


@contextmanager
def calling(thing):
    """A call may fail before or after it takes effect, and the caller cannot tell which."""
    call, luck = {"call": secrets.token_hex(6), "key": hs.idempotency_key()}, random.random()
    ledger.write("began", thing, **call)
    try:
        dawdle()
        if luck < 0.02:
            raise ConnectionError("The request was lost.")
        yield call
        dawdle()
        if luck > 0.98:
            raise ConnectionError("The answer was lost.")
    finally:
        ledger.write("ended", thing, **call)


def perform(action, thing, amount):
    with calling(thing) as call:
        ledger.write("done", thing, action=action, amount=amount, receipt=call["call"], **call)
    # Only `reserve` talks to a service that knows keys: there, a second line with a key is the same effect.
    return ledger.receipt(thing, call["key"]) if action == "reserve" else call["call"]


def take_back(result: str, thing: str, amount: int) -> None:
    with calling(thing) as call:
        ledger.write("undone", thing, amount=amount, receipt=result, **call)


def look_up(thing: str, amount: int) -> str:
    if receipt := ledger.receipt(thing, hs.idempotency_key()):
        return receipt
    raise hs.NotDone("It is not in the ledger.")


@hs.action(undo=take_back, idempotent=True, retries=1, backoff=0.1)
def reserve(thing: str, amount: int) -> str:
    return perform("reserve", thing, amount)


@hs.action(undo=take_back, reconcile=look_up)
def charge(thing: str, amount: int) -> str:
    return perform("charge", thing, amount)


@hs.action(undo=take_back)
def ship(thing: str, amount: int) -> str:
    return perform("ship", thing, amount)


@hs.action
def announce(thing: str, amount: int) -> str:
    return perform("announce", thing, amount)


@hs.step
def price(name: str) -> int:
    dawdle()
    if random.random() < 0.02:
        raise TimeoutError("The model did not answer.")
    hs.memory.put("customer", name)
    return random.Random(name).randrange(10, 500)


@hs.workflow
def order(name: str) -> None:
    amount = price(name)
    reserve(f"{name}/reserve", amount)
    charge(f"{name}/charge", amount)
    ship(f"{name}/ship", amount)


@hs.workflow
def delivery(name: str) -> None:
    ship(f"{name}/ship", price(name))
    hs.sleep(0.2)
    announce(f"{name}/announce", hs.wait_for("arrived"))


@hs.workflow
def parcel(name: str) -> None:
    action = random.Random(name).choice((reserve, charge, ship))
    action(f"{name}/{action.name}", price(name))


@hs.workflow
def batch(name: str) -> None:
    reserve(f"{name}/reserve", price(name))
    hs.map(parcel, [f"{name}/{number}" for number in range(3)], concurrency=2)


@hs.step
async def quote(name: str) -> int:
    await asyncio.sleep(random.uniform(0, 0.6))
    return random.Random(name).randrange(10, 500)


@hs.action(undo=take_back)
async def label(thing: str, amount: int) -> str:
    return await asyncio.to_thread(perform, "label", thing, amount)


@hs.workflow
async def basket(name: str) -> None:
    """Has four gates open at once, while other branches work. One is raced against a timer, which may withdraw it."""

    async def line(action):
        await action.aio(f"{name}/{action.name}", await quote.aio(f"{name}/{action.name}"))

    async def hurried():
        with suppress(TimeoutError):
            await asyncio.wait_for(line(label), 3)

    await asyncio.gather(*map(line, (reserve, charge, ship)), hurried(), price.aio(name))


# Speculation. Each draft has a name of its own, by which the checker finds it wherever it went.


def proofread(text: str) -> str | None:
    time.sleep(random.uniform(0.1, 0.8))
    hs.report(cost=0.01)
    wrong = random.Random(text).random() < 0.35  # the same verdict if it is called again after a crash
    ledger.write("rejected" if wrong else "accepted", text)
    return "It is wrong." if wrong else None


@hs.step(verify=proofread, speculate=True, retries=30)
def draft() -> str:
    dawdle()
    return f"draft-{secrets.token_hex(6)}"


@hs.step
def publish(name: str, text: str) -> None:
    texts.put(name, text)


@hs.workflow
def letter(name: str) -> str:
    text = f"{draft()}/{draft()}"
    amount, first = price(name), random.Random(name).choice(("action", "write", "spawn", "ending"))
    if first == "write":
        publish(name, text)
    elif first == "spawn":
        hs.map(parcel, [f"{name}/{text}"])
    elif first == "action":
        ship(f"{name}/{text}/ship", amount)
    return text


@hs.workflow
async def letters(name: str) -> list[str]:
    """Each branch's results are verified, or rejected, while the others work or wait at their gates."""

    async def sent():
        text = await draft.aio()
        await charge.aio(f"{name}/{text}/charge", await quote.aio(name))
        return text

    async def published():
        await publish.aio(name, text := await draft.aio())
        return text

    async def spawned():
        await hs.gather.aio([hs.spawn(parcel, f"{name}/{(text := await draft.aio())}")])
        return text

    return await asyncio.gather(sent(), published(), spawned())


# Shared memory


@hs.step
def add_one() -> None:
    count = counters.get("count", 0)
    time.sleep(random.uniform(0, 0.2))
    counters.put("count", count + 1)


@hs.workflow
def counter(name: str) -> None:
    add_one(), add_one()


@hs.workflow
async def counters_at_once(name: str) -> None:
    await asyncio.gather(add_one.aio(), add_one.aio())


@hs.workflow
def ruled(name: str) -> None:
    """Acts on a rule that an operator may retract at any moment."""
    rule = rules.get("rule", "none")
    amount = price(name)
    reserve(f"{name}/{rule}/reserve", amount)
    ship(f"{name}/{rule}/ship", amount)


# Chains


@hs.workflow
def listener(name: str, heard: tuple[str, ...] = ()) -> list[str]:
    heard += (hs.wait_for("word"),)
    price(name)
    if heard[-1] != WORDS[-1]:
        hs.continue_as_new(name=name, heard=heard)
    return list(heard)


@hs.workflow
async def async_listener(name: str, heard: tuple[str, ...] = ()) -> list[str]:
    word, _ = await asyncio.gather(hs.wait_for.aio("word"), quote.aio(name))
    if word != WORDS[-1]:
        hs.continue_as_new(name=name, heard=(*heard, word))
    return [*heard, word]


# A team, a rolling deploy, a rate limit, a schedule and a durable agent


@hs.workflow(team="finance")
def payroll(name: str) -> None:
    hs.gather([hs.spawn(parcel, f"{name}/child")])
    charge(f"{name}/charge", price(name))


@hs.workflow
def upgraded(name: str) -> None:
    """Each release adds a step, so a worker of the one before cannot replay a run that has it."""
    for release in range(int(os.environ["CHAOS_RELEASE"])):
        if hs.patched(f"release {release}"):
            hs.now()
    ship(f"{name}/ship", price(name))


@hs.step(rate=f"{RATE_CALLS}/{RATE_SECONDS}s")
def ping(number: int) -> None:
    ledger.write("pinged", "the limited service")


@hs.workflow
def throttled(name: str) -> None:
    hs.map(ping, range(RATE_CALLS + 2))


@hs.workflow
def tick() -> None:
    """A schedule starts it."""


async def reply(messages, info):
    """A model that asks for two tools at once, then for a third, and then answers."""
    await asyncio.sleep(random.uniform(0, 0.3))
    name = messages[0].parts[-1].content
    tools = [("reserve", "charge"), ("ship",), ()][min(len(messages) // 2, 2)]
    calls = [ToolCallPart(tool, {"thing": f"{name}/{tool}", "amount": 40}, f"call-{tool}") for tool in tools]
    return ModelResponse(calls or [TextPart("Done.")])


buyer = durable(Agent(FunctionModel(reply), name="buyer", tools=[reserve, charge, ship]))


@hs.workflow
async def agent(name: str) -> str:
    return (await buyer.run(name)).output
