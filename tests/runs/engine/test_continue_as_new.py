import asyncio
import contextlib
from datetime import timedelta

import httpx
import pytest
from django.core.handlers.wsgi import WSGIHandler

import holdshort as hs
from holdshort.approvals import run_operations, run_queries
from holdshort.approvals.access import tokens
from holdshort.approvals.audit import job, retention
from holdshort.runs.db.clock import clock
from holdshort.runs.errors import Conflict
from holdshort.runs.models import Run

pytestmark = pytest.mark.once

paid = []


@pytest.fixture(autouse=True)
def nothing_paid():
    paid.clear()


@hs.workflow
def listener(heard: list[str]):
    word = hs.wait_for("word")
    hs.memory.put("last", word)
    if word != "stop":
        hs.continue_as_new(heard=[*heard, word])
    return heard


@hs.workflow
async def async_listener(heard: list[str]):
    async def listen():
        word = await hs.wait_for.aio("word")
        hs.memory.put("last", word)
        if word != "stop":
            hs.continue_as_new(heard=[*heard, word])
        forever.cancel()

    async with asyncio.TaskGroup() as group:
        forever = group.create_task(hs.sleep.aio("9 days"))
        group.create_task(listen())
    return heard


LISTENERS = pytest.mark.parametrize("workflow", [listener, async_listener])


@pytest.mark.both
@LISTENERS
def test_a_run_continues_with_new_arguments_its_facts_and_its_unread_events(holdshort, workflow):
    first = holdshort.start_with(workflow, {"heard": []}, memory={"name": "ada"}, by="bob")
    first.pause()
    for word in "abc":
        first.send("word", word)
    first.resume()
    second, current = holdshort.run(first.continued_as), first.current
    assert (first.status, first.output, second.continued_from) == ("completed", None, first.id)
    assert (current.memory, current._row.generation, current._row.started_by) == (
        {"name": "ada", "last": "c"},
        4,
        "bob",
    )
    second.send("word", "stop")
    assert (current.output, current.continued_as) == (["a", "b", "c"], None)


def test_each_generation_stores_the_same_amount(holdshort):
    @hs.workflow
    def count(n: int):
        hs.memory.put("n", n)
        return n if n == 39 else hs.continue_as_new(n=n + 1)

    holdshort.start(count, 10)
    middle = [holdshort.run(run.id) for run in Run.objects.filter(generation__range=(2, 29))]
    assert len(middle) == 28
    assert len({len(run.entries) for run in middle}) == len({len(run.entries[0].payload) for run in middle[1:]}) == 1


@pytest.mark.both
def test_an_event_that_is_sent_again_is_not_heard_twice_by_a_later_generation(holdshort):
    first, user = holdshort.start(listener, []), holdshort.user("ada")
    for word, id in (("a", "1"), ("b", "2"), ("a", "1"), ("stop", "3")):
        run_operations.send_event(user, first.id, "word", word, id=id)
        holdshort.work()
    assert first.current.output == ["a", "b"]
    with pytest.raises(Conflict, match="another value"):
        run_operations.send_event(user, first.id, "word", "z", id="1")


def test_a_pause_and_an_abort_reach_the_current_run_and_only_that_can_be_rewound(holdshort):
    first = holdshort.start(listener, [])
    first.send("word", "a")
    first.pause()
    assert first.current.status == "paused"
    first.resume()
    first.abort()
    assert (first.status, first.current.status) == ("completed", "aborted")
    with pytest.raises(Conflict, match="has continued as"):
        first.retry(1)
    first.current.retry()
    first.send("word", "stop")
    assert first.current.output == ["a"]


def test_labels_carry_over(holdshort):
    @hs.step(sensitive="health")
    def read_chart() -> str:
        return "asthma"

    @hs.workflow
    def charting(chart: str = ""):
        return chart or hs.continue_as_new(chart=read_chart())

    current = holdshort.start(charting).current._row
    assert (current.life.labels, current.summary) == (["health"], "•••")


@hs.action
def pay(amount: int) -> int:
    paid.append(amount)
    return amount


@hs.workflow
def paying(generation: int):
    if generation != 2:
        pay(5)
    if generation < 3:
        hs.continue_as_new(generation=generation + 1)


@pytest.mark.both
def test_a_side_effect_in_doubt_is_not_repeated_silently_two_generations_later(holdshort, own_seal_key):
    holdshort.add_policy(match={"action": "pay"}, effect="allow")
    holdshort.crash_at("after_effect")
    first = holdshort.start(paying, 1)
    first.gate.skip("nobody knows")
    assert (first.current._row.generation, first.current.gate.kind, paid) == (3, "in_doubt", [5])


def test_a_settled_side_effect_is_made_again_by_a_later_generation(holdshort):
    holdshort.add_policy(match={"action": "pay"}, effect="allow")
    assert (holdshort.start(paying, 1).current.status, paid) == ("completed", [5, 5])


def test_a_perishable_fact_still_guards_the_next_generation_s_action(holdshort):
    @hs.step(fresh_for="15m")
    def price() -> int: ...

    @hs.workflow
    def buying(at: int = 0):
        return pay(at) if at else hs.continue_as_new(at=price())

    holdshort.stub(price, returns=[10, 20])
    current = holdshort.start(buying).current
    holdshort.advance("1h")
    current.gate.approve()
    assert (current.gate.kind, current.gate.context["verdicts"], paid) == ("drift", ["approve", "skip"], [])


@pytest.mark.parametrize("is_async", [False, True])
def test_a_run_waits_for_its_children_before_it_continues(holdshort, is_async):
    def spawning(again: bool):
        if again:
            hs.spawn(pay, 1), hs.spawn(pay, 2)
            hs.continue_as_new(again=False)

    async def spawning_async(again: bool):
        spawning(again)

    first = holdshort.start(hs.workflow(spawning_async if is_async else spawning), True)
    first.gate.approve()
    assert (first.waiting_on, first.continued_as) == ("children", None)
    first.gate.approve()
    assert (first.current.status, first.current.continued_from) == ("completed", first.id)


@pytest.mark.parametrize("is_async", [False, True])
def test_a_run_continues_only_on_a_verified_result_and_after_its_held_write(holdshort, is_async):
    @hs.step(verify=lambda number: number > 1, speculate=True, retries=1)
    def guess() -> int:
        hs.memory.shared("guesses").put("last", hs.attempt().number)
        return hs.attempt().number

    def guessing(number: int):
        return number or hs.continue_as_new(number=guess())

    async def guessing_async(number: int):
        async def in_a_task():
            hs.continue_as_new(number=await guess.aio())

        return number or await asyncio.create_task(in_a_task())

    holdshort.add_policy(match={"memory": "guesses"}, effect="hold")
    first = holdshort.start(hs.workflow(guessing_async if is_async else guessing), 0)
    assert first.continued_as is None
    first.gate.approve()
    assert (first.current.output, holdshort.scope("guesses").values) == (2, {"last": 2})


def test_a_task_that_continues_withdraws_the_gate_of_another(holdshort):
    @hs.workflow
    async def branching(again: bool):
        async def move_on():
            await hs.wait_for.aio("go")
            hs.continue_as_new(again=False)

        return await asyncio.gather(pay.aio(1), move_on(), return_exceptions=True) if again else "done"

    first = holdshort.start(branching, True)
    gate = first.gate
    first.send("go")
    assert (first.current.output, holdshort.run(first.id).gates, gate.status, paid) == ("done", [], "withdrawn", [])


@hs.step(retries=0)
def unlock(works: bool) -> None:
    assert works


def locking(again: bool, works: bool):
    try:
        return again and hs.continue_as_new(again=False, works=works)
    finally:
        unlock(works), pay(1)


async def locking_async(again: bool, works: bool):
    try:
        return again and hs.continue_as_new(again=False, works=works)
    finally:
        await unlock.aio(works), await pay.aio(1)


async def locking_around_a_task(again: bool, works: bool):
    async def move_on():
        return again and hs.continue_as_new(again=False, works=works)

    try:
        return await asyncio.gather(move_on(), move_on())
    finally:
        await unlock.aio(works), await pay.aio(1)


@pytest.mark.parametrize("body", [locking, locking_async, locking_around_a_task])
def test_a_run_cleans_up_before_it_continues_and_fails_if_that_fails(holdshort, body):
    workflow = hs.workflow(body)
    first = holdshort.start(workflow, True, True)
    assert ([step.name for step in first.steps], first.continued_as) == (["unlock", "pay"], None)
    first.gate.approve()
    assert (first.status, paid, first.current.continued_from) == ("completed", [1], first.id)

    failed = holdshort.start(workflow, True, False)
    assert (failed.status, failed.error["name"], failed.continued_as) == ("failed", "unlock", None)


def test_a_body_that_swallows_the_signal_continues_all_the_same(holdshort):
    @hs.workflow
    def stubborn(again: bool):
        with contextlib.suppress(BaseException):
            if again:
                hs.continue_as_new(again=False)
        return "done"

    first = holdshort.start(stubborn, True)
    assert (first.output, first.current.output) == (None, "done")


@pytest.mark.parametrize(
    ("body", "said"),
    [
        (lambda n: hs.continue_as_new(m=1), "do not fit"),
        (lambda n: hs.continue_as_new(n=object()), "do not fit"),
        (lambda n: hs.step(lambda: hs.continue_as_new(n=1), name="inner")(), "inside the step"),
        (lambda n: hs.map(hs.workflow(lambda n: hs.continue_as_new(n=n), name="child"), [1]), "in a child run"),
    ],
)
def test_a_misplaced_call_fails_the_run_with_the_cause(holdshort, body, said):
    run = holdshort.start(hs.workflow(body, name="misplaced"), 0)
    assert (run.status, run.continued_as) == ("failed", None)
    assert said in run.error["message"]


@pytest.mark.both
def test_old_generations_can_be_pruned_and_their_ids_still_reach_the_current_run(holdshort, own_seal_key):
    first = holdshort.start(listener, [])
    for word in "abc":
        first.send("word", word, by="ada")
    current = first.current
    with pytest.raises(Conflict, match="may still need"):
        retention.one(current.continued_from)
    retention.require_intact()
    assert retention.prune(retention.older_than(clock.now() + timedelta(days=1)), actor="system") == 2
    first.send("word", "stop")
    assert (current.output, job.verify().problem) == (["a", "b", "c"], "")
    token, transport = tokens.add("ada", actor="system"), httpx.WSGITransport(WSGIHandler())
    with hs.Client("http://localhost", token, transport=transport) as client:
        assert client.wait(first.id).id == current.id


@pytest.mark.both
def test_the_console_s_list_has_a_chain_once(holdshort):
    first, user = holdshort.start(listener, []), holdshort.user("ada")
    first.send("word", "a"), first.send("word", "b")
    found = run_queries.search(user, chains_as_one=True)
    assert ([run.id for run in found.page().items], sum(found.count_by_status().values())) == ([first.current.id], 1)
    assert [run.generation for run in run_queries.search(user, chain=first.id).page().items] == [3, 2, 1]
