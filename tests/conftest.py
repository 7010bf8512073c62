"""Fixtures for all tests.

`holdshort` is the fixture that users get, here run once on each database. `deployment` is the real product in
its own processes, once in each set-up. `MARKERS` lists the markers that change this.
"""

import atexit
import gc  # noqa: TID251 - for a process's entry point
import os
import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from pathlib import Path
from unittest import mock

import psycopg
import pytest
from django.contrib.auth.hashers import PBKDF2PasswordHasher
from django.test import override_settings
from servestatic.middleware import ServeStaticMiddleware

from holdshort.runtime import setup
from holdshort.runtime.config import Config
from holdshort.runtime.django_settings import postgres as postgres_settings
from tests.support.deployment import Deployment, base_environment
from tests.support.fork_server import PASSWORD_ITERATIONS
from tests.support.installs import wheel_in
from tests.support.servers import Postgres, Redis
from tests.support.shop import new_world
from tests.support.startup_cache import StartupCache

# These start first, in this order, so that none is left to run alone at the end. Files that mostly wait alternate with
# files that mostly compute, which keeps the cores busy.
SLOW_FILES = [
    "durability/test_queues_and_clocks.py",
    "durability/test_outages.py",
    "console/browser/test_gates_and_runs.py",
    "durability/test_lost_workers.py",
    "console/browser/test_drafts.py",
    "durability/test_restarts.py",
    "runs/test_state_machine.py",
    "examples/test_report_example.py",
    "console/browser/test_alerts_and_policies.py",
    "durability/test_stuck_runs.py",
    "test_packaging.py",
    "project/test_shop.py",
    "cli/test_local_commands.py",
    "integrations/test_pydantic_ai.py",
    "runtime/test_administration.py",
    "runs/journal/test_excerpts.py",
    "durability/test_connections.py",
    "approvals/access/test_masking.py",
    "integrations/test_mcp_gateway.py",
    "console/test_secrets.py",
    "durability/test_deploys.py",
    "console/test_every_route.py",
    "integrations/test_claude_code_hook.py",
    "runs/search/test_index.py",
    "runtime/test_worker_grants.py",
    "runtime/test_limits.py",
    "runtime/test_redis_urls.py",
    "runtime/test_django_commands.py",
    "test_docs.py",
    "test_support.py",
]

collect_ignore = [
    "frameworks",  # scripts/test-frameworks runs each file in an environment with its framework
    "project/crowded",  # project/test_shop.py runs these inside a Django project
]

MARKERS = [
    "once(database='sqlite'): its assertions cannot depend on the database, so it runs on one, unless --all-databases",
    "both: it runs on both databases, although its module is marked `once`",
    "only(database): it makes sense only on 'sqlite' (embedded) or on 'postgres' (cluster)",
    "soak: it puts a cluster under load, and runs only with `-m soak`",
    "alerts: the `holdshort` fixture evaluates alert rules, which it otherwise leaves out",
]

pytest.register_assert_rewrite("tests.integrations.agent_contract")

gc.set_threshold(20_000)  # at Python's own 700, collecting takes much of the tests' time
PBKDF2PasswordHasher.iterations = PASSWORD_ITERATIONS

for _name in [name for name in os.environ if name.startswith("HOLDSHORT_")]:
    del os.environ[_name]
# Now rather than in a fixture, so that test modules can import what has tables.
_home = tempfile.mkdtemp(prefix="holdshort-tests-")
atexit.register(shutil.rmtree, _home)
setup.configure(Config(home=Path(_home)))
# Tests reach only loopback, and each HTTP client would take longer to load the public authorities than to do its work.
os.environ.pop("SSL_CERT_FILE", None)
os.environ["SSL_CERT_DIR"] = _home


def pytest_addoption(parser):
    parser.addoption("--all-databases", action="store_true", help="Run tests that are marked `once` on both databases.")


def pytest_configure(config):
    for marker in MARKERS:
        config.addinivalue_line("markers", marker)


def pytest_generate_tests(metafunc):
    if "database" not in metafunc.fixturenames:
        return
    markers = (marker for marker in metafunc.definition.iter_markers() if marker.name in ("once", "both", "only"))
    closest = next(markers, pytest.mark.both)
    if closest.name == "both" or (closest.name == "once" and metafunc.config.getoption("all_databases")):
        metafunc.parametrize("database", ["sqlite", "postgres"])
    else:
        metafunc.parametrize("database", closest.args or ["sqlite"])


def pytest_collection_modifyitems(items):
    places = {Path(__file__).parent / file: place for place, file in enumerate(SLOW_FILES)}
    items.sort(key=lambda item: places.get(item.path, len(places)))


def pytest_collection_finish():
    gc.freeze()  # modules and collected tests live to the end, so no collection need look through them


@pytest.fixture(scope="session", autouse=True)
def startup_cache(tmp_path_factory):
    with StartupCache(tmp_path_factory.mktemp("startup-cache"), base_environment()) as Deployment.startup_cache:
        yield


@pytest.fixture(scope="session", autouse=True)
def static_files_are_listed_once():
    """Each of Django's test clients makes its own middleware, which would list the same files again."""
    list_files, listed = ServeStaticMiddleware.add_files_from_finders, []

    def list_once(middleware):
        if not listed:
            list_files(middleware)
            listed.extend([middleware.files, middleware.directories])
        middleware.files, middleware.directories = map(copy, listed)

    with mock.patch.object(ServeStaticMiddleware, "add_files_from_finders", list_once):
        yield


@pytest.fixture(scope="session")
def postgres():
    """Shared by all tests of this process. One that stops or crashes a server makes its own."""
    with Postgres() as server:
        yield server


@pytest.fixture
def redis():
    with Redis() as server:
        yield server


@pytest.fixture(scope="session")
def postgres_template(postgres):
    from holdshort.testing.databases import using

    def migrate():
        with using(postgres_settings(postgres.url(name))):
            setup.migrate(Config(home=Path(), database_url=postgres.url(name)))

    name = postgres.create_database()
    with ThreadPoolExecutor() as elsewhere:  # Django refuses queries on a thread where Playwright runs
        elsewhere.submit(migrate).result()
    return name


@pytest.fixture(scope="session")
def reused_postgres(postgres, postgres_template):
    """One database, and what makes it new again: far quicker than making another for each test."""
    url = postgres.url(postgres.create_database(postgres_template))
    with psycopg.connect(url, autocommit=True) as connection:
        tables = [name for (name,) in connection.execute("SELECT tablename FROM pg_tables WHERE schemaname = 'public'")]
        connection.execute("SET session_replication_role = replica; SET synchronous_commit = off; CREATE SCHEMA new")
        connection.execute("".join(f"CREATE TABLE new.{name} AS TABLE {name};" for name in tables))
        renewal = "".join(f"DELETE FROM {name}; INSERT INTO {name} TABLE new.{name};" for name in tables)
        for name, last in connection.execute("SELECT sequencename, last_value FROM pg_sequences").fetchall():
            renewal += f"SELECT setval('{name}', {last or 1}, {last is not None});"
        yield url, lambda: connection.execute(f"ALTER TABLE runs_entry ENABLE TRIGGER USER; {renewal}")


@pytest.fixture
def holdshort_database(holdshort_database, database, request):
    if database == "sqlite":
        holdshort_database["OPTIONS"]["init_command"] += "; PRAGMA synchronous=OFF"  # only a power cut could tell
        return holdshort_database
    url, renew = request.getfixturevalue("reused_postgres")
    renew()
    return postgres_settings(url)


@pytest.fixture
def holdshort(holdshort, request, monkeypatch):
    """Evaluates alert rules only in tests that are marked `alerts`, since that takes a third of a test's time."""
    from holdshort.approvals.alerts.evaluator import AlertEvaluator
    from holdshort.runs.apps import runs_app

    if not request.node.get_closest_marker("alerts"):
        sweeper = runs_app().sweeper
        monkeypatch.setattr(sweeper, "jobs", [job for job in sweeper.jobs if not isinstance(job, AlertEvaluator)])
    return holdshort


@pytest.fixture
def deployment(database, tmp_path, request):
    """Migrated, but not started: set `.apps`, then call `.start()`. Its logs are shown if the test fails."""
    servers = {} if database == "sqlite" else {name: request.getfixturevalue(name) for name in ("postgres", "redis")}
    template = request.getfixturevalue("postgres_template") if servers else None
    with Deployment(tmp_path, **servers, template=template) as deployment:
        yield deployment
        print(deployment.report())


@pytest.fixture
def world():
    """What the workflows of `tests.support.shop` have done outside the product."""
    return new_world()


@pytest.fixture
def own_seal_key(tmp_path):
    """For a test that seals in this process."""
    with override_settings(HOLDSHORT_HOME=tmp_path, HOLDSHORT_SEAL_KEY_FILE=tmp_path / "seal-key.pem"):
        yield


@pytest.fixture(scope="session")
def from_wheel(tmp_path_factory, request):
    """A folder with `env`, an environment that has the built wheel. All of one run's processes share it."""
    base = tmp_path_factory.getbasetemp()
    return wheel_in((base.parent if hasattr(request.config, "workerinput") else base) / "wheel")
