"""The Django app, which owns what all of a process's requests share."""

from collections.abc import Hashable
from typing import Any, cast

from django.apps import AppConfig, apps


class ConsoleConfig(AppConfig):
    name = "holdshort.console"
    label = "holdshort_console"

    def ready(self) -> None:
        from holdshort.console.ui.welcome import Welcome

        self.cache: dict[Hashable, Any] = {}  # for `once(keep=True)`
        self.load_error = ""  # under `serve --reload`: why the app's code does not run
        self.welcome = Welcome()


def console_app() -> ConsoleConfig:
    return cast(ConsoleConfig, apps.get_app_config("holdshort_console"))
