import asyncio
import logging
import socket
import sys
import threading
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pytest
from celery import Celery

import holdshort as hs
from holdshort.runs.conf import tuning
from holdshort.runs.journal import store as journal
from tests.support.shop import Receipt, email

pytestmark = pytest.mark.once


def alone(step):
    @hs.workflow
    def flow():
        return step()

    return flow


def test_a_step_is_tried_again_with_a_backoff_that_doubles(holdshort):
    @hs.step(retries=3, backoff="10s")
    def flaky():
        attempts.append((hs.attempt().number, hs.idempotency_key()))
        if len(attempts) < 3:
            raise ConnectionError("reset")
        return "ok"

    attempts = []
    run = holdshort.start(alone(flaky))
    assert (run.output, [number for number, _ in attempts]) == ("ok", [1, 2, 3])
    assert len({key for _, key in attempts}) == 1
    failures = [entry for entry in run.entries if entry.kind == "attempt_failed"]
    waits = [datetime.fromisoformat(entry.body().retry_at) - entry.at for entry in failures]
    assert [round(wait.total_seconds()) for wait in waits] == [10, 20]


def test_a_failed_run_is_retried_from_its_failed_step(holdshort):
    @hs.step
    def first(): ...

    @hs.step(retries=1)
    def second(): ...

    @hs.workflow
    def flow():
        return first(), second()

    firsts = holdshort.stub(first, returns=[1])
    holdshort.stub(second, returns=[KeyError("a"), TimeoutError("b"), 2])
    run = holdshort.start(flow)
    assert (run.status, run.error["type"], run.error["step"]) == ("failed", "TimeoutError", 2)
    run.retry()
    assert (run.output, run.error, len(firsts.calls)) == ((1, 2), None, 1)


def test_a_caught_failure_takes_the_same_branch_on_replay(holdshort, world):
    @hs.step
    def broken():
        world.calls.append("broken")
        raise ValueError("bad \x00 byte \ud800")

    @hs.workflow
    def flow():
        try:
            broken()
        except hs.StepFailed as failed:
            email("ops", f"{failed.step} {failed.error_type} {failed.message}")

    holdshort.start(flow).gate.approve()
    assert (world.calls, world.sent) == (["broken"], [("ops", r"broken ValueError bad \x00 byte \ud800")])


@pytest.mark.both
def test_values_time_and_ids_are_the_same_live_and_replayed(holdshort, world):
    value = (date(2030, 1, 31), Decimal("1.10"), (1, 2), Receipt("r"), {1: b"x"})

    @hs.step
    def make():
        return value

    @hs.workflow
    def flow():
        seen.append((make(), hs.now(), hs.uuid()))
        email("a")

    seen = []
    holdshort.start(flow).gate.approve()
    live, replayed = seen
    assert (repr(live), live[0], live[1].tzinfo) == (repr(replayed), value, UTC)


def test_a_result_that_cannot_be_stored_names_its_path_and_is_not_retried(holdshort):
    @hs.step(retries=5)
    def fetch():
        with socket.socket() as conn:
            return {"conn": conn}

    run = holdshort.start(alone(fetch))
    assert "Step 'fetch' returned a socket at result" in run.error["message"]
    assert run.steps[0].attempts == 1


def test_a_step_may_take_what_cannot_be_stored_and_call_other_steps(holdshort):
    @hs.step
    def inner(n):
        return n + 1

    @hs.step
    def outer(client, text):
        return inner(1)

    @hs.workflow
    def flow():
        return outer(threading.Lock(), "x" * 100_000)

    run = holdshort.start(flow)
    assert (run.output, [step.name for step in run.steps]) == (2, ["outer"])
    assert max(len(entry.payload) for entry in run.entries) < 3000


def test_the_fallback_answers_when_attempts_are_spent(holdshort):
    @hs.step(retries=1, fallback=lambda text: text.upper())
    def ask_model(text):
        raise TimeoutError

    @hs.workflow
    def flow():
        return ask_model("hi")

    run = holdshort.start(flow)
    assert (run.output, run.steps[0].attempts) == ("HI", 3)


@pytest.fixture
def reviewed(holdshort):
    @hs.step(retries=1, verify=lambda number: "too big" if number > 10 else None)
    def guess() -> int:
        complaints.append(hs.attempt().complaint)
        hs.memory.put("guessed", True)
        return 99

    complaints = []
    run = holdshort.start(alone(guess))
    assert (complaints, run.gate.kind, run.gate.context["output"], run.memory) == ([None, "too big"], "review", 99, {})
    return run


def test_a_review_can_keep_what_verify_rejected(reviewed):
    reviewed.gate.approve()
    assert (reviewed.output, reviewed.memory) == (99, {"guessed": True})


def test_a_review_can_replace_what_verify_rejected(reviewed):
    reviewed.gate.edit(value=7)
    assert (reviewed.output, reviewed.memory) == (7, {"guessed": True})


def test_a_rate_limit_spends_no_attempt_until_its_total_is_past(holdshort):
    @hs.step
    def call(): ...

    holdshort.stub(call, returns=[hs.RetryAfter("10m"), "ok", hs.RetryAfter("13h")])
    run = holdshort.start(alone(call))
    holdshort.advance("9m")
    assert run.waiting_on == "rate_limit"
    holdshort.advance("2m")
    assert run.output == "ok"

    run = holdshort.start(alone(call))
    holdshort.advance("2 days")
    assert (run.steps[0].attempts, "HOLDSHORT_MAX_RATE_LIMIT_SECONDS" in run.error["message"]) == (2, True)


def test_async_steps_run_and_are_cancelled_at_their_time_out(holdshort):
    cancelled = threading.Event()

    @hs.step(timeout=0.3, retries=1)
    async def wait():
        hs.memory.put("attempt", hs.attempt().number)
        try:
            await asyncio.sleep(60 if hs.attempt().number == 1 else 0)
        except asyncio.CancelledError:
            cancelled.set()
            raise
        return "ok"

    run = holdshort.start(alone(wait))
    assert (run.output, run.memory, cancelled.wait(10)) == ("ok", {"attempt": 2}, True)


def test_an_exit_in_a_step_fails_only_the_step(holdshort):
    assert holdshort.start(alone(hs.step(lambda: sys.exit(3), name="leave"))).error["type"] == "SystemExit"


def test_a_steps_log_keeps_its_first_and_last_lines(holdshort):
    @hs.step
    def chatty():
        for line in range(1000):
            logging.getLogger("app").warning("line %d %s", line, "x" * line)

    logs = journal.history(holdshort.start(alone(chatty)).id).steps[0].attempts[0].body.logs
    assert (len(logs), logs[0][1].strip(), logs[50][1]) == (101, "line 0", "… 900 lines left out …")
    assert logs[-1][1].startswith("line 999")
    assert len(logs[-1][1]) <= 500


@pytest.mark.parametrize(("point", "calls"), [("before_record", 2), ("after_step", 1)])
@pytest.mark.both
def test_only_unrecorded_work_is_redone_after_a_crash(holdshort, point, calls):
    @hs.step
    def work(): ...

    stub = holdshort.stub(work, returns=["ok"])
    holdshort.crash_at(point)
    assert (holdshort.start(alone(work)).output, len(stub.calls)) == ("ok", calls)


def test_a_run_past_the_limit_of_steps_fails_by_its_name(holdshort, monkeypatch):
    @hs.workflow
    def endless():
        while True:
            hs.uuid()

    monkeypatch.setitem(vars(tuning()), "max_steps", 5)
    run = holdshort.start(endless)
    assert (len(run.steps), "HOLDSHORT_MAX_STEPS" in run.error["message"]) == (5, True)


@pytest.mark.both
def test_sleep_and_events_wait_without_a_worker(holdshort):
    @hs.workflow
    def flow():
        began = hs.now()
        hs.sleep("1 day")
        early, late = hs.wait_for("go"), hs.wait_for("go", timeout="1h")
        try:
            hs.wait_for("go", timeout="1h")
        except TimeoutError:
            return early, late, hs.now() - began

    run = holdshort.start(flow)
    run.send("go", 1)
    holdshort.advance("23h")
    assert run.waiting_on == "sleep"
    holdshort.advance("90m")
    assert run.waiting_on == "event"
    run.send("other", 0)
    run.send("go", 2)
    holdshort.advance("1 week")
    assert run.output[:2] == (1, 2)
    assert run.output[2] // timedelta(minutes=10) == 25.5 * 6


@pytest.mark.parametrize(
    ("define", "cause"),
    [
        (lambda: hs.step(retrys=1), "no option 'retrys'"),
        (lambda: hs.step(retries=-1)(lambda: 1), "name|retries"),
        (lambda: hs.step(name="s", timeout="5")(lambda: 1), "timeout"),
        (lambda: hs.step(name="s", still_holds=max)(lambda: 1), "needs fresh_for"),
        (lambda: hs.action(name="a", title="{nope}")(lambda x: 1), "not a parameter"),
        (lambda: hs.action(name="a", undo=lambda: 1)(lambda x: 1), r"undo\(result, x=...\)"),
        (lambda: hs.step("name"), "takes a function"),
    ],
)
def test_options_are_checked_at_definition(define, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        define()


@pytest.mark.once
def test_a_step_gets_its_eager_tasks_result_while_another_steps_task_runs(holdshort):
    app, begun, got = Celery(broker="memory://", set_as_current=False), threading.Event(), threading.Event()
    app.conf.task_always_eager = True

    @app.task(lazy=False, shared=False)
    def slow():
        begun.set()
        return got.wait(60)

    @app.task(lazy=False, shared=False)
    def quick():
        return "sent"

    @hs.step(retries=0)
    def first() -> bool:
        return slow.delay().get()

    @hs.step(retries=0)
    def second() -> str:
        try:
            return begun.wait(60) and quick.delay().get()
        finally:
            got.set()

    @hs.workflow
    async def both() -> list:
        return await asyncio.gather(first.aio(), second.aio())

    assert holdshort.start(both).output == [True, "sent"]
