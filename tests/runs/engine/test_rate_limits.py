import asyncio
from datetime import timedelta

import pytest

import holdshort as hs
from holdshort.runs.apps import runs_app
from holdshort.runs.db import backend
from holdshort.runs.db.clock import clock
from holdshort.runs.errors import Invalid
from holdshort.runs.models import RateSlot, RateWait, Run
from holdshort.runs.operations import rates

calls = []


@pytest.fixture(autouse=True)
def no_calls():
    calls.clear()


def note(what):
    calls.append((what, clock.now()))
    return what


def by_minute():
    """Calls that get their slots in the same minute may begin in any order."""
    timed = [(what, round((at - calls[0][1]) / timedelta(minutes=1))) for what, at in calls]
    return sorted(timed, key=lambda call: (call[1], str(call[0])))


@hs.step(rate="2/min", rate_key="api")
def fetch(what):
    return note(what)


@hs.step(rate="2/min", rate_key="api", fresh_for="10s")
def quote():
    return note("quote")


@hs.action(rate="2/min", rate_key="api")
def send(what):
    return note(what)


@hs.step(fresh_for="30s")
def price(): ...


@hs.workflow
def fetching(what):
    return fetch(what)


@hs.workflow
def sending(what):
    price()
    return send(what)


def start(holdshort, names):
    return [holdshort.start(fetching, name) for name in names]


def test_runs_park_say_why_and_are_served_in_order(holdshort):
    *_, last = start(holdshort, "abcde")
    wait = Run.objects.get(id=last.id).life.wait
    assert (last.status, wait["kind"], wait["name"], wait["rate"]) == ("waiting", "rate_limit", "fetch", "2/min")
    holdshort.advance("5m")
    assert by_minute() == [("a", 0), ("b", 0), ("c", 1), ("d", 1), ("e", 2)]
    assert (RateWait.objects.count(), RateSlot.objects.count()) == (0, 0)


def test_limit_and_order_hold_when_every_call_is_overdue_and_the_last_wakes_first(holdshort):
    *_, last = start(holdshort, "abcdefg")
    clock.ahead += timedelta(minutes=10)
    Run.objects.filter(id=last.id).update(wake_at=calls[0][1])
    holdshort.advance("5m")
    assert by_minute()[2:] == [("c", 10), ("d", 10), ("e", 11), ("f", 11), ("g", 12)]


def test_calls_that_do_not_come_hold_others_up_for_only_a_lease(holdshort):
    absent = [run.id for run in start(holdshort, "abcd")[2:]]
    Run.objects.filter(id__in=absent).update(wake_at=None)  # as if no worker had their workflow
    holdshort.advance("10m")
    (late,) = start(holdshort, "e")
    assert late.waiting_on == "rate_limit"
    holdshort.advance("11s")
    assert late.output == "e"


def test_later_calls_move_up_past_aborted_and_paused_runs_and_a_resumed_one_has_its_place(holdshort):
    _, _, c, d, e, *_ = start(holdshort, "abcdefghi")
    c.abort(), d.abort(), e.pause()
    holdshort.advance("90s")
    e.resume()
    holdshort.advance("5m")
    assert dict(by_minute()[2:]) == {"f": 1, "g": 1, "e": 2, "h": 2, "i": 3}


@pytest.mark.once
def test_each_retry_needs_a_slot_and_a_fallback_or_another_step_does_not(holdshort):
    @hs.step(rate="1/min", retries=2, fallback=lambda: note("fallback"))
    def flaky():
        raise ValueError(note("try"))

    other = hs.step(lambda: note("other"), name="other", rate="1/min")
    holdshort.start(hs.workflow(lambda: (flaky(), other()), name="trying"))
    holdshort.advance("5m")
    assert by_minute() == [("try", 0), ("try", 1), ("fallback", 2), ("other", 2), ("try", 2)]


def test_an_action_queues_once_approved_and_checks_its_facts_after_the_wait(holdshort):
    prices = holdshort.stub(price, returns=[10, 20])
    run = holdshort.start(sending, "sent")
    start(holdshort, "ab")
    assert not RateWait.objects.exists()
    run.gate.approve()
    start(holdshort, "cd")
    assert (run.waiting_on, len(prices.calls)) == ("rate_limit", 1)
    holdshort.advance("65s")
    assert (run.gate.kind, by_minute()[2:]) == ("drift", [("c", 1), ("d", 1)])
    run.gate.approve("the old price will do")
    holdshort.advance("1m")
    assert by_minute()[4:] == [("sent", 2)]


def test_a_check_of_a_fact_counts_and_its_action_follows_it_at_once(holdshort):
    run = holdshort.start(hs.workflow(lambda: send(quote() and "sent"), name="quoting"))
    holdshort.advance("20s")
    run.gate.approve()
    start(holdshort, "ab")
    holdshort.advance("5m")
    assert by_minute() == [("quote", 0), ("quote", 1), ("sent", 1), ("a", 2), ("b", 2)]


@pytest.mark.once
def test_a_fact_that_must_expire_before_its_action_has_a_slot_fails_the_run(holdshort):
    limit = {"rate": "1/min", "rate_key": "slow"}
    look, buy = hs.step(lambda: 1, name="look", fresh_for="10s", **limit), hs.action(lambda: 2, name="buy", **limit)
    run = holdshort.start(hs.workflow(lambda: (look(), buy()), name="hopeless"))
    run.gate.approve()
    holdshort.advance("5m")
    assert run.error["type"] == "RateTooLow"


def test_branches_are_served_in_order_and_cancelled_ones_leave_the_queue(holdshort):
    @hs.workflow
    async def gathering():
        try:
            async with asyncio.timeout(90):
                await asyncio.gather(*(fetch.aio(number) for number in range(10)))
        except TimeoutError:
            return await hs.ask.aio("Go on?")

    run = holdshort.start(gathering)
    start(holdshort, "a")
    assert run.waiting_on == "rate_limit"
    holdshort.advance("3m")
    assert by_minute() == [(0, 0), (1, 0), (2, 1), (3, 1), ("a", 2)]
    assert (run.gate.kind, RateWait.objects.count()) == ("question", 0)


@pytest.mark.once
def test_a_budget_stops_steps_that_were_waiting(holdshort):
    @hs.step(rate="1/min")
    def think():
        hs.report(cost=note(3))

    @hs.workflow(budget=5)
    async def thinking():
        await asyncio.gather(*(think.aio() for _ in range(4)))

    run = holdshort.start(thinking)
    holdshort.advance("10m")
    assert (run.gate.kind, len(calls)) == ("overrun", 2)
    run.gate.approve()
    holdshort.advance("10m")
    assert (run.status, len(calls)) == ("completed", 4)


@pytest.mark.only("sqlite")
def test_steps_and_actions_with_no_rate_never_read_the_limits(holdshort, monkeypatch):
    monkeypatch.setattr(runs_app().sweeper, "jobs", [job for job in runs_app().sweeper.jobs if job != rates.sweep])
    plain = hs.action(lambda: 1, name="plain")

    @hs.workflow
    async def unlimited():
        waiting = asyncio.ensure_future(hs.sleep.aio("1h"))
        await price.aio(), await plain.aio()
        waiting.cancel()

    statements = []
    backend.connected().connection.set_trace_callback(statements.append)
    run = holdshort.start(unlimited)
    run.gate.approve()
    assert (run.status, [any(table in each for each in statements) for table in ("runs_run", "runs_rate")]) == (
        "completed",
        [True, False],
    )


@pytest.mark.parametrize(
    ("typed", "count", "seconds"),
    [("60/min", 60, 60), (" 10 / 5s", 10, 5), ("2 000 per Day", 2000, 86_400), ("５/1,5 h", 5, 5400), ("1/s", 1, 1)],
)
def test_rates_are_read_as_people_type_them(typed, count, seconds):
    assert hs.step(note, rate=typed).rate[1:3] == (count, timedelta(seconds=seconds))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"rate": 60}, "calls and a period"),
        ({"rate": "60"}, "calls and a period"),
        ({"rate": "0/min"}, "at least 1"),
        ({"rate": "0.5/s"}, "1/10s"),
        ({"rate": "1,000/day"}, "could mean"),
        ({"rate": "10.000/day"}, "could mean 10000 or 10"),
        ({"rate": "5/fortnight"}, "period that cannot be used"),
        ({"rate": "5/0s"}, "longer than zero"),
        ({"rate_key": "api"}, "needs rate too"),
        ({"rate": "1/s", "rate_key": len}, "rate_key: must be"),
    ],
)
def test_a_rate_that_cannot_be_read_is_refused_with_the_cause(options, cause):
    with pytest.raises(Invalid, match=cause):
        hs.action(note, **options)
