"""A worker's connections to PostgreSQL: few, shared, and never waited on for ever."""

import secrets
import time

import psycopg
import pytest

from tests.durability.system import FLOWS
from tests.durability.world import VARIABLE
from tests.support.proxy import Proxy
from tests.support.servers import PgBouncer
from tests.support.waits import until

pytestmark = pytest.mark.only("postgres")


@pytest.fixture
def url(system):
    return system.postgres.url(system.deployment.database)


@pytest.fixture
def admin(url):
    with psycopg.connect(url, autocommit=True) as connection:
        yield connection


@pytest.fixture
def proxy(system):
    with Proxy(system.postgres.port) as proxy:
        yield proxy


def through(proxy, url):
    return url.replace(f":{proxy.target}/", f":{proxy.port}/")


def test_steps_in_flight_hold_no_connection(system, world, url, admin):
    system.serve(HOLDSHORT_LEASE_SECONDS=10)  # with a shorter lease than the worker, it would rescue its runs
    system.worker(40, HOLDSHORT_DATABASE_URL=f"{url}?application_name=counted", HOLDSHORT_LEASE_SECONDS=10)
    crowds = [system.start("crowd", size=30, is_async=is_async) for is_async in (False, True)]
    for run in crowds:
        world.wait(f"{run}.pondering", 30)

    (count,) = admin.execute("SELECT count(*) FROM pg_stat_activity WHERE application_name = 'counted'").fetchone()

    assert 0 < count <= 16
    for run in crowds:
        world.release(run)
        system.output(run)


def test_a_worker_that_is_allowed_one_connection_finishes_every_run(system, world, url, admin):
    role = f"limited_{secrets.token_hex(4)}"
    admin.execute(f"CREATE ROLE {role} LOGIN CONNECTION LIMIT 1; GRANT ALL ON ALL TABLES IN SCHEMA public TO {role}")
    system.worker(32, HOLDSHORT_DATABASE_URL=url.replace("postgres@", f"{role}@"))
    run = system.start("crowd", size=32)

    world.wait(f"{run}.pondering", 32)
    world.release(run)

    system.output(run)
    assert world.count(f"{run}.pondering") == 32


def test_a_result_is_recorded_although_its_connection_goes_silent(system, world, url, proxy):
    system.worker(HOLDSHORT_DATABASE_URL=through(proxy, url), HOLDSHORT_DATABASE_TIMEOUT_SECONDS=1)
    run = system.start("paying", hang="after")
    system.decide(run)
    world.hanging(run)

    proxy.silence_once = b"receipt 1"  # within the transaction, which has the run's lock
    world.release(run)

    assert system.output(run) == "receipt 1"
    assert (proxy.silence_once, world.count(f"{run}.paid")) == (None, 1)


def test_half_a_lease_of_silence_is_enough_only_for_a_worker_whose_connections_have_closed(system, world, admin):
    def rescued(worker):
        return system.entries(run_of[worker.pid], "rescued")

    def set_heartbeats_half_a_lease_back():
        admin.execute("UPDATE runs_worker SET beat_at = clock_timestamp() - interval '4.1 s'")

    lease = {"HOLDSHORT_LEASE_SECONDS": 8}
    system.serve(**lease)
    with PgBouncer(system.postgres) as pooler:
        killed, frozen = system.worker(1, **lease), system.worker(1, **lease)
        pooled = system.worker(1, HOLDSHORT_DATABASE_URL=pooler.url(system.deployment.database), **lease)
        runs = [system.start("thinking") for _ in range(3)]
        run_of = {world.wait(f"{run}.think")[0]["pid"]: run for run in runs}

        frozen.freeze(), pooled.freeze(), killed.kill()

        until(lambda: set_heartbeats_half_a_lease_back() or rescued(killed))
        assert (rescued(frozen), rescued(pooled)) == ([], [])


def test_a_worker_whose_connections_are_closed_again_and_again_keeps_its_runs(system, world, url, admin):
    lease = {"HOLDSHORT_LEASE_SECONDS": 8}
    system.serve(**lease)
    system.worker(HOLDSHORT_DATABASE_URL=f"{url}?application_name=closed", **lease)
    run = system.start("thinking")
    world.hanging(run)
    close = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = 'closed'"

    for _ in range(20):
        until(lambda: admin.execute(close).fetchall())
        admin.execute("UPDATE runs_worker SET beat_at = clock_timestamp() - interval '4.1 s'")
        time.sleep(0.15)  # for a rescuer to see it with no connection

    world.release(run)
    system.output(run)
    assert (system.entries(run, "rescued"), world.count(f"{run}.think")) == ([], 1)


def test_everything_works_through_pgbouncer_in_transaction_mode(deployment, postgres, tmp_path):
    with PgBouncer(postgres) as pooler:
        deployment.env |= {"HOLDSHORT_DATABASE_URL": pooler.url(deployment.database), VARIABLE: tmp_path}
        deployment.apps = [FLOWS]
        deployment.cli("migrate")
        api = deployment.start().api()
        for run in [api.start("paying", name=f"pooled{number}") for number in range(8)]:
            assert api.decide(api.gate(run), "approve").is_success
            assert api.wait(run)["output"] == "receipt 1"
        assert "Intact" in deployment.cli("audit", "verify").stdout

        with psycopg.connect(pooler.url(deployment.database), autocommit=True) as other:
            left = "SELECT current_setting('jit'), (SELECT count(*) FROM pg_prepared_statements)"
            assert {other.execute(left, prepare=False).fetchone() for _ in range(10)} == {("on", 0)}
    assert not [process.log for process in deployment.processes if "Traceback" in process.log]
