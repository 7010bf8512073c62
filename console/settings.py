"""Django's settings for the web. Those for the database, keys and hosts come from `holdshort.hosting`."""

from pathlib import Path
from typing import Any

_PACKAGE = Path(__file__).parent.parent

APPS = ["django.contrib.sessions", "django.contrib.messages", "django.contrib.staticfiles", "django_htmx"]

WEB: dict[str, Any] = {
    "ROOT_URLCONF": "holdshort.console.urls",
    "MIDDLEWARE": [
        "django.middleware.security.SecurityMiddleware",
        "servestatic.middleware.ServeStaticMiddleware",
        "django.contrib.sessions.middleware.SessionMiddleware",
        "django.middleware.common.CommonMiddleware",
        "django.middleware.csrf.CsrfViewMiddleware",
        "django.contrib.auth.middleware.AuthenticationMiddleware",
        "django.contrib.messages.middleware.MessageMiddleware",
        "django_htmx.middleware.HtmxMiddleware",
    ],
    "STATIC_URL": "/static/",
    "STATICFILES_DIRS": [_PACKAGE / "static"],
    "SERVESTATIC_USE_FINDERS": True,
    "LOGIN_URL": "/login/",
}
