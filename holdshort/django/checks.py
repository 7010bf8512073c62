"""System checks, which name each setting that Holdshort lacks in a project."""

from collections.abc import Iterator
from dataclasses import fields
from difflib import get_close_matches
from typing import Any
from urllib.parse import urlsplit

from django.apps import apps
from django.conf import settings
from django.contrib.auth import get_user_model
from django.core.checks import CheckMessage, Error, Warning
from django.db import connections
from django.urls import NoReverseMatch, reverse
from django.utils.module_loading import import_string

from holdshort.django import APPS
from holdshort.runs.apps import runs_app
from holdshort.runs.conf import Tuning
from holdshort.runs.errors import RequestError
from holdshort.runtime.config import Config

_KEYS = (
    *("DATABASE", "ROLES", "URL", "REDIS_URL", "HOME", "SEAL_KEY_FILE", "SMTP_URL", "LOG_FORMAT", "TOKEN", "TEAM"),
    *(field.name.upper() for field in fields(Tuning)),
)
_APPS = ("django.contrib.auth", "django.contrib.contenttypes", *APPS)
_MIDDLEWARE = (
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
)


def check(**_: Any) -> list[CheckMessage]:
    if missing := [name for name in _APPS if not apps.is_installed(name)]:
        hint = "Add it. `INSTALLED_APPS += holdshort.django.APPS` adds Holdshort's own."
        return [Error(f"INSTALLED_APPS lacks {name!r}.", hint, id="holdshort.E001") for name in missing]
    if not isinstance(given := getattr(settings, "HOLDSHORT", {}), dict):
        return [Error("HOLDSHORT must be a dictionary.", id="holdshort.E002")]
    return [*_check_keys(given), *_check_roles(given.get("ROLES") or {}), *_check_database(), *_check_console()]


def _check_keys(given: dict[str, Any]) -> Iterator[CheckMessage]:
    for key in given:
        if key not in _KEYS:
            close = get_close_matches(str(key).upper(), _KEYS, n=1)
            hint = f"Did you mean {close[0]!r}?" if close else "Remove it."
            yield Error(f"HOLDSHORT has the key {key!r}, which a project cannot set.", hint, id="holdshort.E002")
    try:
        Config.from_environment()
    except RequestError as error:
        yield Error(str(error), "Correct that key of HOLDSHORT, or the variable.", id="holdshort.E003")


def _check_roles(roles: Any) -> Iterator[CheckMessage]:
    if not isinstance(roles, dict) or any(role not in ("viewer", "operator", "admin") for role in roles.values()):
        hint = "Write it as {'Support': 'viewer', 'Finance': 'operator', 'Platform': 'admin'}."
        yield Error("HOLDSHORT['ROLES'] must give groups their roles.", hint, id="holdshort.E004")
    elif roles and not hasattr(get_user_model(), "groups"):
        hint = "Remove the key, and give roles with `manage.py holdshort user add`."
        yield Error("HOLDSHORT['ROLES'] names groups, but AUTH_USER_MODEL has none.", hint, id="holdshort.E004")


def _check_database() -> Iterator[CheckMessage]:
    if (alias := runs_app().project_database) not in settings.DATABASES:
        yield Error(f"HOLDSHORT['DATABASE'] is {alias!r}, which DATABASES lacks.", id="holdshort.E005")
        return
    connection, name = connections[alias], f"DATABASES[{alias!r}]"
    database, hint = connection.settings_dict, "Or name another alias in HOLDSHORT['DATABASE']."
    if connection.vendor not in ("postgresql", "sqlite"):
        yield Error(f"{name}['ENGINE'] must be PostgreSQL or SQLite.", hint, id="holdshort.E005")
    if database["TIME_ZONE"] not in (None, "UTC") or not database["AUTOCOMMIT"]:
        yield Error(f"{name} must leave TIME_ZONE and AUTOCOMMIT at their defaults.", hint, id="holdshort.E005")
    shared = alias == "default" and connection.vendor == "sqlite"
    if shared and str(database["OPTIONS"].get("transaction_mode")).upper() not in ("IMMEDIATE", "EXCLUSIVE"):
        yield Warning(
            "A transaction of yours that reads and then writes can fail as locked while a worker writes.",
            f"Set {name}['OPTIONS']['transaction_mode'] to 'IMMEDIATE'.",
            id="holdshort.W001",
        )


def _check_console() -> Iterator[CheckMessage]:
    try:
        prefix = reverse("holdshort:overview") if getattr(settings, "ROOT_URLCONF", None) else None
    except NoReverseMatch:
        prefix = None
    if prefix is None:
        hint = 'Add path("ops/", include("holdshort.console.urls")), with no namespace of your own.'
        yield Warning("ROOT_URLCONF lacks Holdshort's console, so nobody can decide a gate.", hint, id="holdshort.W002")
        return
    if (settings.FORCE_SCRIPT_NAME or "").strip("/"):
        hint = "Remove it, and put the whole prefix in your URLs."
        yield Warning("FORCE_SCRIPT_NAME is set, which the console does not support.", hint, id="holdshort.W004")
    installed = [each for each in map(import_string, settings.MIDDLEWARE) if isinstance(each, type)]
    for path in _MIDDLEWARE:
        if not any(issubclass(each, import_string(path)) for each in installed):
            yield Error(f"MIDDLEWARE lacks {path!r}, or a subclass of it.", id="holdshort.E006")
    url = getattr(settings, "HOLDSHORT_URL", None)
    if url and urlsplit(url).path not in ("", prefix.rstrip("/")):
        yield Warning(f"HOLDSHORT['URL'] is {url}, but the console's path is {prefix}.", id="holdshort.W003")
    elif url == "" and not settings.DEBUG:
        hint = "Set it to the site's public address, such as 'https://shop.example.com'."
        yield Warning("HOLDSHORT['URL'] is not set, so notifications link to 127.0.0.1.", hint, id="holdshort.W003")
