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
    await asyncio.gather(*(call.aio(f"{who}{n}") for n in range(6)))
"""


def test_one_limit_holds_for_plain_and_async_runs_on_several_workers(deployment):
    (deployment.directory / "flows.py").write_text(FLOWS)
    deployment.apps = ["flows.py"]
    deployment.start()
    if not deployment.embedded:
        deployment.worker()
    api, together = deployment.api(), {"start_at": "in 500ms"}
    for number, workflow in enumerate(["one"] * 14 + ["several"] * 2):
        assert api.post("/runs", json={"workflow": workflow, "input": {"who": f"{number}-"}} | together).is_success
    until(lambda: len(api.items("/runs", status="completed")) == 16)

    calls = [line.split() for line in (deployment.directory / "calls.txt").read_text().splitlines()]
    times = sorted(float(at) for at, _ in calls)
    assert len(calls) == len({who for _, who in calls}) == 26
    # A loaded machine can delay a call after it has its slot. A ninth call that did not wait would follow at once.
    assert min(ninth - first for first, ninth in zip(times, times[8:], strict=False)) > 0.6
