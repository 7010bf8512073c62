"""A Slack workspace on loopback, with one app. It follows Slack's documented Web API, Socket Mode and Block Kit limits.

Whatever could mention, link or unfurl is a fault here. Slack's limits of time are not kept, since no test is timed.
"""

import json
import re
import secrets
import threading
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from urllib.parse import parse_qsl

from websockets.exceptions import ConnectionClosed
from websockets.sync.server import serve

from tests.support.servers import HOST
from tests.support.waits import until

WORKSPACE, BOT_TOKEN, APP_TOKEN = "T0ACME", "xoxb-1-bot-secret", "xapp-1-app-secret"
OPS, FINANCE = "C0000OPS", "C0FINANCE"


class Refusal(Exception):
    """Holds the error of an answer whose `ok` is false."""


@dataclass
class Shown:
    """A message or a dialog, as a member sees it."""

    body: dict

    @property
    def text(self):
        pieces = (part for part in _parts(self.body["blocks"]) if part.get("type") == "text")
        return "\n".join(piece["text"].removeprefix("\n") for piece in pieces)

    @property
    def buttons(self):
        return {part["text"]["text"]: part for part in _parts(self.body["blocks"]) if part.get("type") == "button"}

    @property
    def inputs(self):
        return {block["label"]["text"]: block for block in self.body["blocks"] if block["type"] == "input"}


class Slack:
    """`failures` holds the next answers of a method: an error's name, or the seconds of a 429's `Retry-After`."""

    def __init__(self):
        self.calls, self.failures, self.faults, self.sockets = [], {}, [], []
        self.messages, self.ephemeral, self.dialogs = {}, [], {}
        self._tickets, self._triggers, self._acks, self._numbers = set(), {}, {}, count(1)

    def __enter__(self):
        slack = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                sent = self.rfile.read(int(self.headers.get("content-length", 0))).decode()
                body = json.loads(sent) if "json" in self.headers.get("content-type", "") else dict(parse_qsl(sent))
                status, headers, answer = slack._answer(self.path, self.headers.get("authorization"), body)
                self.send_response(status)
                for name, value in {"content-type": "application/json", **headers}.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(json.dumps(answer).encode())

            def log_message(self, *_):
                pass

        self._web, self._links = (
            ThreadingHTTPServer((HOST, 0), Handler),
            serve(self._link, HOST, 0, close_timeout=0.1, ping_interval=0.2),
        )
        threading.Thread(target=self._web.serve_forever, args=[0.01], daemon=True).start()
        threading.Thread(target=self._links.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._web.shutdown()
        self._web.server_close()
        self._links.shutdown()
        assert self.faults == []

    def target(self, conversation=OPS, app_token=APP_TOKEN):
        return f"{conversation} {BOT_TOKEN} {app_token} http://{HOST}:{self._web.server_port}/api/"

    def posted(self, conversation=OPS):
        return [Shown(body) for body in list(self.messages.values()) if body["channel"] == conversation]

    def told(self, member):
        """Waits for a message that only this member sees, and takes it."""
        body = until(lambda: next((body for body in self.ephemeral if body["user"] == member), None))
        self.ephemeral.remove(body)
        return Shown(body).text

    def pressing(self, member, message, button, workspace=WORKSPACE):
        """Returns the envelope of a click."""
        self._triggers[trigger := secrets.token_hex(8)] = member
        payload = {
            "type": "block_actions",
            "channel": {"id": message.body["channel"]},
            "trigger_id": trigger,
            "actions": [{name: message.buttons[button][name] for name in ("type", "action_id", "value")}],
        }
        return self._envelope(member, workspace, payload)

    def click(self, *pressed, **options):
        self.send(self.pressing(*pressed, **options))

    def open(self, member, message, button):
        """Clicks, and returns the dialog that opens."""
        self.click(member, message, button)
        return Shown(until(lambda: self.dialogs.pop(member, None)))

    def filling(self, member, dialog, typed):
        """Returns the envelope of a dialog that is sent, with these texts by their fields' labels."""
        assert typed.keys() <= dialog.inputs.keys()
        values = {}
        for label, block in dialog.inputs.items():
            text = typed.get(label, block["element"].get("initial_value")) or None
            assert text or block["optional"], f"Slack would not send the dialog with {label} empty."
            values[block["block_id"]] = {block["element"]["action_id"]: {"type": "plain_text_input", "value": text}}
        view = dialog.body | {"state": {"values": values}}
        return self._envelope(member, WORKSPACE, {"type": "view_submission", "view": view})

    def submit(self, member, dialog, **typed):
        """Sends a dialog. Returns the next one, or the errors by their fields' labels, or None if it closes."""
        response = self.send(self.filling(member, dialog, typed))
        if response["response_action"] == "errors":
            labels = {block["block_id"]: label for label, block in dialog.inputs.items()}
            return {labels[id]: error for id, error in response["errors"].items()}
        if "view" in response:
            _check_view(response["view"])
            return Shown(response["view"])
        return None

    def send(self, envelope, socket=-1):
        """Sends an envelope on one connection, and returns the payload of its acknowledgement."""
        link = until(lambda: self.sockets)[socket]
        link.send(json.dumps(envelope))
        key = (link, envelope["envelope_id"])
        return until(lambda: self._acks.pop(key, None), message="There was no acknowledgement").get("payload")

    def disconnect(self, reason):
        self.sockets[-1].send(json.dumps({"type": "disconnect", "reason": reason, "debug_info": {"host": HOST}}))

    def _envelope(self, member, workspace, payload):
        payload |= {"team": {"id": WORKSPACE}, "user": {"id": member, "team_id": workspace}}
        about = {"type": "interactive", "accepts_response_payload": payload["type"] == "view_submission"}
        return {"envelope_id": secrets.token_hex(8), "payload": payload, **about}

    def _link(self, socket):
        self._tickets.remove(socket.request.path.partition("ticket=")[2])
        if len(self.sockets) < 10:
            socket.send(json.dumps({"type": "hello", "num_connections": len(self.sockets) + 1}))
            self.sockets.append(socket)
            with suppress(ConnectionClosed):
                for ack in map(json.loads, socket):
                    self._acks[socket, ack["envelope_id"]] = ack
            self.sockets.remove(socket)

    def _answer(self, path, authorization, body):
        method = path.removeprefix("/api/")
        self.calls.append((method, body))
        failure = self.failures[method].pop(0) if self.failures.get(method) else None
        if isinstance(failure, int):
            return 429, {"retry-after": str(failure)}, {"ok": False, "error": "ratelimited"}
        try:
            if authorization != f"Bearer {APP_TOKEN if method == 'apps.connections.open' else BOT_TOKEN}":
                raise Refusal("invalid_auth")
            if failure or (method.startswith("chat.") and body["channel"] not in (OPS, FINANCE)):
                raise Refusal(failure or "channel_not_found")
            return 200, {}, {"ok": True, **self._call(method, body)}
        except Refusal as refusal:
            return 200, {}, {"ok": False, "error": str(refusal)}
        except AssertionError as fault:
            self.faults.append((method, repr(fault), body))
            return 200, {}, {"ok": False, "error": "invalid_arguments"}

    def _call(self, method, body):
        if method.startswith("chat."):
            _check_blocks(body["blocks"], 50)
            assert len(body["text"]) <= 4000
            assert not re.search("[<>]|&(?!amp;|lt;|gt;)", body["text"])
            assert (body["parse"], body.get("link_names", False)) == ("none", False)
        match method:
            case "apps.connections.open":
                self._tickets.add(ticket := secrets.token_hex(8))
                return {"url": f"ws://{HOST}:{self._links.socket.getsockname()[1]}/link/?ticket={ticket}"}
            case "chat.postMessage":
                assert body["unfurl_links"] is body["unfurl_media"] is body["mrkdwn"] is False
                self.messages[ts := f"1700000000.{next(self._numbers):06}"] = body
                return {"channel": body["channel"], "ts": ts}
            case "chat.update":
                if self.messages.get(body["ts"], {}).get("channel") != body["channel"]:
                    raise Refusal("message_not_found")
                self.messages[body["ts"]] = body
            case "chat.postEphemeral":
                self.ephemeral.append(body)
            case "views.open":
                _check_view(body["view"])
                if body["trigger_id"] not in self._triggers:
                    raise Refusal("exchanged_trigger_id")

                self.dialogs[self._triggers.pop(body["trigger_id"])] = body["view"]
            case _:
                raise Refusal("unknown_method")
        return {}


def _parts(value):
    if isinstance(value, dict):
        yield value
    for part in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _parts(part)


def _check_view(view):
    _check_blocks(view["blocks"], 100)
    assert all(len(view[name]["text"]) <= 24 for name in ("title", "submit", "close") if name in view)
    assert len(view.get("private_metadata", "")) <= 3000
    assert "submit" in view or not Shown(view).inputs


def _check_blocks(blocks, most):
    assert 0 < len(blocks) <= most
    for part in _parts(blocks):
        assert part.get("elements") != []
        assert len(part.get("block_id", "")) <= 255
        match part.get("type"):
            case "text" | "plain_text":
                assert 0 < len(part["text"]) <= 3000
            case "button":
                assert len(part["text"]["text"]) <= 75
                assert len(part["value"]) <= 2000
            case "actions":
                assert len({each["action_id"] for each in part["elements"]}) == len(part["elements"]) <= 25
            case "input":
                assert len(part["label"]["text"]) <= 2000
            case "plain_text_input":
                assert len(part.get("initial_value", "")) <= part["max_length"] <= 3000
            case "link":
                assert part["text"] == "Open in Holdshort"
            case kind:
                assert kind in (None, "rich_text", "rich_text_section", "rich_text_preformatted")
