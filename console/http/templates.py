"""Renders the console's templates with an engine of their own, so that a project's cannot take their place."""

from typing import Any

from django.http import HttpRequest, HttpResponse
from django.template.context import make_context
from django.utils import translation

from holdshort.console.apps import console_app


def render_to_string(name: str, context: dict[str, Any], request: HttpRequest | None = None) -> str:
    made = make_context(context, request)
    made.use_l10n = False  # a project's language must not change the numbers in forms, links and charts
    with translation.override(None):
        return console_app().templates.get_template(name).render(made)


def render(request: HttpRequest, name: str, context: dict[str, Any], status: int = 200) -> HttpResponse:
    return HttpResponse(render_to_string(name, context, request), status=status)
