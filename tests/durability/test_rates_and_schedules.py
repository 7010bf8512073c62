from datetime import datetime
from itertools import pairwise

import pytest

from tests.support.waits import until

FLOWS = """
import asyncio, time
import holdshort as hs

@hs.step(rate="8/s")
def call(who: str) -> None:
    with open("calls.txt", "a") as file:
        file.write(f"{time.time()} {who}\\n")

@hs.workflow
def one(who: str):
    call(who)

@hs.workflow
async def several(who: str):
    await asyncio.gather(*(call.aio(f"{who}{n}") for n in range(4)))
"""


def test_one_limit_holds_for_plain_and_async_runs_on_several_workers(deployment):
    (deployment.directory / "flows.py").write_text(FLOWS)
    deployment.apps = ["flows.py"]
    deployment.start()
    if not deployment.embedded:
        deployment.worker()
    api, together = deployment.api(), {"start_at": "in 500ms"}
    for number, workflow in enumerate(["one"] * 10 + ["several"] * 2):
        assert api.post("/runs", json={"workflow": workflow, "input": {"who": f"{number}-"}} | together).is_success
    until(lambda: len(api.items("/runs", status="completed")) == 12)

    calls = [line.split() for line in (deployment.directory / "calls.txt").read_text().splitlines()]
    times = sorted(float(at) for at, _ in calls)
    assert len(calls) == len({who for _, who in calls}) == 18
    # A loaded machine can delay a call after it has its slot. A ninth call that did not wait would follow at once.
    assert min(ninth - first for first, ninth in zip(times, times[8:], strict=False)) > 0.6


def test_calls_that_wait_follow_a_rate_that_a_deploy_raises_and_hold_no_new_call_up(deployment):
    (flows := deployment.directory / "flows.py").write_text(FLOWS.replace("8/s", "1/day"))
    deployment.apps = ["flows.py"]
    api = deployment.start().api()
    for workflow in ("several", "one"):
        run = api.start(workflow, who=workflow)
        until(lambda run=run: api.run(run)["status"] == "waiting")
    deployment.kill_all()
    flows.write_text(FLOWS.replace("8/s", "3/s"))
    deployment.start()
    api.start("one", who="new")
    until(lambda: len(api.items("/runs", status="completed")) == 3)
    assert len((deployment.directory / "calls.txt").read_text().splitlines()) == 6


@pytest.mark.once
def test_a_schedule_starts_one_run_for_each_time_across_the_death_of_every_process(deployment):
    deployment.apps = ["tests.support.shop"]
    api = deployment.start().api()
    every = {"every": "1s", "overlap": "allow", "catch_up": "1h"}
    assert api.post("/schedules", json={"name": "s", "workflow": "await_go"} | every).is_success
    until(lambda: api.items("/runs"))
    deployment.kill_all()
    deployment.start()
    until(lambda: len(api.items("/runs")) > 2)

    times = sorted(datetime.fromisoformat(run["id"].split("-")[1]) for run in api.items("/runs"))
    assert {(later - earlier).total_seconds() for earlier, later in pairwise(times)} == {1}
