"""The tags and filters that every template has. `docs/contributing-console.md` lists them."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from functools import cache
from typing import Any
from urllib.parse import quote

from django import template
from django.template.context import Context
from django.template.loader import render_to_string
from django.templatetags.static import static
from django.utils.html import format_html, format_html_join
from django.utils.safestring import SafeString

from holdshort.console.showing import differences, text, values
from holdshort.runs.durations import spell
from holdshort.runs.values import Json

register = template.Library()
register.filter("visible", text.visible)
register.filter("line", values.line)
register.simple_tag(differences.show, name="difference")

# State is never told by colour alone: each has its word, and an icon.
_STATES = {
    "good": {"completed": "check", "approved": "check", "edited": "edit", "resolved": "check", "sent": "check"},
    "bad": {"failed": "warning", "firing": "bell"},
    "held": {"waiting": "clock", "open": "hold", "acknowledged": "eye", "undoing": "undo", "pending": "clock"},
    "busy": {"running": "spinner"},
    "plain": {"queued": "queue", "paused": "pause", "skipped": "skip", "expired": "clock", "withdrawn": "undo"}
    | {"aborted": "stop", "stopped": "stop"},
}
_LOOKS = {state: (tone, name) for tone, states in _STATES.items() for state, name in states.items()}


@register.simple_tag
@cache
def icon(name: str) -> SafeString:
    return format_html(
        '<svg class="icon i-{1}" aria-hidden="true"><use href="{0}#{1}"/></svg>', static("icons.svg"), name
    )


@register.simple_tag
def badge(state: str, label: str = "", tone: str = "") -> SafeString:
    usual, name = _LOOKS.get(state, ("plain", ""))
    return format_html('<span class="badge {}">{}{}</span>', tone or usual, name and icon(name), label or state)


@register.simple_tag
def mark(state: str) -> SafeString:
    """A badge's icon alone, for a narrow row."""
    tone, name = _LOOKS.get(state, ("plain", "queue"))
    return format_html(
        '<span class="mark {0}" role="img" aria-label="{1}" title="{1}">{2}</span>', tone, state, icon(name)
    )


@register.simple_tag
def when(moment: datetime | str | None, form: str = "relative") -> str:
    """The browser words it: `relative` ("5 min ago"), `span` ("5 min") or `exact`, in the reader's zone."""
    if not moment:
        return ""
    utc = (datetime.fromisoformat(moment) if isinstance(moment, str) else moment).astimezone(UTC)
    exact = utc.isoformat(timespec="milliseconds")
    return format_html('<time datetime="{}" data-form="{}">{} UTC</time>', exact, form, exact[:16].replace("T", " "))


@register.simple_tag
def value(plain: Json, whole: str = "", room: int = values.ROOM) -> SafeString:
    return values.show(plain, room=room, whole=whole)


@register.simple_tag
def button(label: str, *, look: str = "", symbol: str = "", why_not: str = "", opens: str = "", **more: Any) -> str:
    """It sends its form, or `opens` the dialog of that id. With `why_not` it does nothing, and says why."""
    attributes = {name.replace("_", "-"): given for name, given in more.items()}
    if why_not:  # not `disabled`, which would keep the reason from keyboards and touch screens
        attributes = {"type": "button", "aria-disabled": "true", "data-why": why_not, "aria-description": why_not}
    elif opens:
        attributes |= {"type": "button", "data-opens": opens}
    written = format_html_join("", ' {}="{}"', attributes.items())
    return format_html('<button class="button {}"{}>{}{}</button>', look, written, symbol and icon(symbol), label)


@register.simple_block_tag(takes_context=True)
def form(context: Context, content: str, action: str, id: str = "", look: str = "stack") -> str:
    """A form that changes something. It is sent once at a time, and a refusal leaves what was typed."""
    return format_html(
        '<form method="post" action="{0}" hx-post="{0}" hx-swap="none" hx-sync="this:drop" class="{1}"{2} novalidate>'
        '<input type="hidden" name="csrfmiddlewaretoken" value="{3}">{4}</form>',
        action,
        look,
        format_html(' id="{}"', id) if id else "",
        context.get("csrf_token", ""),
        content,
    )


@register.simple_block_tag
def dialog(content: str, id: str, title: str) -> str:
    return render_to_string("components/dialog.html", {"id": id, "title": title, "content": content})


@register.inclusion_tag("components/field.html")
def field(
    name: str, label: str, value: object = "", *, options: Sequence[Any] | None = None, **more: Any
) -> dict[str, Any]:
    """`options` are values or (value, words) pairs. It also takes `hint`, `placeholder`, `type` and `rows`."""
    pairs = options and [(str(o[0]), o[1]) if isinstance(o, tuple | list) else (str(o), o) for o in options]
    return more | {"name": name, "label": label, "value": "" if value is None else str(value), "options": pairs}


@register.inclusion_tag("components/empty.html")
def nothing(title: str, hint: str = "", *, symbol: str = "search", command: str = "") -> dict[str, str]:
    return {"title": title, "hint": hint, "symbol": symbol, "command": command}


@register.filter
def spelled(length: timedelta | float | None) -> str:
    return "" if length is None else spell(length if isinstance(length, timedelta) else timedelta(seconds=length))


@register.filter
def words(name: str) -> str:
    """`in_doubt` reads as "In doubt"."""
    spaced = str(name).replace("_", " ")
    return spaced[:1].upper() + spaced[1:]


@register.filter
def thousands(number: int) -> str:
    return f"{number:,}"


@register.filter
def run_url(run_id: str) -> str:
    return f"/runs/{quote(run_id, safe='')}/"


@register.filter
def own_id(memory_id: str) -> str:
    """A memory entry's id within the run that wrote it."""
    return memory_id.rpartition("/")[2]


@register.filter
def took(length: timedelta | float) -> str:
    """`spelled`, for work that may have taken no time to speak of."""
    return "<1 ms" if (text := spelled(length)) == "0 s" else text
