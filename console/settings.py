"""Django's settings for the web. Those for the database, keys and hosts come from `holdshort.runtime`."""

from pathlib import Path
from typing import Any

from holdshort.console.apps import TEMPLATE_OPTIONS, TEMPLATES

_PACKAGE = Path(__file__).parent.parent

APPS = [
    "django.contrib.sessions",
    "django.contrib.messages",
    "django.contrib.staticfiles",
    "django_htmx",
    "holdshort.console",
]

WEB: dict[str, Any] = {
    "ROOT_URLCONF": "holdshort.console.root_urls",
    "MIDDLEWARE": [
        "django.middleware.security.SecurityMiddleware",
        "servestatic.middleware.ServeStaticMiddleware",
        "holdshort.console.http.headers.Headers",
        "django.contrib.sessions.middleware.SessionMiddleware",
        "holdshort.console.api.health.CommonMiddleware",
        "django.middleware.csrf.CsrfViewMiddleware",
        "django.contrib.auth.middleware.AuthenticationMiddleware",
        "django.contrib.messages.middleware.MessageMiddleware",
        "django.middleware.clickjacking.XFrameOptionsMiddleware",
    ],
    "TEMPLATES": [
        {"BACKEND": "django.template.backends.django.DjangoTemplates", "DIRS": [TEMPLATES], "OPTIONS": TEMPLATE_OPTIONS}
    ],
    "STATIC_URL": "/static/",
    "STATICFILES_DIRS": [_PACKAGE / "static"],
    "SERVESTATIC_USE_FINDERS": True,
    "LOGIN_URL": "holdshort:login",
    "CSRF_FAILURE_VIEW": "holdshort.console.http.errors.stale_form",
    # Browsers share cookies between the ports of a host, where other Django sites often run.
    "SESSION_COOKIE_NAME": "holdshort_session",
    "SESSION_COOKIE_AGE": 24 * 3600,  # also how soon a change at a sign-on provider takes hold
    "CSRF_COOKIE_NAME": "holdshort_csrf",
    "DATA_UPLOAD_MAX_NUMBER_FIELDS": 10_000,
}
