"""The console's ASGI application. Imported by itself, it sets Django up from the environment."""

import os
from typing import Any

from channels.routing import ProtocolTypeRouter
from django.conf import settings
from django.core.asgi import get_asgi_application
from django.utils.module_loading import import_string

from holdshort.runs.conf import in_project


def _application() -> Any:
    if not settings.configured:
        os.environ.setdefault("DJANGO_SETTINGS_MODULE", "holdshort.settings")
    http = get_asgi_application()

    # These import models, so Django must be set up first.
    from channels.sessions import CookieMiddleware

    from holdshort.console.api.agent_handler import AgentHandler
    from holdshort.console.api.body_limit import BodyLimitMiddleware
    from holdshort.console.api.long_poll import LongPollMiddleware
    from holdshort.console.live.consumer import Socket
    from holdshort.console.live.hub import Hub
    from holdshort.console.mount import Mount

    if in_project():  # `AgentHandler` would skip the project's middleware
        theirs = import_string(name) if (name := getattr(settings, "ASGI_APPLICATION", None)) else http
        return theirs if isinstance(theirs, Mount) else Mount(theirs)
    hub = Hub()
    socket = CookieMiddleware(Socket.as_asgi(hub=hub))
    return ProtocolTypeRouter(
        {"http": BodyLimitMiddleware(LongPollMiddleware(AgentHandler(http), hub)), "websocket": socket}
    )


application = _application()
