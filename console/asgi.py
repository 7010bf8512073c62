"""The server's application. Import it once Django is set up."""

from channels.routing import ProtocolTypeRouter
from django.core.handlers.asgi import ASGIHandler

application = ProtocolTypeRouter({"http": ASGIHandler()})
