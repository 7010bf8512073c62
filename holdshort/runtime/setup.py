"""Sets up Django, and migrates the database."""

import fcntl
import gc  # noqa: TID251 - for a process's entry point
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

import django
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.core.management import call_command
from django.db import DatabaseError, InterfaceError, connections
from django.db.migrations.executor import MigrationExecutor
from django.urls import NoReverseMatch, reverse

from holdshort.runs import conf
from holdshort.runs.apps import runs_app
from holdshort.runs.conf import in_project
from holdshort.runs.db import backend
from holdshort.runs.engine import logs
from holdshort.runtime.config import Config, SetupError
from holdshort.runtime.django_settings import build, for_engine

_ENGINE = "holdshort_engine"  # an alias


def configure(config: Config, *, serving: str | None = None, worker: bool = False) -> None:
    """Sets Django up without touching the database. Call this before importing any model."""
    if not in_project():
        config.make_home()
        # A settings module would change the time zone of the process, and so of users' code.
        settings.configure(**build(config, serving=serving, worker=worker))
        django.setup()
    elif serving or worker:
        # Whatever a step does with the project's connections, it must not stop a heartbeat or undo an append.
        app = runs_app()
        connections.settings[_ENGINE] = for_engine(connections.settings[app.project_database], worker=worker)
        app.own_database = _ENGINE
    logging.getLogger().addHandler(logs.handler)


def console_path() -> str:
    """Returns the prefix under which a project has the console, with no trailing slash."""
    with suppress(NoReverseMatch, AttributeError):  # a system check reports a project without it
        return reverse("holdshort:overview").rstrip("/") if in_project() else ""
    return ""


def complete_url(default: str = "http://127.0.0.1:8000") -> None:
    """Adds the console's prefix to a project's public address. URLs cannot be read before all apps are ready."""
    if in_project() and (url := settings.HOLDSHORT_URL or default) and not urlsplit(url).path:
        conf.overrides["HOLDSHORT_URL"] = settings.HOLDSHORT_URL = url + console_path()


def prepare(config: Config, *, serving: str | None = None, worker: bool = False) -> None:
    """Sets Django up, and migrates an embedded database. Raises if a cluster's database needs migrating."""
    configure(config, serving=serving, worker=worker)
    if config.embedded and not config.in_project:
        if config.restore_marker.exists():
            raise SetupError(
                "The last restore was not finished, so its runs are not paused and could repeat their actions. "
                f"Run `holdshort restore` again. If you have put the old database back, delete {config.restore_marker}."
            )
        migrate(config)
        return
    if pending(config):
        command = "python manage.py holdshort" if config.in_project else "holdshort"
        raise SetupError(f"The database lacks tables that this release needs. Run `{command} migrate`.")


def pending(config: Config) -> int:
    """Returns how many migrations the database lacks. Raises if the database is newer than this release."""
    with _explaining_errors(config):
        return _pending()


def migrate(config: Config) -> int:
    """Creates or upgrades the database, and returns how many migrations were applied."""
    with _explaining_errors(config), _migration_lock(config):
        if count := _pending():
            for only in ([label] for label in _labels()) if config.in_project else [[]]:
                call_command("migrate", *only, database=backend.get_connection().alias, verbosity=0, skip_checks=True)
        return count


def freeze_gc(*, worker: bool = False) -> None:
    """Exempts the loaded code from garbage collection. Only an entry point may call this: it affects the process."""
    gc.freeze()
    # A server folds long journals, which takes a third longer if it collects often. A worker must stay small.
    gc.set_threshold(2000 if worker else 20_000)


def _pending() -> int:
    executor = MigrationExecutor(backend.get_connection())
    known, applied = executor.loader.disk_migrations or {}, executor.loader.applied_migrations or {}
    if newer := [key for key in applied if key[0] in _labels() and key not in known]:
        raise SetupError(f"The database was upgraded by a newer Holdshort ({'.'.join(newer[0])}). Upgrade this one.")
    latest = [key for key in executor.loader.graph.leaf_nodes() if key[0] in _labels() or not in_project()]
    return len(executor.migration_plan(latest))


def _labels() -> tuple[str, str]:
    from holdshort.runs.labels import APPROVALS, RUNS  # which reads the settings

    return RUNS, APPROVALS


@contextmanager
def _migration_lock(config: Config) -> Iterator[None]:
    """Holds a lock, so that processes that start together migrate one after the other."""
    if config.in_project:  # as with its other migrations, that is left to the project
        yield
    elif config.embedded:
        lock = os.open(config.home / "migrating.lock", os.O_CREAT | os.O_WRONLY, 0o600)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield
        finally:
            os.close(lock)
    else:
        # The lock is a transaction's, on a connection of its own, because a pooler would not keep a session's.
        holder = backend.get_connection().copy()
        try:
            holder.set_autocommit(False)
            with holder.cursor() as cursor:
                cursor.execute("SET LOCAL idle_in_transaction_session_timeout = 0")
                cursor.execute("SELECT pg_advisory_xact_lock(hashtext('holdshort migrate'))")
            yield
        finally:
            holder.close()
            backend.get_connection().close()


@contextmanager
def _explaining_errors(config: Config) -> Iterator[None]:
    try:
        yield
    except (DatabaseError, ImproperlyConfigured, InterfaceError) as error:
        where = config.sqlite_file if config.embedded else "at HOLDSHORT_DATABASE_URL"
        where = repr(runs_app().project_database) if config.in_project else where
        raise SetupError(f"The database {where} cannot be used: {backend.explain(error)}") from None
