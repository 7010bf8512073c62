"""The app that reads a project's `HOLDSHORT` setting, and connects Holdshort's other apps to that project."""

import os
import sys
import threading
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from django.apps import AppConfig, apps
from django.conf import settings
from django.core import checks
from django.db import connections, router
from django.db.models.signals import post_migrate

from holdshort.django import APPS
from holdshort.runs import conf
from holdshort.runs.apps import runs_app
from holdshort.runs.errors import RequestError
from holdshort.runs.journal.hooks import CommitHooks
from holdshort.runs.labels import APPROVALS, RUNS
from holdshort.runs.sdk.starts import Start
from holdshort.runtime.config import Config
from holdshort.runtime.django_settings import own_settings

# The project has its own database, storage and sign-in, so the variables of a stand-alone installation must not apply.
_NOT_USED = (
    "DATABASE_URL",
    "SECRET_KEY",
    "STORAGE",
    "OIDC_ISSUER",
    "OIDC_CLIENT_ID",
    "OIDC_CLIENT_SECRET",
    "OIDC_ROLES",
)


class ProjectConfig(AppConfig):
    name = "holdshort.django"
    label = "holdshort"

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        # Before any app is ready, since one might import the URLs.
        given = conf.project_settings(settings)
        conf.overrides.update({f"HOLDSHORT_{name}": str(value) for name, value in given.items() if value is not None})
        conf.overrides.update({f"HOLDSHORT_{name}": "" for name in _NOT_USED})
        if not conf.environ.get("HOLDSHORT_HOME"):
            conf.overrides["HOLDSHORT_HOME"] = str(Path(getattr(settings, "BASE_DIR", ".")) / ".holdshort")
        conf.tuning.cache_clear()

    def ready(self) -> None:
        from holdshort.django.checks import check

        checks.register(check, "holdshort")
        if not all(map(apps.is_installed, APPS)):
            return  # the check says so
        from holdshort.approvals.access import project

        with suppress(RequestError):  # the check reports it
            for name, value in own_settings(Config.from_environment()).items():
                setattr(settings, name, value)
            if settings.HOLDSHORT_REDIS_URL:
                _announce_through_redis()
                os.register_at_fork(after_in_child=_announce_through_redis)

        alias = conf.project_settings(settings).get("DATABASE") or runs_app().database
        runs_app().project_database = runs_app().own_database = alias
        router.routers.insert(0, Router())
        runs_app().sweeper.add(project.Follower())
        Start.insert = _start
        post_migrate.connect(_prepare_tables, sender=runs_app())


class Router:
    """Keeps Holdshort's tables in one database, and its reads off replicas. It has no opinion on other models."""

    def db_for_write(self, model: Any, **hints: Any) -> str | None:
        return runs_app().database if model._meta.app_label in (RUNS, APPROVALS) else None

    db_for_read = db_for_write

    def allow_migrate(self, db: str, app_label: str, **hints: Any) -> bool | None:
        return db == runs_app().project_database if app_label in (RUNS, APPROVALS) else None


def _start(asked: Start[...], input: dict[str, Any]) -> str:
    """Does `workflow.start()`, whose starter may be one of the project's users."""
    from holdshort.approvals.access import project
    from holdshort.runs.operations.start import start_from_code

    return start_from_code(replace(asked, by=project.starter(asked.by)), input)


def _announce_through_redis() -> None:
    """Sets hooks that start their threads on first use, since most of a project's processes never need them."""
    hooks, starting = runs_app().hooks, threading.Lock()
    started = CommitHooks()  # `hooks` may come to hold wrappers of the functions below, which would then recurse

    def start() -> None:
        from holdshort.runtime.broker import Sender
        from holdshort.runtime.publisher import Publisher

        with starting:
            if hooks.changed is changed:
                Publisher().start()
                started.changed = hooks.changed
            if hooks.wake is wake:
                Sender(settings.HOLDSHORT_REDIS_URL).start()
                started.wake = hooks.wake

    def changed(run: str) -> None:
        if not _is_testing():
            start()
            started.changed(run)

    def wake(run: str, route: str, urgent: bool) -> None:
        if not _is_testing():
            start()
            started.wake(run, route, urgent)

    hooks.changed, hooks.wake = changed, wake


def _prepare_tables(using: str, **_: object) -> None:
    """Lets Django empty a test database between tests, which the journal's triggers would refuse."""
    from holdshort.runs.db import backend
    from holdshort.runs.models import SystemJournal

    if _is_testing() and using == runs_app().project_database:
        with connections[using].cursor() as cursor:
            for statement in backend.unguard_journal(connections[using].vendor):
                cursor.execute(statement)
        if not SystemJournal.objects.exists():
            SystemJournal.objects.create()


def _is_testing() -> bool:
    """Returns whether Django's test runner or pytest-django has set this process up."""
    return hasattr(getattr(sys.modules.get("django.test.utils"), "_TestState", None), "saved_data")
