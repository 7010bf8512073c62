"""The server's application. Import it once Django is set up."""

from channels.routing import ProtocolTypeRouter
from django.core.handlers.asgi import ASGIHandler

from holdshort.console.api.guarding import Guard
from holdshort.console.api.holding import Holding

application = ProtocolTypeRouter({"http": Guard(Holding(ASGIHandler()))})
