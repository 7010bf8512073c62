"""HOLDSHORT_URL, HOLDSHORT_DATABASE_URL, and what a database or a probe may be like."""

from pathlib import Path

import psycopg
import pytest
from django.db import connection
from django.test import Client

from holdshort.runs.errors import Invalid
from holdshort.runtime import doctor, setup
from holdshort.runtime.config import Config, SetupError
from holdshort.runtime.django_settings import postgres as postgres_settings
from holdshort.testing.databases import using
from tests.support.servers import HOST, free_port


@pytest.mark.once
@pytest.mark.parametrize("host", ["192.0.2.7:8000", "[2001:db8::7]:8000", "holdshort.default.svc"])
def test_probes_are_answered_under_any_host_header_and_nothing_else_is(holdshort, host):
    client = Client(headers={"host": host})  # in this process: no connection is made
    assert [client.get(path).status_code for path in ("/healthz", "/readyz", "/metrics")] == [200, 200, 200]
    assert [client.get(path).status_code for path in ("/login/", "/api/v1/runs", "/healthz/x")] == [400, 400, 400]


@pytest.mark.parametrize("rest", ["/holdshort", "/ops/holdshort/", "/?a=1", "#top"])
def test_a_public_address_with_a_path_is_refused(rest):
    with pytest.raises(SetupError, match="cannot be served under a path"):
        Config.from_environment({"HOLDSHORT_URL": f"https://example.com{rest}"})


def test_a_public_address_may_end_in_a_slash():
    assert Config.from_environment({"HOLDSHORT_URL": "HTTPS://example.com:8443/"}).url == "https://example.com:8443"


@pytest.mark.parametrize(
    "form",
    [
        "postgresql://postgres@{host}:{closed},{host}:{port}/postgres",
        "postgres://postgres@{host}:{port},{host}:{closed}/postgres?target_session_attrs=any",
        "postgresql:///postgres?user=postgres&host={host},{host}&port={closed},{port}",
        "postgresql://postgres@{host}:{port}?dbname=postgres",
    ],
)
def test_a_database_url_may_take_libpqs_other_forms(postgres, form):
    with using(postgres_settings(form.format(host=HOST, port=postgres.port, closed=free_port()))):
        connection.ensure_connection()
        assert (connection.connection.info.port, connection.connection.info.dbname) == (postgres.port, "postgres")


def test_of_several_hosts_one_that_cannot_write_is_passed_over(postgres):
    url = f"postgresql://postgres@{HOST}:{postgres.port},{HOST}:{postgres.port}/postgres"
    url += "?options=-c%20default_transaction_read_only%3Don"
    with using(postgres_settings(url)), pytest.raises(SetupError, match="read-only"):
        setup.pending(Config(home=Path(), database_url=url))


@pytest.mark.parametrize(
    ("url", "complaint"),
    [
        ("postgresql://ada:s3cret@localhost", "names no database"),
        ("postgresql://ada:s3cret@localhost:5432/?sslmode=require", "names no database"),
        ("postgresql://ada:s3cret/1@localhost/holdshort", "%2F"),
        ("postgresql://ada:s3cret#1@localhost/holdshort", "%23"),
        ("postgresql://ada:s3cret@localhost:5432,localhost:port/holdshort", "must be like postgresql://"),
        ("mysql://ada:s3cret@localhost/holdshort", "must be like postgresql://"),
    ],
)
def test_a_database_url_that_cannot_work_is_refused_without_being_quoted(url, complaint, monkeypatch):
    monkeypatch.delenv("PGDATABASE", raising=False)
    with pytest.raises(Invalid, match=complaint) as refusal:
        Config.from_environment({"HOLDSHORT_DATABASE_URL": url})
    assert (refusal.value.field, "s3cret" in str(refusal.value)) == ("HOLDSHORT_DATABASE_URL", False)


def test_migrations_go_on_where_the_role_cannot_use_the_schema_of_pg_trgm(postgres, caplog):
    name = postgres.create_database()
    with psycopg.connect(postgres.url(name), autocommit=True) as admin:
        admin.execute("CREATE SCHEMA extensions; CREATE EXTENSION pg_trgm SCHEMA extensions")
        admin.execute(f"CREATE ROLE {name} LOGIN; GRANT ALL ON SCHEMA public TO {name}")
    config = Config(home=Path(), database_url=postgres.url(name).replace("postgres@", f"{name}@"))
    with using(postgres_settings(config.database_url)):
        setup.migrate(config)
        assert setup.pending(config) == 0
    assert "pg_trgm cannot be used (permission denied for schema extensions)" in caplog.text
    postgres.drop_database(name)


@pytest.mark.only("sqlite")
@pytest.mark.parametrize(
    ("version", "warned"),
    [
        ((3, 40, 1), True),
        ((3, 44, 6), False),
        ((3, 45, 9), True),
        ((3, 50, 7), False),
        ((3, 51, 2), True),
        ((3, 51, 3), False),
    ],
)
def test_doctor_tells_of_sqlites_wal_reset_bug(holdshort, tmp_path, monkeypatch, version, warned):
    monkeypatch.setattr(doctor.sqlite3, "sqlite_version_info", version)
    findings = [found for found in doctor.examine(Config(home=tmp_path, secret_key="s")) if found.topic == "sqlite"]
    assert [(found.level, "3.51.3" in found.remedy) for found in findings] == [("advice", True)] * warned


@pytest.mark.parametrize("name", ["HOLDSHORT_HOME", "HOLDSHORT_SEAL_KEY_FILE", "HOLDSHORT_STORAGE"])
def test_a_path_in_the_home_of_an_unknown_user_is_refused(name):
    with pytest.raises(SetupError, match=f"{name} begins with ~no-such-user"):
        Config.from_environment({name: "~no-such-user/files"})


@pytest.mark.parametrize(
    "text", ['"s3://evidence"', '{"BACKEND": "django.core.files.storage.FileSystemStorage", "OPTIONS": null}']
)
def test_a_storage_of_the_wrong_shape_is_refused(text):
    with pytest.raises(SetupError, match="must be a folder, or JSON such as"):
        Config.from_environment({"HOLDSHORT_STORAGE": text})
