"""The Django app, which owns what all of a process's requests share."""

from collections.abc import Hashable
from functools import cached_property
from pathlib import Path
from typing import Any, cast

from django.apps import AppConfig, apps
from django.template import Engine

TEMPLATES = Path(__file__).parent.parent / "templates"
TEMPLATE_OPTIONS: dict[str, Any] = {
    "context_processors": [
        "django.contrib.messages.context_processors.messages",
        "holdshort.console.ui.layout.context",
    ],
    "builtins": ["holdshort.console.live.regions", "holdshort.console.ui.components"],
    "libraries": {"approvals": "holdshort.console.ui.approval_tags"},
}


class ConsoleConfig(AppConfig):
    name = "holdshort.console"
    label = "holdshort_console"

    def ready(self) -> None:
        from holdshort.console.ui.welcome import Welcome

        self.cache: dict[Hashable, Any] = {}  # for `once(keep=True)`
        self.load_error = ""  # under `serve --reload`: why the app's code does not run
        self.welcome = Welcome()

    @cached_property
    def templates(self) -> Engine:
        return Engine(dirs=[str(TEMPLATES)], **TEMPLATE_OPTIONS)


def console_app() -> ConsoleConfig:
    return cast(ConsoleConfig, apps.get_app_config("holdshort_console"))
