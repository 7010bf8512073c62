"""An attachment's file, and the preview of it that a page loads when it comes into view."""

import codecs
import csv
import io
from collections import Counter
from itertools import islice
from typing import IO, Any

from django.http import HttpResponseBase

from holdshort.approvals.gates import attachment_queries
from holdshort.console.http import downloads, errors
from holdshort.console.http.decorators import PageResponse, Request, page
from holdshort.runs.errors import RequestError
from holdshort.runs.values.attachments import Reference

_SHOWN_BYTES, _SHOWN_ROWS, _SHOWN_COLUMNS = 50_000, 200, 40
_IMAGES = frozenset(f"image/{kind}" for kind in ("png", "jpeg", "gif", "webp", "avif", "bmp", "svg+xml"))
_TABLES = {"text/csv": "\t;,", "text/tab-separated-values": "\t"}  # with their delimiters. The first wins a tie
_TEXT_ENDINGS = ("json", "jsonl", "xml", "yaml", "toml", "sql", "x-sh", "javascript", "rfc822")
_TEXT_SUFFIXES = (".yaml", ".yml", ".toml", ".jsonl", ".ndjson", ".sql")  # many systems know no type for these


@page()
def download(request: Request, id: str) -> HttpResponseBase:
    attachment, file = attachment_queries.open_file(request.user, id)
    media_type = attachment["media_type"]
    inline = (media_type in _IMAGES or media_type == downloads.PDF) and "download" not in request.GET
    # With its own type, a script or a style sheet would count as one of the console's.
    return downloads.attachment(request, attachment, file, inline=inline, typed=inline)


@page()
def preview(request: Request, id: str) -> PageResponse:
    try:
        attachment, file = attachment_queries.open_file(request.user, id)
    except RequestError as error:
        status = 200 if errors.by_htmx(request) else errors.status_of(error, otherwise=422)  # htmx shows only a 200
        return PageResponse("components/attachment.html", {"error": str(error)}, status=status)
    with file:
        return PageResponse("components/attachment.html", {"attachment": attachment} | _content(attachment, file))


def _content(attachment: Reference, file: IO[bytes]) -> dict[str, Any]:
    media_type = attachment["media_type"]
    if media_type in _IMAGES or media_type == downloads.PDF:
        return {"image": media_type in _IMAGES, "pdf": media_type == downloads.PDF}
    named_as_text = attachment["name"].lower().endswith(_TEXT_SUFFIXES)
    if not (media_type.startswith("text/") or media_type.endswith(_TEXT_ENDINGS) or named_as_text):
        return {}
    head, cut = file.read(_SHOWN_BYTES), attachment["size"] > _SHOWN_BYTES
    wide = head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = head.decode("utf-16" if wide else "utf-8-sig", "replace")
    if cut and "\n" in text:
        text = text.rpartition("\n")[0]  # half a line could show half a number
    if media_type in _TABLES and text.strip():
        rows = max((_rows(text, delimiter) for delimiter in _TABLES[media_type]), key=_evenly_split)
        cut = cut or len(rows) > _SHOWN_ROWS or any(len(row) > _SHOWN_COLUMNS for row in rows)
        return {"rows": [row[:_SHOWN_COLUMNS] for row in rows[:_SHOWN_ROWS]], "cut": cut}
    return {"text": [text.replace("\r\n", "\n")], "cut": cut}


def _rows(text: str, delimiter: str) -> list[list[str]]:
    return list(islice(csv.reader(io.StringIO(text, newline=""), delimiter=delimiter), _SHOWN_ROWS + 1))


def _evenly_split(rows: list[list[str]]) -> int:
    """Returns how many rows have the commonest width over 1. The first line alone could be a title."""
    return max(Counter(len(row) for row in rows if len(row) > 1).values(), default=0)
