"""Sends a JSON request, signed as Standard Webhooks specifies."""

import base64
import re
import secrets
from datetime import UTC, datetime, timedelta

from django.utils.http import parse_http_date_safe

from holdshort.approvals.notifications.models import Channel, Delivery
from holdshort.approvals.notifications.senders import failures
from holdshort.runs.errors import Invalid
from holdshort.runs.state.entries import stamp
from holdshort.runs.values import dumps


def new_secret() -> str:
    return f"whsec_{base64.b64encode(secrets.token_bytes(32)).decode()}"


def describe(target: str) -> str:
    import httpx  # imported late, since most processes never send

    try:
        url = httpx.URL(target)
        if url.scheme in ("http", "https") and url.host and " " not in target and 0 < (url.port or 80) < 2**16:
            return f"{url.scheme}://{url.netloc.decode()}/…"
    except (httpx.InvalidURL, ValueError):
        pass
    raise Invalid("must be an address that starts with https:// or http://, with no space in it.", field="target")


def send(channel: Channel, delivery: Delivery, link: str) -> None:
    import httpx
    from standardwebhooks import Webhook

    data = {"subject": delivery.subject, "text": delivery.body, "url": link, **delivery.data}
    body = dumps({"type": delivery.event, "timestamp": stamp(delivery.created_at), "data": data})
    now = datetime.now(UTC)
    headers = {
        "content-type": "application/json",
        "user-agent": "Holdshort",
        "webhook-id": delivery.key,
        "webhook-timestamp": str(int(now.timestamp())),
        "webhook-signature": Webhook(channel.secret).sign(delivery.key, now, body),
    }
    # Streamed, so that the answer's body is never read.
    with httpx.stream(
        "POST", channel.target, content=body, headers=headers, timeout=failures.SILENCE_SECONDS, follow_redirects=False
    ) as response:
        if response.status_code == httpx.codes.GONE:
            raise failures.Undelivered(failures.GONE)
        if not response.is_success:
            wait = retry_after(response.headers.get("retry-after", ""))
            raise failures.answered(response.status_code, retry_after=wait)


def retry_after(header: str) -> timedelta:
    """Returns the wait that a `Retry-After` asks for, as seconds or as a date, up to a day."""
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", header):
        seconds = float(header)
    else:
        seconds = (parse_http_date_safe(header) or 0) - datetime.now(UTC).timestamp()
    return timedelta(seconds=min(max(seconds, 0), 24 * 3600))
