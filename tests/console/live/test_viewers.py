"""A gate's page says who else is looking at it. Someone who may not see the gate is neither told nor named."""

import asyncio
import json

import pytest
from asgiref.testing import ApplicationCommunicator
from django.conf import settings
from django.db import connections

from holdshort.approvals.gates import outside
from holdshort.console.live.consumer import Socket
from holdshort.console.live.hub import Hub
from holdshort.console.live.tab import Tab

pytestmark = pytest.mark.once


class Browser:
    """One user's socket. `others` has each list of names that it was sent."""

    def __init__(self, hub, user):
        cookies = {settings.SESSION_COOKIE_NAME: user.client.cookies[settings.SESSION_COOKIE_NAME].value}
        headers = [(b"host", b"localhost"), (b"origin", b"http://localhost")]
        scope = {"type": "websocket", "path": "/live/", "headers": headers, "cookies": cookies}
        self.socket, self.others = ApplicationCommunicator(Socket.as_asgi(hub=hub), scope), []

    async def connect(self):
        await self.socket.send_input({"type": "websocket.connect"})
        assert (await self.socket.receive_output(30))["type"] == "websocket.accept"
        return self

    async def open(self, url, *, until):
        """Opens the page, and reads messages until one about it has the key `until`."""
        await self.socket.send_input({"type": "websocket.receive", "text": url})
        while True:
            message = json.loads((await self.socket.receive_output(30))["text"])
            self.others += [message["others"]] if "others" in message else []
            if message["url"] == url and until in message:
                return


def test_an_outsider_is_not_told_who_looks_at_a_team_s_gate_and_is_not_named_there(holdshort, console_user):
    users = [console_user("fay", groups=["finance"]), console_user("hal"), console_user("flo", groups=["finance"])]
    gate, _ = outside.ask(holdshort.user("fay"), outside.Request(action="pay", team="finance"))

    async def look():
        hub, page = Hub(), f"/gates/{gate.id}/"
        fay, hal, flo = [await Browser(hub, user).connect() for user in users]
        await fay.open(page, until="others")
        await hal.open("/gates/", until="state")
        await hal.open(page, until="#warnings")
        await flo.open(page, until="others")
        await hal.open("/runs/", until="state")
        await hub.query(connections.close_all)
        return hal.others, flo.others

    assert asyncio.run(look()) == ([], [["fay"]])


@pytest.mark.parametrize("turns", range(6))
def test_the_hub_stops_even_if_a_tab_has_just_left_a_gate(holdshort, turns):
    async def stop():
        hub = Hub()
        hub.tabs, hub._viewers_changed = {Tab(None, url="/gates/g/", name="fay")}, asyncio.Event()
        sharing = asyncio.create_task(hub._share_viewers())
        for _ in range(3):
            await asyncio.sleep(0)  # one turn of the loop
        hub._viewers_changed.set()
        for _ in range(turns):
            await asyncio.sleep(0)
        sharing.cancel()
        await asyncio.wait([sharing], timeout=5)
        return sharing.cancelled()

    assert asyncio.run(stop())
