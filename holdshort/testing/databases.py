"""Gives each test its own database. `HOLDSHORT_DATABASE_URL` is never read."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from asgiref.local import Local
from django.conf import settings
from django.db import DEFAULT_DB_ALIAS, connections

from holdshort.runs.apps import runs_app
from holdshort.runs.engine import logs
from holdshort.runtime import setup
from holdshort.runtime.config import Config, SetupError
from holdshort.runtime.django_settings import sqlite


def blank(folder: Path) -> Path:
    """Sets Django up, and returns a migrated, empty SQLite file for tests to copy."""
    config = Config(home=folder)
    if not settings.configured and not os.environ.get("DJANGO_SETTINGS_MODULE"):
        setup.configure(config)
        logging.getLogger().removeHandler(logs.handler)
    elif "holdshort.django" in settings.INSTALLED_APPS:
        raise SetupError(
            "In a Django project, the holdshort fixture needs pytest-django for its database. Install that."
        )
    elif "holdshort.runs" not in settings.INSTALLED_APPS:
        raise SetupError(
            "This process has the settings of a Django project without Holdshort. Add holdshort.django.APPS to its "
            "INSTALLED_APPS, or run workflow tests in a pytest run of their own, without DJANGO_SETTINGS_MODULE."
        )
    with using(sqlite(config.sqlite_file)):
        setup.migrate(config)
    return config.sqlite_file


@contextmanager
def using(database: dict[str, Any]) -> Iterator[None]:
    before = connections.settings[runs_app().database]
    _switch(database)
    try:
        yield
    finally:
        _switch(before)


def _switch(database: dict[str, Any]) -> None:
    alias = runs_app().database
    connections.close_all()
    # `del connections[alias]` would forget only this thread's, and those of `asyncio.to_thread` outlive a test.
    connections._connections = Local(connections.thread_critical)  # type: ignore[attr-defined]
    connections.settings[alias] = connections.configure_settings({DEFAULT_DB_ALIAS: database})[DEFAULT_DB_ALIAS]
