"""`{% live "id" %}…{% endlive %}` marks a part of a page that the socket keeps up to date."""

from django import template
from django.template.context import Context
from django.utils.html import format_html

register = template.Library()


@register.simple_block_tag(takes_context=True)
def live(context: Context, content: str, id: str) -> str:
    if (regions := context.get("live_regions")) is not None:
        regions[id] = content
        return ""
    return format_html('<div id="{}" data-live>{}</div>', id, content)
