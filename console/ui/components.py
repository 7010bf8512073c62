"""The tags and filters that every template has. `docs/contributing-console.md` lists them."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from functools import cache, lru_cache
from html import escape
from typing import Any

from django import template
from django.template.context import Context
from django.urls import reverse
from django.utils.html import format_html, format_html_join
from django.utils.safestring import SafeString

from holdshort.approvals.gates import kinds
from holdshort.approvals.gates.models import Gate
from holdshort.console.apps import console_app
from holdshort.console.http.templates import render_to_string
from holdshort.console.ui import diff, text, values
from holdshort.runs.enums import scope_of
from holdshort.runs.operations.budgets import format_cost
from holdshort.runs.state.entries import Entry
from holdshort.runs.state.payloads import Decided
from holdshort.runs.values import Json, loads
from holdshort.runs.values.durations import format_duration

register = template.Library()
register.filter("visible", text.visible)
register.filter("line", values.line)
register.filter("outcome_verb", kinds.outcome_verb)
register.simple_tag(diff.show, name="difference")

# State is never told by colour alone: each has its word, and an icon.
_STATES = {
    "good": {"completed": "check", "approved": "check", "edited": "edit", "resolved": "check", "sent": "check"},
    "bad": {"failed": "warning", "firing": "bell"},
    "held": {"waiting": "clock", "open": "hold", "acknowledged": "eye", "undoing": "undo", "pending": "clock"},
    "busy": {"running": "spinner"},
    "plain": {"queued": "queue", "paused": "pause", "skipped": "skip", "expired": "clock", "withdrawn": "undo"}
    | {"aborted": "stop", "stopped": "stop", "cancelled": "stop"},
}
_LOOKS = {state: (tone, name) for tone, states in _STATES.items() for state, name in states.items()}


@register.simple_tag
def static(name: str) -> str:
    return reverse("holdshort:static", args=[name])


@register.simple_tag
@cache
def icon(name: str) -> SafeString:
    return format_html(
        '<svg class="icon i-{1}" aria-hidden="true"><use href="{0}#{1}"/></svg>', static("icons.svg"), name
    )


@register.simple_tag
@lru_cache
def badge(state: str, label: str = "", tone: str = "") -> SafeString:
    usual, name = _LOOKS.get(state, ("plain", ""))
    return format_html('<span class="badge {}">{}{}</span>', tone or usual, name and icon(name), label or state)


@register.simple_tag
def gate_badge(kind: str, status: str) -> SafeString:
    """Returns a badge for a gate's status, worded for its kind."""
    return badge(status, kinds.outcome_words(kind, status))


@register.simple_tag
@lru_cache
def mark(state: str) -> SafeString:
    """Returns a badge's icon alone, for a narrow row."""
    tone, name = _LOOKS.get(state, ("plain", "queue"))
    return format_html(
        '<span class="mark {0}" role="img" aria-label="{1}" title="{1}">{2}</span>', tone, state, icon(name)
    )


@register.simple_tag
def gate_changes(gate: Gate) -> SafeString:
    """Shows how a gate's arguments differ from those that were proposed."""
    origins = gate.context.get("origins")
    trees = dict.fromkeys(gate.arguments) | origins if isinstance(origins, dict) else {}
    return diff.show(gate.proposed, gate.arguments, {"in": trees} if trees else None)


@register.simple_tag
def when(moment: datetime | str | None, form: str = "relative") -> str:
    """Returns a time that the browser formats as `relative` ("5 min ago"), `span` ("5 min") or `exact`."""
    if not moment:
        return ""
    utc = (datetime.fromisoformat(moment) if isinstance(moment, str) else moment).astimezone(UTC)
    exact = utc.isoformat(timespec="milliseconds")
    return SafeString(f'<time datetime="{exact}" data-form="{escape(form)}">{exact[:10]} {exact[11:16]} UTC</time>')


@register.filter
def other_context(gate: Gate) -> Json:
    """Returns an outside agent's context, without the parts that the page shows above the arguments."""
    context, above = gate.context.get("context"), ("warning",) if gate.changes else ("warning", "diff")
    return {key: part for key, part in context.items() if key not in above} if isinstance(context, dict) else context


@register.simple_tag
def value(plain: Json, whole: str = "", room: int = values.ROOM) -> SafeString:
    return values.show(plain, room=room, whole=whole)


@register.simple_tag
def button(
    label: str, *, look: str = "", symbol: str = "", why_not: str = "", opens: str = "", key: str = "", **more: Any
) -> str:
    """Returns a button that submits, `opens` a dialog or links to `href`. `why_not` disables it, with that reason."""
    attributes = {name.replace("_", "-"): given for name, given in more.items()} | ({"data-key": key} if key else {})
    hint = format_html('<kbd class="wide-only" aria-hidden="true">{}</kbd>', key) if key and not why_not else ""
    if why_not:  # not `disabled`, which would keep the reason from keyboards and touch screens
        attributes = {"type": "button", "aria-disabled": "true", "data-why": why_not, "aria-description": why_not}
    elif opens:
        attributes |= {"type": "button", "data-opens": opens}
    written = format_html_join("", ' {}="{}"', attributes.items())
    tag, content = "a" if "href" in attributes else "button", (symbol and icon(symbol), label, hint)
    return format_html('<{0} class="button {1}"{2}>{3}{4}{5}</{0}>', tag, look, written, *content)


@register.simple_block_tag(takes_context=True)
def form(context: Context, content: str, action: str, id: str = "", look: str = "stack", confirm: str = "") -> str:
    """Returns a POST form that htmx sends, one request at a time. After an error it keeps what was typed.

    After Back, a browser would refill only some of the fields, so `autocomplete` is off and `drafts.js` refills them.
    """
    return format_html(
        '<form method="post" action="{0}" hx-post="{0}" hx-swap="none" hx-sync="this:drop" class="{1}"{2} novalidate'
        ' autocomplete="off"><input type="hidden" name="csrfmiddlewaretoken" value="{3}">{4}</form>',
        action,
        look,
        format_html_join("", ' {}="{}"', (pair for pair in (("id", id), ("hx-confirm", confirm)) if pair[1])),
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
    """Draws a field. `options` are values or (value, label) pairs. Also takes `hint`, `placeholder`, `type`, `rows`."""
    pairs = options and [(str(o[0]), o[1]) if isinstance(o, tuple | list) else (str(o), o) for o in options]
    return more | {"name": name, "label": label, "value": "" if value is None else str(value), "options": pairs}


@register.inclusion_tag("components/empty.html")
def nothing(title: str, hint: str = "", *, symbol: str = "search", command: str = "") -> dict[str, str]:
    return {"title": title, "hint": hint, "symbol": symbol, "command": command}


@register.inclusion_tag("components/guide.html", takes_context=True)
def guide(context: Context) -> dict[str, Any]:
    return {"csrf_token": context.get("csrf_token"), **console_app().welcome.guide(context["request"])}


@register.filter
@register.filter("spelled")  # deprecated
def duration(length: timedelta | float | None) -> str:
    if length is None:
        return ""
    return format_duration(length if isinstance(length, timedelta) else timedelta(seconds=length))


register.filter("cost", format_cost)


@register.filter
def words(name: str) -> str:
    """Turns a name such as `in_doubt` into "In doubt"."""
    spaced = str(name).replace("_", " ")
    return spaced[:1].upper() + spaced[1:]


@register.filter
def decided_gate(entry: Entry) -> str:
    """Returns the id of the gate that this entry decides, or an empty string."""
    return str(loads(entry.payload)["gate"]) if entry.kind == Decided.kind else ""


@register.filter
def thousands(number: int) -> str:
    return f"{number:,}"


@register.filter
def url(name: str, argument: object = None) -> str:
    """Reverses one of the console's URLs where the `url` tag cannot stand, as in another tag's argument."""
    return reverse(f"holdshort:{name}", args=[] if argument is None else [argument])


@register.filter
def run_url(run_id: str) -> str:
    return url("run", run_id)


@register.filter
def scope_url(scope: str) -> str:
    return reverse("holdshort:memory", query={"scope": scope})


@register.filter
def entry_url(entry: Any, page: str = "memory-entry") -> str:
    """Returns the URL of a page about a version of a shared entry: any object or dict with its three names."""
    names = entry if isinstance(entry, dict) else vars(entry)
    return reverse(
        f"holdshort:{page}", query={name: names[name] for name in ("scope", "key", "version") if name in names}
    )


@register.filter
def journal_url(journal: str) -> str:
    """Returns the URL of the run or the scope that has this journal."""
    return scope_url(scope) if (scope := scope_of(journal)) else run_url(journal)


@register.filter
def own_id(memory_id: str) -> str:
    """Returns a memory entry's id within the run that wrote it."""
    return memory_id.rpartition("/")[2]


@register.filter
def took(length: timedelta | float) -> str:
    """Formats a duration of work, with "<1 ms" in place of zero."""
    return "<1 ms" if (text := duration(length)) == "0 s" else text
