"""Sends plain-text email. A target is a list of addresses, or an SMTP URL with the recipients in its query."""

import email.policy
import re
import smtplib
import ssl
from contextlib import closing, suppress
from dataclasses import dataclass, field
from email.message import EmailMessage
from email.utils import format_datetime
from urllib.parse import parse_qs, unquote, urlsplit

from django.core.exceptions import ValidationError
from django.core.validators import validate_email

from holdshort.approvals.notifications.models import Channel, Delivery
from holdshort.approvals.notifications.senders import failures
from holdshort.runs.conf import environ
from holdshort.runs.errors import Invalid

DELIVERED_TO = "delivered_to"  # the key in a delivery's `data` for the recipients that earlier attempts reached

_EXAMPLE = "smtp://USER:PASSWORD@HOST:587?from=ADDRESS"
_LOOPBACK = ("localhost", "127.0.0.1", "::1")


@dataclass(frozen=True, kw_only=True)
class _Route:
    host: str
    port: int
    tls: bool  # from the first byte; otherwise by STARTTLS
    user: str
    password: str = field(repr=False)
    sender: str
    recipients: list[str]


def describe(target: str) -> str:
    return ", ".join(_route(target).recipients)


def send(channel: Channel, delivery: Delivery, link: str) -> None:
    try:
        route = _route(channel.target)
    except Invalid as error:  # this process has another HOLDSHORT_SMTP_URL than the one that checked the target
        raise failures.Undelivered(str(error)) from None
    message = EmailMessage(email.policy.SMTP.clone(cte_type="7bit"))  # not every server takes 8-bit bodies
    # A mail program would decode "=?…?=" into other text, line breaks included.
    message["Subject"] = f"[Holdshort] {delivery.subject}".replace("=?", "= ?")
    message["From"], message["To"] = f"Holdshort <{route.sender}>", ", ".join(route.recipients)
    message["Date"] = format_datetime(delivery.created_at)
    message["Message-ID"] = f"<{delivery.key}@{route.sender.rpartition('@')[2]}>"
    message["Auto-Submitted"] = "auto-generated"
    message.set_content(f"{delivery.body}\n\n{link}\n")

    reached = delivery.data.get(DELIVERED_TO, [])
    if not (waiting := [address for address in route.recipients if address not in reached]):
        return
    refused = _submit(route, message, waiting)
    reached = [*reached, *(address for address in waiting if address not in refused)]
    if refused:
        problem = f"The mail server refused {', '.join(f'{address} ({code})' for address, code in refused.items())}."
        if not reached:
            raise failures.Undelivered(problem)
        permanent = all(code >= 500 for code in refused.values())
        raise failures.PartlyDelivered(f"{problem} The others were sent it.", delivered_to=reached, permanent=permanent)


def _submit(route: _Route, message: EmailMessage, recipients: list[str]) -> dict[str, int]:
    """Hands the message to the mail server, and returns the reply code for each recipient that it refused."""
    trust, seconds, local = ssl.create_default_context(), failures.SILENCE_SECONDS, route.host in _LOOPBACK
    with closing(
        smtplib.SMTP_SSL(route.host, route.port, timeout=seconds, context=trust)
        if route.tls
        else smtplib.SMTP(route.host, route.port, timeout=seconds)
    ) as server:
        server.ehlo_or_helo_if_needed()
        if not route.tls and server.has_extn("starttls"):
            if local:  # a local relay's certificate is seldom for "localhost", and the traffic stays on this machine
                trust.check_hostname, trust.verify_mode = False, ssl.CERT_NONE
            server.starttls(context=trust)
        elif not route.tls and route.user and not local:
            raise failures.Undelivered("The mail server offers no TLS, so the password was not sent.")
        if route.user:
            server.login(route.user, route.password)
        try:
            refused = server.send_message(message, route.sender, recipients)
        except smtplib.SMTPRecipientsRefused as error:
            # After a 421 smtplib stops early, so the recipients that it does not list got nothing either.
            refused = dict.fromkeys(recipients, (421, b"")) | error.recipients
        with suppress(OSError):  # the message was accepted, so a failed QUIT must not cause a resend
            server.quit()
    return {address: code for address, (code, _) in refused.items()}


def _route(target: str) -> _Route:
    own = "://" in target
    recipients = [] if own else _addresses(target.removeprefix("mailto:"), "target")
    url, where = (target, "target") if own else (environ.get("HOLDSHORT_SMTP_URL", "").strip(), "HOLDSHORT_SMTP_URL")
    if not url:
        advice = f"Set HOLDSHORT_SMTP_URL, or give the target as {_EXAMPLE}&to=ADDRESS."
        raise Invalid(f"no mail server is known. {advice}", field="target")
    try:
        parts = urlsplit(url)
        host, port, query = parts.hostname, parts.port, parse_qs(parts.query.replace("+", "%2B"))
    except ValueError:
        host = None
    if not host or parts.scheme not in ("smtp", "smtps") or parts.fragment or query.keys() - {"from", "to"}:
        advice = "In a password, write / ? # as %2F %3F %23."
        raise Invalid(f"must be like {_EXAMPLE}{'&to=ADDRESS' * own}, or the same with smtps. {advice}", field=where)
    if own and "to" not in query:
        raise Invalid("names no recipient. Add ?to=ADDRESS.", field=where)
    recipients, user = recipients or _addresses(",".join(query["to"]), where), unquote(parts.username or "")
    return _Route(
        host=host,
        port=port or (465 if parts.scheme == "smtps" else 587),
        tls=parts.scheme == "smtps",
        user=user,
        password=unquote(parts.password or ""),
        sender=_addresses(query.get("from", [user if "@" in user else "holdshort@localhost"])[0], where)[0],
        recipients=recipients,
    )


def _addresses(typed: str, where: str) -> list[str]:
    """Parses addresses separated by commas, semicolons or spaces. `Name <address>` gives the address."""
    bare = re.sub(r'(?:"[^"]*"|[^,;<>@"])*<([^<>]*)>', r" \1 ", typed)
    addresses = list(dict.fromkeys(re.findall(r"[^\s,;]+", bare)))
    for place, address in enumerate(addresses or [""], start=1):
        try:
            validate_email(address)
        except ValidationError:  # the error must not quote the target, which may hold a password
            raise Invalid(f"address {place} is not an email address, such as ops@example.com.", field=where) from None
    return addresses
