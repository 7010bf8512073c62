"""Steps and bodies that never return: an abort reaches them, and their worker goes on."""

import sqlite3
import subprocess
from contextlib import closing

import httpx
import pytest

from tests.durability.system import LEASE
from tests.durability.test_outages import wait_for_celery
from tests.support.browser import session_of
from tests.support.waits import until

cluster = pytest.mark.only("postgres")


def abort(system, *runs):
    for run in runs:
        assert system.api.post(f"/runs/{run}/abort", json={"reason": "it hangs"}).is_success
    for run in runs:
        system.api.wait(run, "aborted")


def effect_states(system, run):
    body = {"from_step": 1, "mode": "soft", "then": "abort", "reason": "to see the plan", "dry_run": True}
    return [effect["state"] for effect in system.api.post(f"/runs/{run}/rollback", json=body).json()["effects"]]


def cookies(system):
    return {each["name"]: each["value"] for each in session_of(system.deployment.url, "ada")["cookies"]}


def gauge(system, name):
    lines = system.api.get(f"{system.deployment.url}/metrics").text.splitlines()
    return next(float(line.split()[1]) for line in lines if line.startswith(f"holdshort_{name} "))


def test_an_abort_cancels_coroutines_and_replaces_the_threads_that_it_leaves_behind(system, world):
    system.worker(3, "--max-async-runs", 7)
    step, body = system.start("thinking_async"), system.start("stuck_async")
    world.hanging(step), world.hanging(body), world.wait(f"{step}.pondering")
    sync_step, sync_body, coroutine = map(system.start, ("thinking", "stuck", "waiting"))
    world.hanging(sync_step), world.hanging(sync_body), world.wait(f"{coroutine}.pondering")
    assert [gauge(system, name) for name in ("busy_threads", "async_runs", "max_async_runs")] == [3, 2, 7]

    abort(system, step, body, sync_step, sync_body, coroutine)

    world.wait(f"{step}.cancelled"), world.wait(f"{coroutine}.cancelled")
    until(lambda: gauge(system, "threads_left_behind") == 4)
    with httpx.Client(cookies=cookies(system), trust_env=False) as browser:
        page = browser.get(f"{system.deployment.url}/workers/").text
    assert ("4 threads left behind" in page, page.count("In think of"), page.count("In the body of")) == (True, 2, 2)
    others = [system.start("thinking") for _ in range(3)]
    for run in others:  # all three slots work at once
        world.hanging(run)
    for run in (step, body, sync_step, sync_body, *others):
        world.release(run)
    until(lambda: gauge(system, "threads_left_behind") == 0)
    assert [system.api.journal(run)[-1]["kind"] for run in (step, body, sync_step, sync_body)] == ["aborted"] * 4
    assert world.count(f"{sync_step}.after") == world.count(sync_body) == 0


@cluster
def test_celery_goes_on_delivering_after_its_only_thread_is_left_behind(system, world):
    system.worker(1)
    wait_for_celery(system)
    run = system.start("thinking")
    world.hanging(run)
    assert world.notes(f"{run}.before")[0]["by_celery"]

    abort(system, run)

    wait_for_celery(system)


@pytest.mark.once
def test_an_aborted_action_is_recorded_within_its_grace_or_else_late(system, world):
    system.worker(HOLDSHORT_ABORT_GRACE_SECONDS=3)
    slow, slow_async, prompt = runs = [
        system.start(flow, hang="after") for flow in ("paying", "paying_async", "paying")
    ]
    for run in runs:
        system.decide(run)
        world.hanging(run)
    plain = system.start("waiting")
    world.wait(f"{plain}.pondering")

    for run in runs:
        system.api.post(f"/runs/{run}/abort", json={"reason": "it hangs"})
    abort(system, plain)  # which takes the shorter grace of a plain step
    world.release(prompt)

    for run in runs:
        system.api.wait(run, "aborted")
    assert (system.api.steps(prompt)[-1]["status"], system.entries(prompt, "late_result")) == ("completed", [])
    assert system.api.items("/alerts", run=prompt) == []
    for run in (slow, slow_async):
        assert effect_states(system, run) == ["possibly_done"]
        (alarm,) = system.api.items("/alerts", run=run)
        assert "may have gone through: its run was aborted during the call" in alarm["sentence"]
        world.release(run)
        system.entry(run, "late_result")
        assert effect_states(system, run) == ["done"]
        assert (system.api.run(run)["status"], world.count(f"{run}.paid")) == ("aborted", 1)


@cluster
def test_stalled_runs_are_taken_back_and_a_worker_with_too_many_stuck_threads_restarts(system, world):
    worker = system.worker(HOLDSHORT_STALL_SECONDS=1, HOLDSHORT_MAX_STUCK_THREADS=2)
    slow = system.start("waiting")
    world.wait(f"{slow}.pondering")
    runs = [system.start("stuck"), system.start("stuck_async")]

    for run in runs:
        system.output(run)
        assert len(system.entries(run, "rescued")) == 1

    worker.wait_until(lambda: worker.log.count("is ready") == 2, what="restarting")
    assert "2 threads are stuck" in worker.log
    world.release(slow)
    system.output(slow)
    assert system.entries(slow, "rescued") == []  # a step in flight is no stall, and a restart hands its run back


@pytest.mark.once
def test_doctor_names_a_stalled_run_and_the_step_that_blocks_the_loop(system, world):
    worker = system.worker(HOLDSHORT_STALL_SECONDS=8)
    stuck, blocking = system.start("stuck"), system.start("blocking")

    worker.wait_for_log(f"block_loop of run {blocking} blocks the event loop")
    said = until(lambda: stuck in (said := system.deployment.cli("doctor", check=False).stdout) and said)

    assert f"make no progress: {stuck}." in said
    assert f"block_loop of run {blocking} blocked the event loop" in said
    world.release(stuck), world.release(blocking)
    system.output(stuck), system.output(blocking)


@pytest.mark.once
def test_a_step_can_use_a_pool_of_processes(system):
    system.worker()
    assert system.output(system.start("forking")) == 3


@pytest.mark.only("sqlite")
def test_an_abort_ends_the_process_of_an_async_run_that_is_alone(system, world):
    worker = system.worker()
    run = system.start("pondering")
    for count in (1, 2):
        world.wait(f"{run}.pondering", count)
        worker = system.worker()
    alone = world.wait(f"{run}.pondering", 3)[-1]["pid"]
    assert alone != worker.pid

    abort(system, run)

    until(lambda: subprocess.run(["ps", "-p", str(alone)], capture_output=True).returncode)


@pytest.mark.only("sqlite")
def test_a_long_write_does_not_make_a_server_rescue_its_own_runs(system, world):
    system.worker()
    run = system.start("thinking")
    world.hanging(run)

    with closing(sqlite3.connect(system.deployment.home / "holdshort.sqlite3", timeout=30)) as writer:
        writer.execute("BEGIN IMMEDIATE")
        silence = "SELECT min(julianday('now') - julianday(beat_at)) * 86400 FROM runs_worker"
        until(lambda: writer.execute(silence).fetchone()[0] > LEASE + 1)
    world.release(run)

    system.output(run)
    assert "Rescuing" not in system.deployment.server.log


@pytest.mark.once
def test_a_body_that_blocks_its_thread_twice_fails_with_its_line(system):
    system.worker(HOLDSHORT_STALL_SECONDS=0.5)
    error = system.api.wait(system.start("blocked"), "failed")["error"]
    assert "(await asyncio.to_thread(threading.Event().wait)). Move what may block into a step" in error["message"]
