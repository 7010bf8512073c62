"""The pytest plugin. It imports no Django and changes nothing until a test asks for the fixture."""

import shutil
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from holdshort.runs.conf import in_project

if TYPE_CHECKING:
    from holdshort.testing.harness import Harness


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    """In a project, gives pytest-django's databases to each test that has the fixture and no mark of its own."""
    if in_project() and config.pluginmanager.has_plugin("django"):
        for item in items:
            fixtures = getattr(item, "fixturenames", ())
            if "holdshort" in fixtures and not item.get_closest_marker("django_db"):
                # Async steps and those with a time-out run on other threads, which see only what is committed.
                item.add_marker(pytest.mark.django_db(transaction=True, databases="__all__"))


@pytest.fixture(scope="session")
def _holdshort_blank(tmp_path_factory: pytest.TempPathFactory) -> Path:
    from holdshort.testing import databases

    return databases.blank(tmp_path_factory.mktemp("holdshort"))


@pytest.fixture
def holdshort_database(
    request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory
) -> dict[str, Any] | None:
    """Returns Django's settings for one test's empty database. Override it to test on PostgreSQL.

    In a project it returns None, and the test uses the database that pytest-django has made.
    """
    if in_project() and request.config.pluginmanager.has_plugin("django"):
        request.getfixturevalue("db")
        return None
    from holdshort.runtime.django_settings import sqlite

    blank = request.getfixturevalue("_holdshort_blank")
    return sqlite(shutil.copyfile(blank, tmp_path_factory.mktemp("holdshort") / "test.sqlite3"))


@pytest.fixture
def holdshort(holdshort_database: dict[str, Any] | None) -> Iterator["Harness"]:
    """Runs workflows to their next stop. See `holdshort.testing.harness.Harness`."""
    from holdshort.testing import databases

    with nullcontext() if holdshort_database is None else databases.using(holdshort_database):
        from holdshort.testing.harness import Harness

        with Harness() as harness:
            yield harness
