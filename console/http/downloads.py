"""Responses that are files and not pages: an export of the audit trail, an attachment, and a whole value."""

import json
from collections.abc import AsyncIterator, Iterator
from typing import IO, TypeVar

from asgiref.sync import sync_to_async
from django.core.handlers.asgi import ASGIRequest
from django.http import HttpRequest, HttpResponse, StreamingHttpResponse
from django.utils.http import content_disposition_header

from holdshort.approvals.access.models import User
from holdshort.approvals.audit import export
from holdshort.approvals.audit import queries as audit_queries
from holdshort.runs.db.clock import clock
from holdshort.runs.sdk.attachments import CHUNK
from holdshort.runs.values import Json
from holdshort.runs.values.attachments import Reference

Piece = TypeVar("Piece", str, bytes)

PDF = "application/pdf"


def audit_trail(
    request: HttpRequest, user: User, format: export.Format, *, reveal: bool, wanted: audit_queries.Filter | None = None
) -> StreamingHttpResponse:
    pieces = export.export_as(user, format, reveal=reveal, wanted=wanted)
    return StreamingHttpResponse(
        _one_by_one(pieces) if isinstance(request, ASGIRequest) else pieces,
        content_type=export.MEDIA_TYPES[format],
        headers={"Content-Disposition": f'attachment; filename="holdshort-audit-{clock.now():%Y%m%d-%H%M%S}.{format}"'},
    )


def attachment(
    request: HttpRequest, about: Reference, file: IO[bytes], *, inline: bool = False, typed: bool = True
) -> StreamingHttpResponse:
    """Returns an attached file, with headers that keep it from running or loading anything."""

    def read() -> Iterator[bytes]:
        with file:
            yield from iter(lambda: file.read(CHUNK), b"")

    # A browser shows no PDF in a sandbox. Its viewer has an origin of its own.
    allows = "frame-ancestors 'self'" if inline and about["media_type"] == PDF else "frame-ancestors 'none'; sandbox"
    return StreamingHttpResponse(
        _one_by_one(read()) if isinstance(request, ASGIRequest) else read(),
        content_type=about["media_type"] if typed else "application/octet-stream",
        headers={
            "Content-Disposition": content_disposition_header(not inline, about["name"]),
            "Content-Length": about["size"],
            "Content-Security-Policy": f"default-src 'none'; style-src 'unsafe-inline'; img-src data:; {allows}",
            "X-Content-Type-Options": "nosniff",
            "X-Frame-Options": "SAMEORIGIN",
        },
    )


async def _one_by_one(pieces: Iterator[Piece]) -> AsyncIterator[Piece]:
    """Makes the iterator asynchronous. Under ASGI, Django would read a plain one into memory before sending it."""
    while piece := await sync_to_async(lambda: next(pieces, None))():
        yield piece


def as_text(value: Json) -> HttpResponse:
    """Returns a value that is too large for a page as JSON. All but ASCII is escaped, so no character can hide."""
    return HttpResponse(json.dumps(value, indent=2), content_type="text/plain; charset=utf-8")
