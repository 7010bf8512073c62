"""Shows a plain value as HTML: as text, a conversation, a patch, an attachment, a table, or a foldable tree."""

import re
from collections.abc import Iterable
from itertools import islice

from django.template.defaultfilters import filesizeformat
from django.urls import reverse
from django.utils.html import format_html
from django.utils.safestring import SafeString, mark_safe

from holdshort.console.ui.text import visible
from holdshort.runs.values import Json, dumps
from holdshort.runs.values.attachments import Reference, is_reference

ROOM = 60_000
_LONG_CHARACTERS, _LONG_LINES, _MANY_ITEMS, _DEEPEST = 1200, 16, 12, 20
_HUNK = re.compile(r"^@@ -\d+(,\d+)? \+\d+(,\d+)? @@", re.MULTILINE)
_LINES = {"+": "added", "-": "removed", "@": "hunk"}


def show(value: Json, *, room: int = ROOM, whole: str = "") -> SafeString:
    """Shows the value in about `room` characters of HTML. What is left out is counted, with a link to `whole`."""
    return mark_safe(f'<div class="value">{_Renderer(room, whole).any(value, 0)}</div>')


def line(value: Json, limit: int = 120) -> SafeString:
    """Shows the value on one line, for a row of a list."""
    if isinstance(value, dict) and value and not is_reference(value):
        text = ", ".join(f"{key}={_short(item, limit)}" for key, item in islice(value.items(), limit))
    else:
        text = _short(value, limit)
    return visible(text if len(text) <= limit else f"{text[:limit]}…")


def _short(value: Json, limit: int) -> str:
    if is_reference(value):
        return value["name"]
    if isinstance(value, list) and value and all(map(is_reference, value[:limit])):
        return ", ".join(each["name"] for each in value[:limit])
    if isinstance(value, list | dict):
        value = value[:limit] if isinstance(value, list) else dict(islice(value.items(), limit))
    return (value[: limit + 1].replace("\n", " ") if isinstance(value, str) and value else dumps(value))[: limit + 1]


class _Renderer:
    def __init__(self, room: int, whole: str) -> None:
        self.room, self.whole = room, whole

    def any(self, value: Json, depth: int) -> str:
        self.room -= 60
        if isinstance(value, str):
            return self._text(value)
        if not value or not isinstance(value, list | dict):
            return f'<span class="literal">{dumps(value)}</span>'
        if is_reference(value):
            return self._attachment(value)
        if depth > _DEEPEST:
            return self._text(dumps(value))
        body = self._fields(value, depth) if isinstance(value, dict) else self._items(value, depth)
        if depth == 0:
            return body
        count = f"{len(value):,} {'field' if isinstance(value, dict) else 'item'}{'s' * (len(value) > 1)}"
        opened = " open" * (depth < 3 and len(value) <= _MANY_ITEMS)
        return f'<details class="branch"{opened}><summary>{count}</summary>{body}</details>'

    def _attachment(self, attachment: Reference) -> str:
        """Returns its name, and a place that loads its preview on coming into view."""
        html = format_html(
            '<details class="attachment" open><summary><b>{name}</b> <span class="soft">{media_type}, {size}</span>'
            '</summary><div class="attachment-view" data-attachment="{id}" hx-get="{preview}" hx-target="this"'
            ' hx-trigger="intersect once" hx-swap="innerHTML" hx-sync="this:drop" hx-params="none" hx-confirm="unset">'
            '<a href="{file}?download">Download</a></div></details>',
            id=attachment["id"],
            name=visible(attachment["name"][:255]),
            media_type=visible(attachment["media_type"][:255]),
            size=filesizeformat(attachment["size"]),
            preview=reverse("holdshort:attachment-preview", args=[attachment["id"]]),
            file=reverse("holdshort:attachment", args=[attachment["id"]]),
        )
        self.room -= len(html)
        return html

    def _fields(self, value: dict[str, Json], depth: int) -> str:
        rows = (
            f"<div><dt>{self._piece(key)}</dt><dd>{self.any(item, depth + 1)}</dd></div>" for key, item in value.items()
        )
        return self._some('<dl class="fields">{}</dl>', rows, len(value), "fields")

    def _items(self, items: list[Json], depth: int) -> str:
        records = all(isinstance(item, dict) and not is_reference(item) for item in items)
        if records and all(isinstance(item.get("role"), str) and "content" in item for item in items):
            return self._some('<ol class="chat">{}</ol>', (self._turn(i, depth) for i in items), len(items), "messages")
        if (
            records
            and 0 < len(items[0]) <= 10
            and all(item.keys() == items[0].keys() and _flat(item) for item in items)
        ):
            head = "".join(f'<th scope="col">{self._piece(key)}</th>' for key in items[0]).replace("{", "&#123;")
            rows = (
                "<tr>" + "".join(f"<td>{self.any(i[key], depth)}</td>" for key in items[0]) + "</tr>" for i in items
            )
            table = f'<div class="scrolls" tabindex="0"><table class="records"><tr>{head}</tr>{{}}</table></div>'
            return self._some(table, rows, len(items), "rows")
        listed = (f"<li>{self.any(item, depth + 1)}</li>" for item in items)
        return self._some('<ol class="items" start="0">{}</ol>', listed, len(items), "items")

    def _turn(self, turn: dict[str, Json], depth: int) -> str:
        rest = {key: item for key, item in turn.items() if key not in ("role", "content")}
        said = self.any(turn["content"], depth + 1) + (self._fields(rest, depth + 1) if rest else "")
        side = "asks" if turn["role"] == "user" else "answers"
        return f'<li class="{side}"><b>{self._piece(turn["role"])}</b>{said}</li>'

    def _some(self, around: str, parts: Iterable[str], count: int, noun: str) -> str:
        shown: list[str] = []
        for part in parts:
            shown.append(part)
            if self.room <= 0:
                break
        return around.replace("{}", "".join(shown), 1) + self._left_out(count - len(shown), noun)

    def _text(self, text: str) -> str:
        if not text:
            return '<span class="literal">empty text</span>'
        lines = text.count("\n") + 1
        if lines == 1 and len(text) <= 100:
            return f'<span class="string">{self._piece(text)}</span>'
        if _HUNK.search(text):
            rows = (self._patch_line(each) for each in text.split("\n"))
            body = self._some('<div class="patch">{}</div>', rows, lines, "lines")
        else:
            body = f'<div class="prose">{self._piece(text)}</div>'
        if lines <= _LONG_LINES and len(text) <= _LONG_CHARACTERS:
            return body
        told = f"Long text, folded: {len(text):,} characters in {lines:,} line{'s' * (lines > 1)}"
        return f'<div class="long"><details><summary>{told}</summary></details>{body}</div>'

    def _patch_line(self, text: str) -> str:
        self.room -= 30
        return f'<div class="{_LINES.get(text[:1], "same")}">{self._piece(text.removesuffix(chr(13))) or " "}</div>'

    def _piece(self, text: str) -> str:
        kept = max(self.room, 200)
        while len(html := visible(text[:kept])) > 2 * max(self.room, 10_000):  # named characters take far more room
            kept //= 2
        self.room -= len(html)
        return html + self._left_out(len(text) - kept, "characters")

    def _left_out(self, count: int, noun: str) -> str:
        if count <= 0:
            return ""
        link = format_html(' <a href="{}">Open the whole value</a>', self.whole) if self.whole else ""
        return f'<span class="left-out">{count:,} more {noun} are not shown.{link}</span>'


def _flat(record: dict[str, Json]) -> bool:
    return not any(
        isinstance(item, list | dict) or (isinstance(item, str) and len(item) > 100) for item in record.values()
    )
