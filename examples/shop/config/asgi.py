import os

from django.core.asgi import get_asgi_application

import holdshort.django

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "config.settings")

application = holdshort.django.asgi(get_asgi_application())
