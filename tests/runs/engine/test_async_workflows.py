import asyncio
import gc  # noqa: TID251 - to show that it is not needed
import math
import socket
import threading
import time
import weakref

import anyio
import pytest

import holdshort as hs
from holdshort.approvals.gates.models import Gate
from holdshort.runs.engine.replay_check import check_replay
from holdshort.runs.models import Effect
from holdshort.runs.sdk import context
from tests.support.waits import until

paid, calls, prices = [], [], {}


@pytest.fixture(autouse=True)
def _forget():
    paid.clear(), calls.clear(), prices.clear()


@hs.step
async def fetch(item: str, seconds: float = 0) -> str:
    calls.append(item)
    await asyncio.sleep(seconds)
    return item.upper()


@hs.step
def plain(item: str) -> str:
    calls.append(item)
    return item * 2


def take_back(result, to):
    paid.remove(to)


@hs.action(undo=take_back)
async def pay(to: str) -> str:
    paid.append(to)
    return f"paid {to}"


def gate_of(run, to):
    return next(gate for gate in run.gates if gate.arguments["to"] == to)


def statuses(run):
    return [(step.name, step.status) for step in run.steps]


@hs.workflow
async def pay_all(names: list[str]):
    fetched = await asyncio.gather(*(fetch(name) for name in names))
    return await asyncio.gather(*(pay.aio(name) for name in fetched))


def test_several_gates_are_open_at_once_and_each_action_starts_when_it_is_approved(holdshort):
    run = holdshort.start(pay_all, ["a", "b", "c"])
    assert (run.status, sorted(gate.arguments["to"] for gate in run.gates)) == ("waiting", ["A", "B", "C"])
    gate_of(run, "C").approve()
    assert (paid, len(run.gates)) == (["C"], 2)
    gate_of(run, "A").edit({"to": "Z"})
    gate_of(run, "B").skip()
    assert (run.status, paid, sorted(calls)) == ("completed", ["C", "Z"], ["a", "b", "c"])
    assert [run.output[0], bool(run.output[1]), run.output[2]] == ["paid Z", False, "paid C"]


def test_an_approved_action_starts_while_a_sibling_is_still_at_work(holdshort):
    @hs.step
    def approve_and_wait() -> bool:
        from django.db import connections

        from holdshort.approvals.gates import decisions
        from tests.support.waits import until

        gate = until(Gate.objects.first)
        decisions.decide(ada, gate.id, decisions.Choice(verdict="approve"))
        connections.close_all()
        return bool(until(lambda: paid))

    @hs.workflow
    async def both():
        return await asyncio.gather(pay.aio("a"), approve_and_wait.aio())

    ada = holdshort.user("ada")
    assert holdshort.start(both).output == ["paid a", True]


def test_a_race_has_the_same_winner_on_replay_and_its_loser_is_cancelled(holdshort):
    @hs.workflow
    async def race():
        tasks = [asyncio.create_task(fetch.aio(name, seconds)) for name, seconds in (("slow", 60), ("quick", 0))]
        done, pending = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for task in pending:
            task.cancel()
        return await pay.aio(done.pop().result())

    run = holdshort.start(race)
    run.gate.approve()
    assert (run.output, calls) == ("paid QUICK", ["slow", "quick"])


def test_as_completed_gives_each_coroutine_its_own_result_on_replay(holdshort):
    async def pair(name):
        return name, await fetch.aio(name)

    @hs.workflow
    async def in_turn():
        pairs = [await each for each in asyncio.as_completed([pair(name) for name in "abcdefgh"])]
        for _ in range(3):
            await hs.ask.aio(str(pairs))
        return pairs

    run = holdshort.start(in_turn)
    for _ in range(3):
        run.gate.edit(value="go on")
    assert sorted(run.output) == [(name, name.upper()) for name in "abcdefgh"]


@hs.workflow
async def impatient():
    try:
        async with asyncio.timeout(60):
            return await pay.aio("a")
    except TimeoutError:
        await asyncio.sleep(3600)
        return "gave up"


def test_a_time_out_is_durable_and_withdraws_the_gate(holdshort):
    run = holdshort.start(impatient)
    gate = run.gate
    holdshort.advance("2m")
    assert (gate.status, run.status) == ("withdrawn", "waiting")
    holdshort.advance("1h")
    assert (run.output, paid) == ("gave up", [])
    assert statuses(run) == [("timer", "completed"), ("pay", "cancelled"), ("timer", "completed")]


def test_after_a_long_stop_an_answer_in_time_wins_and_a_late_action_never_starts(holdshort):
    @hs.workflow
    async def question():
        return await asyncio.wait_for(hs.ask.aio("Which?"), 60)

    asked, paying = holdshort.start(question), holdshort.start(impatient)
    for run in (asked, paying):
        run.pause()
    asked.gate.edit(value="this")
    paying.gate.approve()
    holdshort.advance("2m")
    for run in (asked, paying):
        run.resume()
    assert (asked.output, paid, statuses(paying)[1]) == ("this", [], ("pay", "cancelled"))


def test_an_action_that_has_started_is_recorded_though_its_branch_is_cancelled(holdshort):
    started = threading.Event()

    @hs.action
    async def slowly() -> str:
        started.set()
        await asyncio.sleep(0.3)
        return "done"

    @hs.step
    def once_started() -> None:
        started.wait(30)

    @hs.workflow
    async def leave():
        task = asyncio.create_task(slowly.aio())
        await once_started.aio()
        task.cancel()
        return "left"

    holdshort.add_policy(effect="allow")
    run = holdshort.start(leave)
    assert (run.output, run.steps[0].output, Effect.objects.get().state) == ("left", "done", "done")


def test_a_cancelled_action_in_doubt_keeps_the_run_open_until_someone_says(holdshort):
    run = holdshort.start(impatient)
    holdshort.crash_at("after_effect")
    run.gate.approve()
    holdshort.advance("3h")
    assert (run.status, run.gate.kind) == ("waiting", "in_doubt")
    run.gate.edit(value="paid a")
    assert (run.output, paid) == ("gave up", ["a"])


@hs.step
def check(item: str) -> str:
    if item == "bad":
        raise ValueError("bad item")
    return item


@hs.workflow
async def grouped(item: str):
    async with asyncio.TaskGroup() as group:
        payment = group.create_task(pay.aio("a"))
        checked = group.create_task(check.aio(item))
    return payment.result(), checked.result()


def test_a_failure_cancels_its_siblings_and_a_retry_with_an_edit_makes_them_again(holdshort):
    run = holdshort.start(grouped, "bad")
    assert (run.status, run.gates, statuses(run)) == ("failed", [], [("pay", "cancelled"), ("check", "failed")])
    assert [step.number for step in run.retry(dry_run=True).steps] == [1, 2]
    run.retry(arguments={"item": "good"})
    run.gate.approve()
    assert (run.output, paid) == (("paid a", "good"), ["a"])


@pytest.mark.parametrize(("mode", "left", "asked_again"), [("memory", ["A"], 1), ("soft", ["A"], 2), ("hard", [], 2)])
def test_each_rollback_sets_open_siblings_aside(holdshort, mode, left, asked_again):
    run = holdshort.start(pay_all, ["b", "a"])
    first = gate_of(run, "B")
    gate_of(run, "A").approve()
    run.rollback(4, mode)
    assert (run.status, first.status, paid) == ("paused", "withdrawn", left)
    run.resume()
    assert len(run.gates) == asked_again
    while run.gate:
        run.gate.approve()
    assert run.output == ["paid B", "paid A"]


@hs.workflow
async def pay_in_time(fallback: str):
    try:
        async with asyncio.timeout(60):
            return await pay("a")
    except TimeoutError:
        if not fallback:
            raise
        return await pay(fallback)


def test_a_retry_of_a_call_that_timed_out_starts_the_time_out_again_and_keeps_its_edit(holdshort):
    run = holdshort.start(pay_in_time, "b")
    holdshort.advance("2m")
    assert "1 timer" in run.retry(2, output="paid by hand", dry_run=True).notes[0]
    run.retry(2, output="paid by hand")
    assert (run.output, paid) == ("paid by hand", [])


def test_a_plain_retry_of_a_run_that_timed_out_gives_it_the_time_again(holdshort):
    run = holdshort.start(pay_in_time, "")
    holdshort.advance("2m")
    assert run.error["message"] == "The time-out of step 1 ran out."
    run.retry()
    run.gate.approve()
    assert run.output == "paid a"


def test_a_retry_from_a_step_that_was_set_aside_keeps_the_timers_that_fired_before_it(holdshort):
    @hs.workflow
    async def later():
        await asyncio.sleep(60)
        await fetch("x")
        return await asyncio.gather(pay("a"), pay("b"))

    run = holdshort.start(later)
    holdshort.advance("2m")
    run.retry(4)  # which sets step 3 aside too, since it is unfinished
    run.retry(3)
    assert (run.error, len(run.gates), calls) == (None, 2, ["x"])


def test_an_edit_of_the_loser_of_a_race_is_refused_while_the_winner_would_stand(holdshort):
    @hs.workflow
    async def either():
        await asyncio.wait([asyncio.create_task(pay(to)) for to in "ab"], return_when=asyncio.FIRST_COMPLETED)

    run = holdshort.start(either)
    gate_of(run, "a").approve()
    with pytest.raises(ValueError, match="cancels step 2 once step 1 has ended"):
        run.retry(2, arguments={"to": "c"})


def test_an_abort_withdraws_every_gate(holdshort):
    run = holdshort.start(pay_all, ["a", "b", "c"])
    gate_of(run, "B").abort()
    assert (run.status, sorted(gate.status for gate in Gate.objects.all())) == (
        "aborted",
        ["aborted", *["withdrawn"] * 2],
    )


@hs.step(fresh_for="1m")
async def price(item: str) -> int:
    return prices.get(item, 1)


def test_one_result_guards_all_parallel_actions_and_no_other_branch(holdshort):
    async def buy(item):
        await price.aio(item)
        return await asyncio.gather(pay.aio(f"{item}1"), pay.aio(f"{item}2"))

    @hs.workflow
    async def shop():
        await asyncio.gather(buy("a"), buy("b"))
        await pay.aio("tip")

    run = holdshort.start(shop)
    gate_of(run, "a1").approve()
    prices["a"] = 2
    holdshort.advance("2m")
    for to in ("b1", "b2", "a2"):
        gate_of(run, to).approve()
    assert (paid, [gate.kind for gate in run.gates]) == (["a1", "b1", "b2"], ["drift"])
    run.gate.approve("the old price is fine")
    run.gate.approve()
    assert (run.status, paid[3:]) == ("completed", ["a2", "tip"])


def test_children_events_questions_and_locks_work_in_branches(holdshort):
    @hs.workflow
    async def child(name: str):
        return await pay.aio(name)

    @hs.workflow
    async def parent():
        lock, log = asyncio.Lock(), []

        async def noted(call):
            result = await call
            async with lock:
                log.append(await plain.aio(str(len(log))))
            return result

        waits = (hs.map.aio(child, ["a", "b"]), hs.map.aio(plain, ["x"]), hs.wait_for.aio("go"), hs.sleep.aio("1h"))
        return await asyncio.gather(*map(noted, waits)), log

    run = holdshort.start(parent)
    run.send("go", 7)
    assert calls == ["x", "0", "1"]
    for gate in run.gates:
        gate.approve()
    holdshort.advance("1h")
    assert run.output == ([["paid a", "paid b"], ["xx"], 7, None], ["00", "11", "22", "33"])


def test_a_step_sees_memory_as_it_was_when_it_began(holdshort):
    @hs.step
    async def write() -> None:
        hs.memory.put("colour", "red")

    @hs.step
    async def read_late() -> list:
        while not calls:
            await asyncio.sleep(0.01)
        return [hs.memory.get("colour"), [found.value for found in hs.memory.search("colour", kind="fact")]]

    async def write_then_signal():
        await write.aio()
        await fetch.aio("written")

    @hs.workflow
    async def both():
        hs.memory.put("colour", "blue")
        seen, _ = await asyncio.gather(read_late.aio(), write_then_signal())
        return seen, hs.memory.get("colour")

    assert holdshort.start(both).output == (["blue", ["blue"]], "red")


def test_an_action_is_proposed_with_its_arguments_as_they_were_at_the_call(holdshort):
    @hs.action
    def send(items: list[str]) -> int:
        return len(items)

    @hs.workflow
    async def growing():
        items = ["a"]
        sending = asyncio.create_task(send.aio(items))
        await asyncio.sleep(0)
        items.append(await fetch.aio("b"))
        return await sending

    run = holdshort.start(growing)
    run.gate.approve()
    assert run.output == 1


def test_a_review_an_overrun_and_an_undo_wait_beside_other_branches(holdshort):
    @hs.step(verify=lambda output: "wrong")
    async def draft() -> str:
        await asyncio.sleep(1.1)
        return "draft"

    async def second():
        text = await draft.aio()
        return text, await hs.undo.aio("changed my mind"), hs.last_decision()

    @hs.workflow(expected="1s")
    async def slow():
        await pay.aio("a")
        return await asyncio.gather(hs.ask.aio("Why?"), second())

    run = holdshort.start(slow)
    run.gate.approve()
    assert [gate.kind for gate in run.gates] == ["question", "review"]
    run.gates[1].edit(value="better")
    assert ([gate.kind for gate in run.gates], paid) == (["question", "overrun"], ["a"])
    run.gates[0].edit(value="because")
    assert [gate.kind for gate in run.gates] == ["overrun"]
    run.gate.approve()
    assert (run.output, paid) == (["because", ("better", [], None)], [])


def test_patched_keeps_old_runs_on_the_old_path_and_check_finds_a_change_without_it(holdshort):
    def version(before):
        async def branch(name):
            await before(name)
            return await pay.aio(name)

        @hs.workflow(name="changing")
        async def changing():
            return await asyncio.gather(branch("a"), branch("b"))

        return changing

    async def nothing(name): ...

    async def guarded(name):
        if hs.patched("fetch first"):
            await fetch.aio(name)

    old = holdshort.start(version(nothing))
    assert [found.error["type"] for found in check_replay({"changing": version(fetch.aio)})] == ["ReplayMismatch"]
    assert [found.error for found in check_replay({"changing": version(guarded)})] == [None]
    new = holdshort.start(version(guarded))
    for gate in (*old.gates, *new.gates):
        gate.approve()
    assert (old.output, new.output, sorted(calls)) == (["paid a", "paid b"], ["paid a", "paid b"], ["a", "b"])


def test_a_hop_to_a_helper_thread_and_a_step_that_is_a_method_work(holdshort):
    class Shop:
        @hs.step
        def twice(self, text: str) -> str:
            return text * 2

    @hs.workflow
    async def hopping():
        hops = (asyncio.to_thread(str.upper, "a"), anyio.to_thread.run_sync(str.upper, "b"))
        *letters, _ = await asyncio.gather(*hops, hs.ask.aio("Ready?"))
        return await Shop().twice.aio("".join(letters))

    run = holdshort.start(hopping)
    run.gate.edit(value="yes")
    assert run.output == "ABAB"


def test_a_body_waits_for_a_thread_of_anyio_that_another_loop_has_started(holdshort):
    def slowly(text):
        time.sleep(0.05)
        return anyio.from_thread.run_sync(str.upper, text)

    @hs.workflow
    async def hopping():
        return await anyio.to_thread.run_sync(slowly, "a") + await hs.ask.aio("And?")

    asyncio.run(anyio.to_thread.run_sync(int))
    run = holdshort.start(hopping)
    run.gate.edit(value="b")
    assert run.output == "Ab"


async def opens_a_connection():
    await asyncio.open_connection("127.0.0.1", 9)


async def blocks_on_a_socket():
    socket.create_connection(("127.0.0.1", 9))


async def hides_it_in_a_thread():
    await asyncio.to_thread(lambda: socket.create_connection(("127.0.0.1", 9)))


async def calls_the_api():
    await hs.AsyncClient("http://127.0.0.1:9", "token").runs()


async def forgets_aio():
    plain("a")


async def sleeps_without_aio():
    hs.sleep("1s")


async def waits_for_nothing():
    await asyncio.Event().wait()


async def sleeps_for_ever():
    await asyncio.sleep(math.inf)


async def spins():
    while True:
        await asyncio.sleep(0)


@pytest.mark.only("sqlite")
@pytest.mark.parametrize(
    ("mistake", "line", "remedy"),
    [
        (opens_a_connection, "await asyncio.open_connection(", "Move the I/O into a step"),
        (blocks_on_a_socket, "socket.create_connection(", "Move the I/O into a step"),
        (hides_it_in_a_thread, "await asyncio.to_thread(", "Move the I/O into a step"),
        (calls_the_api, "await hs.AsyncClient(", "Move the I/O into a step"),
        (forgets_aio, 'plain("a")', "await plain.aio(...)"),
        (sleeps_without_aio, 'hs.sleep("1s")', "await hs.sleep.aio(...)"),
        (waits_for_nothing, "await asyncio.Event().wait()", "add a time-out"),
        (sleeps_for_ever, "await asyncio.sleep(math.inf)", "add a time-out"),
        (spins, "await asyncio.sleep(0)", "instead of polling"),
    ],
)
def test_a_mistake_fails_the_run_even_if_it_is_caught_and_names_its_line(holdshort, mistake, line, remedy):
    @hs.workflow
    async def mistaken():
        try:
            await mistake()
        except Exception:
            return "caught"

    run = holdshort.start(mistaken)
    assert run.status == "failed"
    assert f"{__file__}:" in run.error["message"]
    assert line in run.error["message"]
    assert remedy in run.error["message"]


def test_a_finished_run_leaves_memory_without_waiting_for_the_garbage_collector(holdshort, request):
    histories = []

    @hs.workflow
    async def fetching() -> list[str]:
        histories.append(weakref.ref(context.engine().history))
        return await asyncio.gather(fetch.aio("a"), fetch.aio("b"))

    gc.disable()
    request.addfinalizer(gc.enable)

    assert holdshort.start(fetching).status == "completed"

    until(lambda: histories[0]() is None)
