"""From a decision until it is on the screens of 200 tabs, which twenty operators have open."""

import asyncio
import json
import sys
import time
from statistics import median, quantiles

from websockets.asyncio.client import ClientConnection, connect

from benchmarks.figures import Figure, show
from benchmarks.systems.holdshort_cluster import Cluster, running
from tests.support.waiting import until

USERS, GATES, DECISIONS = 20, 60, 20
WATCHING = ["/gates/", "/gates/", "/gates/?tab=all", "/", "/", "/runs/", "/audit/"]  # a decision changes each of these
ELSEWHERE = 3  # more tabs of each user, on runs that it does not touch


def measure(cluster: Cluster) -> list[Figure]:
    cluster.worker(4)
    for number in range(GATES):
        cluster.start("gated", f"run-{number}", steps=1)
        until(lambda number=number: cluster.parked() > number)
    cookies = [cluster.sign_in(f"user{number}").cookies["holdshort_session"] for number in range(USERS)]
    delays = asyncio.run(_watch(cluster, cookies))
    tabs = USERS * (len(WATCHING) + ELSEWHERE)
    return [
        Figure(f"decision to screen with {tabs} tabs, median", median(delays), "ms"),
        Figure("95th percentile", quantiles(delays, n=20)[-1], "ms", at_most=150),
    ]


async def _watch(cluster: Cluster, cookies: list[str]) -> list[float]:
    async def open_tab(cookie: str, page: str) -> ClientConnection:
        headers = {"Cookie": f"holdshort_session={cookie}"}
        address = f"{cluster.url.replace('http', 'ws')}/live/"
        tab = await connect(address, origin=cluster.url, additional_headers=headers, proxy=None, max_queue=None)  # type: ignore[arg-type]
        await tab.send(page)
        return tab

    async def drain(tab: ClientConnection) -> set[str]:
        """The regions that it has been sent."""
        regions: set[str] = set()
        while True:
            try:
                regions |= {key for key in json.loads(await asyncio.wait_for(tab.recv(), 1.5)) if key.startswith("#")}
            except TimeoutError:
                return regions

    async def updated(tab: ClientConnection) -> float:
        while not any(key.startswith("#") and key not in frame for key in json.loads(await tab.recv())):
            pass
        return time.monotonic()

    frame = await drain(await open_tab(cookies[0], "/nowhere/"))  # what every page has, which doesn't count
    watching = [await open_tab(cookie, page) for cookie in cookies for page in WATCHING]
    others = [await open_tab(cookie, f"/runs/run-{GATES - 1 - n}/") for cookie in cookies for n in range(ELSEWHERE)]
    delays: list[float] = []
    for number in range(DECISIONS):
        await asyncio.gather(*map(drain, [*watching, *others]))
        waiting = asyncio.gather(*map(updated, watching))
        began = await asyncio.to_thread(cluster.decide, f"run-{number}")
        delays += [(at - began) * 1000 for at in await asyncio.wait_for(waiting, 60)]
    return delays


if __name__ == "__main__":
    with running() as cluster:
        status = show("tabs", measure(cluster))
    sys.exit(status)
