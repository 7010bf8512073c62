"""`{% live "id" %}…{% endlive %}` marks a part of a page that the socket keeps up to date.

Within one, `{% row gate %}…{% endrow %}` marks a part that need not be rendered again while what it names is the same.
"""

from collections.abc import Hashable

from django import template
from django.db.models import Model
from django.template.base import FilterExpression, NodeList, Parser, Token
from django.template.context import Context
from django.utils.html import format_html

register = template.Library()

_MOST_ROWS = 5000
rows: dict[Hashable, str] = {}
"""Emptied at each full refresh, so that a row that depends on the clock is right by then."""


@register.simple_block_tag(takes_context=True)
def live(context: Context, content: str, id: str) -> str:
    if (regions := context.get("live_regions")) is not None:
        regions[id] = content
        return ""
    return format_html('<div id="{}" data-live>{}</div>', id, content)


@register.tag
def row(parser: Parser, token: Token) -> template.Node:
    content = parser.parse(("endrow",))
    parser.delete_first_token()
    return _Row(content, [parser.compile_filter(name) for name in token.split_contents()[1:]])


class _Row(template.Node):
    def __init__(self, nodelist: NodeList, shown: list[FilterExpression]) -> None:
        self.nodelist, self._shown = nodelist, shown

    def render(self, context: Context) -> str:
        if (page := context.get("live_page")) is None:
            return self.nodelist.render(context)
        key = (self, page, *(_likeness(each.resolve(context)) for each in self._shown))
        if (html := rows.get(key)) is None:
            if len(rows) >= _MOST_ROWS:
                rows.clear()
            html = rows[key] = self.nodelist.render(context)
        return html


def _likeness(shown: object) -> Hashable:
    """By content, so that a masked copy is not taken for its original."""
    if not isinstance(shown, Model):
        return shown
    said = vars(shown)
    if "_likeness" not in said:  # a round shows the same copy to many
        values = (value for name, value in said.items() if not name.startswith("_"))
        said["_likeness"] = tuple(repr(value) if isinstance(value, list | dict) else value for value in values)
    likeness: Hashable = said["_likeness"]
    return likeness
