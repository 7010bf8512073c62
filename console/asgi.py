"""The server's application. Import it once Django is set up."""

from channels.routing import ProtocolTypeRouter
from channels.sessions import CookieMiddleware
from django.core.handlers.asgi import ASGIHandler

from holdshort.console.api.guarding import Guard
from holdshort.console.api.holding import Holding
from holdshort.console.live.socket import Socket

application = ProtocolTypeRouter(
    {"http": Guard(Holding(ASGIHandler())), "websocket": CookieMiddleware(Socket.as_asgi())}
)
