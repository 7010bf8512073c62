"""Holdshort inside another Django project. A settings module may import this one, which needs no settings."""

from typing import Any

APPS = ["holdshort.runs", "holdshort.approvals", "holdshort.console", "holdshort.django"]


def asgi(application: Any) -> Any:
    """Returns the project's ASGI application, with the console's websocket and the API's long polls added."""
    from holdshort.console.mount import Mount

    return Mount(application)
