"""Posts and updates messages through a Slack app. `approvals.slack` words a gate's message, and answers its buttons.

All text that is not our own goes in `text` elements of rich text, in which Slack parses no markup, mention or link.
"""

import importlib.util
import json
import re
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, Self

from holdshort.approvals.notifications.models import Channel, ChannelKind, Delivery, SlackMessage
from holdshort.approvals.notifications.senders import failures, webhook
from holdshort.runs.db import backend
from holdshort.runs.errors import Invalid
from holdshort.runs.values import dumps
from holdshort.runs.values.text import is_invisible

Block = dict[str, Any]

API = "https://slack.com/api/"
PAUSE = timedelta(seconds=1)  # between messages. Slack does not promise to show those that come faster

_PARTS = {
    "conversation": re.compile(r"[CG][A-Z0-9]{6,30}"),
    "bot_token": re.compile(r"xoxb-[A-Za-z0-9-]+"),
    "app_token": re.compile(r"xapp-[A-Za-z0-9-]+"),
    "api": re.compile(r"(https://[A-Za-z0-9.-]+|http://(127\.0\.0\.1|localhost))(:[0-9]{1,5})?/([A-Za-z0-9_-]+/)*"),
}
_NOT_ASCII = re.compile(r"[^\x20-\x7e]")
_CANNOT_UPDATE = ("message_not_found", "cant_update_message", "edit_window_closed")
_CANNOT_SHOW = ("invalid_blocks", "msg_blocks_too_long", "msg_too_long")
_ADVICE = {
    **dict.fromkeys(("not_in_channel", "channel_not_found"), "Check the channel's id, and invite the app to it."),
    **dict.fromkeys(("invalid_auth", "token_revoked", "account_inactive"), "Change the target, with new tokens."),
    "missing_scope": "The bot token needs chat:write, and the app-level token connections:write.",
}


@dataclass(frozen=True)
class Target:
    """The parts of a Slack channel's target. `conversation` is the id of the channel in Slack."""

    conversation: str
    bot_token: str = field(repr=False)
    app_token: str = field(repr=False)
    api: str = API

    @classmethod
    def parse(cls, target: str) -> Self:
        words = target.split()
        parts = {name: word for word in words for name, form in _PARTS.items() if form.fullmatch(word)}
        if len(parts) != len(words) or len(parts.keys() - {"api"}) != 3:
            raise Invalid(
                "must be the Slack channel's id, the bot token and the app-level token, with spaces between them: "
                "C0123456789 xoxb-… xapp-…",
                field="target",
            )
        return cls(**parts)


class Refused(failures.Undelivered):
    """Slack answered a call with an error. `code` is its name for it."""

    def __init__(self, method: str, code: object) -> None:
        self.code = code if isinstance(code, str) and re.fullmatch("[a-z_]{1,50}", code) else "an unknown error"
        super().__init__(f"Slack answered {method} with {self.code}. {_ADVICE.get(self.code, '')}".strip())


def targets() -> list[Target]:
    stored = Channel.objects.filter(kind=ChannelKind.SLACK).values_list("target", flat=True)
    return [Target.parse(target) for target in stored]


def describe(target: str) -> str:
    parsed = Target.parse(target)
    if importlib.util.find_spec("slack_sdk") is None:
        raise Invalid("needs the extra `slack`. Install Holdshort with it.", field="kind")
    return f"Slack channel {parsed.conversation}" + (f" at {parsed.api.split('/')[2]}" if parsed.api != API else "")


def send(channel: Channel, delivery: Delivery, link: str) -> None:
    target = Target.parse(channel.target)
    if delivery.event == "test":  # a wrong app-level token would otherwise show only as buttons that do nothing
        call(target, "apps.connections.open")
    notice = [paragraph(*delivery.body.splitlines(), heading=delivery.subject)]
    if not delivery.gate:
        call(target, "chat.postMessage", **_message(target, delivery, notice, link))
        return
    try:
        _show_gate(target, delivery, _message(target, delivery, delivery.data["blocks"], link))
    except Refused as refusal:
        if refusal.code not in _CANNOT_SHOW:
            raise
        _show_gate(target, delivery, _message(target, delivery, notice, link))


def call(target: Target, method: str, **arguments: Any) -> dict[str, Any]:
    """Calls a method of Slack's Web API, once. Raises `Undelivered` unless Slack says that it worked."""
    import httpx  # imported late, since most processes never send

    token = target.app_token if method.startswith("apps.") else target.bot_token
    headers = {"authorization": f"Bearer {token}", "content-type": "application/json; charset=utf-8"}
    try:
        response = httpx.post(
            target.api + method, content=dumps(arguments), headers=headers, timeout=failures.SILENCE_SECONDS
        )
        if not response.is_success:
            wait = webhook.retry_after(response.headers.get("retry-after", ""))
            raise failures.answered(response.status_code, retry_after=wait)
        answer = dict(response.json())
    except (httpx.HTTPError, TypeError, ValueError) as error:
        raise failures.Undelivered(failures.explain(error)) from None
    if not answer.get("ok"):
        raise Refused(method, answer.get("error"))
    return answer


def paragraph(*lines: str, heading: str = "") -> Block:
    """Returns a block of these lines, under a bold heading. A line cannot break itself, nor hide a character."""
    elements: list[Block] = [{"type": "text", "text": visible(heading), "style": {"bold": True}}] if heading else []
    if text := "\n".join(visible(line) for line in lines if line):
        elements.append({"type": "text", "text": f"\n{text}" if heading else text})
    return {"type": "rich_text", "elements": [{"type": "rich_text_section", "elements": elements}]}


def visible(line: str) -> str:
    """Returns the line with a JSON escape for each character that is invisible, or would reorder others."""

    def spelled(found: re.Match[str]) -> str:
        return json.dumps(found[0])[1:-1] if is_invisible(line, found.start()) else found[0]

    return _NOT_ASCII.sub(spelled, line)


def escaped(line: str) -> str:
    """Returns the line for a message's `text`, in which Slack would act on <!channel> and <url|label>."""
    return visible(line).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def _message(target: Target, delivery: Delivery, blocks: list[Block], link: str) -> dict[str, Any]:
    anchor = {"type": "link", "url": link, "text": "Open in Holdshort"}
    return {
        "channel": target.conversation,
        "text": escaped(delivery.subject),  # for notifications, which show no blocks
        "blocks": [*blocks, {"type": "rich_text", "elements": [{"type": "rich_text_section", "elements": [anchor]}]}],
        "parse": "none",
        **dict.fromkeys(("mrkdwn", "link_names", "unfurl_links", "unfurl_media"), False),
    }


def _show_gate(target: Target, delivery: Delivery, message: dict[str, Any]) -> None:
    """Updates the gate's message. If it has none in this conversation that can be updated, posts one."""
    key = {"channel": delivery.channel, "gate": delivery.gate}
    rows = SlackMessage.objects.filter(**key)
    try:
        known = rows.filter(conversation=target.conversation).first()
        backend.disconnect()  # return the connection to the pool, since Slack may be slow
        ts = (
            known.ts
            if known and _update(target, known.ts, message)
            else call(target, "chat.postMessage", **message)["ts"]
        )

        def remember() -> None:
            with backend.atomic():
                rows.delete()
                if delivery.data["open"]:
                    SlackMessage.objects.create(**key, conversation=target.conversation, ts=ts)

        backend.retry_until_available(remember)
    finally:
        backend.disconnect()


def _update(target: Target, ts: str, message: dict[str, Any]) -> bool:
    try:
        call(target, "chat.update", ts=ts, **{name: message[name] for name in ("channel", "text", "blocks", "parse")})
    except Refused as refusal:
        if refusal.code in _CANNOT_UPDATE:
            return False
        raise
    return True
