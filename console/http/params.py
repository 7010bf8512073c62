"""Reads what a browser adds to a request: the reader's time zone, and the digest of a preview."""

from datetime import UTC, datetime, tzinfo
from urllib.parse import unquote
from zoneinfo import ZoneInfo

from django.http import HttpRequest

from holdshort.console.http.errors import by_htmx
from holdshort.runs.db.clock import clock
from holdshort.runs.values.moments import parse_moment


def zone(request: HttpRequest) -> tzinfo:
    """Returns the reader's time zone, from the cookie that the page's script sets."""
    try:
        return ZoneInfo(unquote(request.COOKIES.get("holdshort_zone", "UTC")))
    except (LookupError, OSError, ValueError):
        return UTC


def moment(request: HttpRequest, text: str, *, field: str, end: bool = False) -> datetime | None:
    """Parses a time that the reader typed. Returns None if they typed nothing."""
    return parse_moment(text, now=clock.now(), zone=zone(request), end=end, field=field) if text.strip() else None


def previewed(request: HttpRequest) -> str | None:
    """Returns the digest of the preview that the form showed, which the submitted values must match.

    The console's own forms are sent by htmx, and must have one. A program that posts the fields by itself is shown
    no preview, and gets None unless it sends a digest.
    """
    return request.POST.get("digest", "" if by_htmx(request) else None)
