"""A secret is planted in every kind of field. A viewer finds it on no route, socket, export or notification."""

import asyncio
import json
import logging
import re
from html import unescape
from itertools import product
from typing import Literal

import pytest
from asgiref.testing import ApplicationCommunicator
from django.conf import settings
from django.db import connections
from django.test import Client

import holdshort as hs
from holdshort.approvals import run_operations
from holdshort.approvals.access import tokens
from holdshort.approvals.alerts import alarms, rules
from holdshort.approvals.alerts.models import Alert
from holdshort.approvals.gates import outside
from holdshort.approvals.gates.models import Gate
from holdshort.approvals.notifications import channels
from holdshort.approvals.notifications.models import Delivery
from holdshort.approvals.policies import store
from holdshort.approvals.schedules import operations as schedules
from holdshort.console.live.consumer import Socket
from holdshort.console.live.hub import Hub
from holdshort.runs.enums import GateKind
from holdshort.runs.models import Run
from holdshort.testing.handles import GateHandle
from tests.console.client import ConsoleClient
from tests.console.test_every_route import API, PAGES
from tests.support.receivers import Receiver

pytestmark = [pytest.mark.once, pytest.mark.alerts]

SECRET = "asthma"
versions = iter(range(10**6))


@hs.step(sensitive="health", retries=1)
def read_chart(patient: str) -> str:
    hs.instructions(f"Mind the {SECRET}.")
    logging.getLogger("app").warning("It says %s", SECRET)
    hs.report(note=SECRET)
    hs.attach(f"{SECRET}.txt", SECRET)
    if hs.attempt().number == 1:
        raise ValueError(f"cannot read {SECRET}")
    hs.memory.put("chart", {SECRET: [SECRET]})
    return SECRET


@hs.step(fresh_for="1m")
def read_dose(illness: str) -> str:
    return f"{hs.memory.get('chart')} {next(versions)}"


@hs.step
def guess(illness: str) -> str:
    hs.report(confidence=0.1)
    return f"perhaps {illness}"


def refuse(result, illness):
    raise RuntimeError(f"cannot take back {illness}")


@hs.action(title="Prescribe for {illness}", undo=refuse)
def prescribe(illness: str) -> str:
    return f"inhaler for {illness}"


@hs.workflow
def consult(illness: str):
    return hs.memory.get("chart"), hs.ask(f"Is it {illness}?", answer=Literal[illness, "no"])


@hs.workflow
def treat(patient: str):
    illness = guess(read_chart(patient))
    prescribe(illness)
    hs.gather([hs.spawn(consult, hs.wait_for("news"))])
    hs.undo(f"not {illness} after all")
    raise RuntimeError(f"no cure for {illness}")


@hs.workflow
def renew(patient: str):
    prescribe(read_dose(read_chart(patient)))


@hs.workflow
def find_out_late(illness: str):
    """It is not sensitive until after its first gate."""
    return prescribe(illness), read_chart(illness), hs.ask(f"Still {illness}?")


@hs.step(sensitive="health")
def note_limit(illness: str) -> None:
    hs.memory.shared("clinic").put("limit", {illness: illness})


@hs.step(verify=lambda said: hs.report(note=said) or hs.attempt().number > 1 or said, speculate=True, retries=1)
def look_up_limit() -> str:
    return str(hs.memory.shared("clinic").search("limit"))


@hs.workflow
def record(illness: str):
    note_limit(illness)


@hs.workflow
def follow_up(told: str = ""):
    """It is sensitive only because of what it reads from a scope, and of what its first generation hands over."""
    if not told:
        hs.memory.put("told", told := look_up_limit())
        hs.continue_as_new(told=told)
    prescribe(told)


def plant_shared(holdshort):
    holdshort.add_policy(match={"memory": "clinic"}, effect="hold")
    for id in ("recorded", "rerecorded"):
        holdshort.start_with(record, {"illness": SECRET}, id=id).gate.edit({"value": {SECRET: f"{id} {SECRET}"}})
    followed = holdshort.start_with(follow_up, {}, id="followed")
    holdshort.scope("clinic").put("limit", {SECRET: SECRET}, retract=True)
    followed.current.gate.approve()
    assert followed.current.gate.kind == "drift"


def plant(holdshort, admin):
    plant_shared(holdshort)
    holdshort.add_policy(match={"confidence_below": 0.5}, effect="hold")
    run = holdshort.start_with(treat, {"patient": SECRET}, memory={"note": SECRET}, id="treated")
    run.gate.edit(value=f"surely {SECRET}")
    holdshort.crash_at("after_effect")
    run.gate.edit({"illness": f"severe {SECRET}"})
    run.gate.edit(value=f"given for {SECRET}")
    run.send("news", SECRET)
    run.gate.edit(value=SECRET)
    run.gate.skip()
    run.retry(2, memory={"note": f"mild {SECRET}"}, arguments={"illness": f"mild {SECRET}"})

    drifted = holdshort.start_with(renew, {"patient": SECRET}, id="drifted")
    holdshort.advance("2m")
    drifted.gate.approve()

    late = holdshort.start_with(find_out_late, {"illness": SECRET}, id="late")
    alarms.raise_alarm(f"“{late.gate.title}” went through late.", run=Run.objects.get(id="late"))
    late.gate.approve()

    schema = {"properties": {"illness": {"enum": [SECRET], "default": SECRET, "description": SECRET}}}
    for id, (value, error) in {"reported": ([SECRET], None), "failed": ([], SECRET)}.items():
        request = {"arguments": {"illness": SECRET}, "schema": schema, "context": {SECRET: SECRET}, "sensitive": True}
        outside.ask(admin, outside.Request(id=id, action="prescribe", **request))
        GateHandle(holdshort, id).approve()
        outside.report(admin, id, value=value, error=error, error_type=None)


@pytest.fixture
def ids(holdshort, own_seal_key):
    """What may stand for each part of a route's path."""
    admin = holdshort.add_user("root", role="admin")
    plant(holdshort, admin)
    assert {gate.kind for gate in Gate.objects.all()} == set(GateKind) - {GateKind.OVERRUN, GateKind.REWIND}
    with Receiver() as receiver:
        channel = channels.add(admin, name="ops", kind="webhook", target=receiver.url)
        policy = store.add(
            admin, {"name": "tell", "effect": "hold", "match": {"action": "prescribe"}, "notify": ["ops"]}
        )
        rule = rules.add(admin, {"name": "open", "condition": "gate_open", "after": "1s", "notify": ["ops"]})
        holdshort.start_with(renew, {"patient": SECRET}, id="notified")
        daily = {"name": "daily", "workflow": "renew", "input": {"patient": SECRET}, "every": "1 day"}
        schedule = schedules.add(admin, daily)
        schedules.run_now(admin, "daily")
        holdshort.advance("5s")
        yield {
            "run": [run.id for run in Run.objects.all()],
            "gate": [gate.id for gate in Gate.objects.all()],
            "alert": [alert.id for alert in Alert.objects.all()],
            "scope": ["clinic"],
            "static_file": [],  # these hold nothing from the database
            "attachment": [],  # a viewer is refused these, as test_attachments.py shows
            "channel": [channel.pk],
            "policy": [policy.pk],
            "rule": [rule.pk],
            "schedule": [schedule.pk],
        }


class Reader:
    def __init__(self, harness, name, role, ids):
        self.client, self.ids = ConsoleClient(harness, name, role, ()).client, ids
        self.api = Client(headers={"Host": "localhost", "Authorization": f"Bearer {tokens.add(name, actor='system')}"})
        self.role = role

    def expand(self, path):
        """Returns the path with every id that fits it."""
        for run in self.ids["run"] if "{entry}" in path else ():
            memory = self.api.get(f"/api/v1/runs/{run}/memory").json()["items"]
            yield from (path.format(run=run, entry=entry["id"]) for entry in memory if "/" not in entry["id"])
        if "{entry}" not in path:
            parts = re.findall(r"\{(\w+)\}", path)
            for values in product(*(self.ids[part] for part in parts)):
                yield path.format(**dict(zip(parts, values, strict=True)))

    def urls(self, table, variants):
        routes = [(path, route.send) for path, route in table if route.method == "GET" and self.role in route.may]
        paths = [f"{path}?{query}" for path, first in routes for query in (first, *variants.get(path, ()))]
        return [url.removesuffix("?") for path in paths for url in self.expand(path)]

    def pages(self):
        variants = {
            "/gates/": ["tab=all", "tab=settled", f"tab=all&q={SECRET[:3]}"],
            "/runs/": ["status=failed"],
            "/audit/": ["all=1", *(f"all=1&run={run}" for run in self.ids["run"])],
            "/search/": ["q=chart", "q=prescribe", "q=treat"],
            "/memory/": ["scope=clinic", "scope=clinic&q=limit", "q=limit"],
            "/memory/entry/": ["scope=clinic&key=limit&version=2"],
            "/alerts/": ["status=resolved"],
            "/runs/{run}/memory/": ["since=0", "at=1"],
        }
        urls = self.urls(PAGES.items(), variants)
        for run in Run.objects.all():
            urls += [f"/runs/{run.id}/{part}?step={n}" for n in range(1, run.step + 1) for part in ("", "whole/")]
        return urls + [f"/gates/{g.id}/?seen={d.seq}" for g in Gate.objects.all() for d in g.decisions.all()]

    def answers(self):
        """Returns the text of every route that this role may use and that changes nothing, and of the exports."""
        answers = {url: self.client.get(url) for url in self.pages()}
        variants = {"/runs/{run}/steps": ["all=true"], "/audit": ["limit=500"]}
        answers |= {url: self.api.get(f"/api/v1{url}") for url in self.urls(API, variants)}
        for path, route in PAGES.items():
            if route.method == "POST" and not route.records and "viewer" in route.may:
                answers[path] = self.client.post(path, route.send)
        for path, route in API:
            if route.method == "POST" and not route.records:
                answers[path] = self.api.post(f"/api/v1{path}", route.send, content_type="application/json")
        assert {url: answer.status_code for url, answer in answers.items() if answer.status_code >= 400} == {}
        texts = {url: answer.text for url, answer in answers.items()}
        for format, query in product(("jsonl", "csv"), ("", "?all=1&run=treated")):
            export = self.client.post(f"/audit/export/{query}", {"format": format})
            texts[f"export as {format}{query}"] = b"".join(export.streaming_content).decode()
        return texts

    def updates(self, urls):
        """Returns what a socket sends for each of these pages."""
        cookies = {settings.SESSION_COOKIE_NAME: self.client.cookies[settings.SESSION_COOKIE_NAME].value}
        headers = [(b"host", b"localhost"), (b"origin", b"http://localhost")]
        scope = {"type": "websocket", "path": "/live/", "headers": headers, "cookies": cookies}

        async def visit():
            hub, found = Hub(), dict.fromkeys(urls, "")
            socket = ApplicationCommunicator(Socket.as_asgi(hub=hub), scope)
            await socket.send_input({"type": "websocket.connect"})
            assert (await socket.receive_output(30))["type"] == "websocket.accept"
            for url in urls:
                await socket.send_input({"type": "websocket.receive", "text": url})
                # `state` comes with the page's regions. The layout's may come before them or after.
                while not all(f'"{key}":' in found[url] for key in ("state", "#warnings")):
                    message = (await socket.receive_output(30))["text"]
                    found[url] += message if json.loads(message)["url"] == url else ""
            await hub.query(connections.close_all)
            return found

        return asyncio.run(visit())


def with_secret(texts):
    return {where for where, text in texts.items() if SECRET in unescape(text).lower()}


def test_a_viewer_finds_the_secret_nowhere(holdshort, ids):
    viewer = Reader(holdshort, "vic", "viewer", ids)
    assert with_secret(viewer.answers()) == set()
    assert with_secret(viewer.updates(viewer.pages())) == set()
    messages = {delivery.pk: f"{vars(delivery)}" for delivery in Delivery.objects.all()}
    assert {delivery.event for delivery in Delivery.objects.all()} >= {"gate.opened", "alert.firing"}
    assert with_secret(messages) == set()

    for search in ("/memory?scope=clinic&", "/memory?", "/audit?"):  # a search must not confirm a guess
        assert viewer.api.get(f"/api/v1{search}q={SECRET}").json()["items"] == []

    # The same checks do find it for an operator who has revealed it.
    operator = Reader(holdshort, "otto", "operator", ids)
    run_operations.reveal(holdshort.user("otto"), "treated")
    assert with_secret(operator.updates(["/runs/treated/", "/runs/late/"])) == {"/runs/treated/"}
    assert SECRET in operator.api.get("/api/v1/runs/treated/journal").text
