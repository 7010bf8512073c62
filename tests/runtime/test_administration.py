import json
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import httpx
import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from holdshort.runtime import backups
from holdshort.runtime.config import Config
from tests.support.deployment import ROOT, Deployment
from tests.support.receivers import Receiver

FLOWS = """
import logging
import holdshort as hs
from tests.support.shop import refund_order

@hs.step
def greet():
    logging.getLogger("app").info("hello")

@hs.step(sensitive=True)
def read_chart():
    logging.getLogger("app").info("asthma")
    raise ValueError("asthma")

@hs.workflow
def visit():
    greet()
    read_chart()
"""


def findings(deployment):
    ran = deployment.cli("doctor", "--json", check=False)
    found = json.loads(ran.stdout)
    assert all(finding["remedy"] for finding in found if finding["level"] != "ok")
    return ran.returncode, {(finding["level"], finding["topic"]) for finding in found if finding["level"] != "ok"}


@pytest.mark.only("postgres")
def test_a_cluster_tells_how_it_is(deployment):
    (deployment.directory / "flows.py").write_text(FLOWS)
    deployment.serve()
    with Receiver() as collector, httpx.Client(base_url=deployment.url, trust_env=False, timeout=30) as anyone:
        told = {"HOLDSHORT_LOG_FORMAT": "json", "OTEL_EXPORTER_OTLP_ENDPOINT": collector.url}
        worker, api = deployment.worker(apps=["flows.py"], env=told), deployment.api()
        api.gate(api.start("refund_order", order_id="A7"))
        api.wait(api.start("visit", "v"))

        assert anyone.get("/readyz").text == "database: ok\nbroker: ok\n"
        metrics = anyone.get("/metrics").text.splitlines()
        assert {'holdshort_runs{status="failed"} 1.0', 'holdshort_open_gates{kind="action"} 1.0'} <= set(metrics)
        status, found = findings(deployment)
        assert (status, {("advice", "undo"), ("advice", "channels"), ("advice", "alerts")} <= found) == (0, True)

        worker.terminate()
        deployment.redis.stop()
        assert (anyone.get("/readyz").status_code, anyone.get("/healthz").status_code) == (503, 200)
        status, found = findings(deployment)
        assert (status, {("problem", "redis"), ("problem", "workers")} <= found) == (1, True)

    lines = [json.loads(line) for line in worker.log.splitlines()]
    hello, withheld = (line for line in lines if line["logger"] == "app")
    assert (hello["run"], hello["step"], hello["step_name"], hello["message"]) == ("v", 1, "greet", "hello")
    assert (withheld["step"], "asthma" in worker.log) == (2, False)

    sent = [ExportTraceServiceRequest.FromString(post.body) for post in collector.posts]
    spans = {
        s.name: s for request in sent for r in request.resource_spans for scope in r.scope_spans for s in scope.spans
    }
    assert spans["greet"].parent_span_id == spans["run visit"].span_id
    assert (spans["read_chart"].status.message, "asthma" in str(sent)) == ("ValueError", False)


@pytest.mark.only("sqlite")
def test_a_live_backup_is_restored_with_its_runs_paused_and_then_moved_to_postgres(
    deployment, postgres, redis, tmp_path
):
    deployment.apps = ["tests.support.shop", "holdshort.examples.invoice"]
    api = deployment.start().api("ada", "admin")
    gate = api.gate(api.start("refund_order", "r", order_id="A7"))
    order = api.gate(api.start("pay_invoice", "i", number="1"))["arguments"]["order"]
    assert api.post("/schedules", json={"name": "s", "workflow": "await_go", "every": "1 day"}).is_success
    deployment.cli("backup", "copy.sqlite3")
    api.decide(gate, "approve")
    api.wait("r")
    api.post("/audit/export", json={})
    assert "is in use" in deployment.cli("restore", "copy.sqlite3", check=False).stderr

    deployment.server.terminate()
    shutil.rmtree(files := deployment.home / "attachments")
    assert "lacks 2 of the attachments" in deployment.cli("backup", "second.sqlite3", check=False).stderr
    assert "Runs paused: 2" in deployment.cli("restore", "copy.sqlite3").stdout
    keys = {"HOLDSHORT_SEAL_KEY_FILE": deployment.home / "seal-key.pem", "HOLDSHORT_STORAGE": files}
    with Deployment(tmp_path / "cluster", apps=deployment.apps, postgres=postgres, redis=redis, env=keys) as cluster:
        cluster.cli("migrate", "--from", deployment.home / "holdshort.sqlite3")
        assert (
            "has been used"
            in cluster.cli("migrate", "--from", deployment.home / "holdshort.sqlite3", check=False).stderr
        )
        cluster.port, cluster.url = deployment.port, deployment.url
        cluster.start()
        assert (api.run("r")["status"], api.get("/schedules/s").json()["paused"]) == ("paused", True)
        api.decide(gate, "skip", reason="paid after the backup")
        api.post("/runs/r/resume", json={"reason": "checked"})
        assert api.wait("r")["output"] == "skipped: paid after the backup"
        assert api.get(f"/attachments/{order['id']}").text.startswith("Item,Ordered")
        report = api.post("/audit/verify").json()
        assert (report["problem"], "Restored from the backup" in report["notes"][0]) == ("", True)


@pytest.mark.only("sqlite")
def test_a_database_of_a_newer_release_is_refused(deployment):
    deployment.cli("migrate")
    with closing(sqlite3.connect(deployment.home / "holdshort.sqlite3")) as database, database:
        database.execute(
            "INSERT INTO django_migrations (app, name, applied) VALUES ('runs', '9999_later', '2040-01-01')"
        )
    assert "newer Holdshort" in deployment.cli("serve", "--port", deployment.port, check=False).stderr


def test_djangos_deployment_checks_are_clean_behind_tls(tmp_path):
    environment = {"HOLDSHORT_HOME": tmp_path, "HOLDSHORT_URL": "https://holdshort.example.com"}
    command = [sys.executable, ROOT / "manage.py", "check", "--deploy", "--fail-level", "WARNING"]
    checked = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert checked.returncode == 0, checked.stderr


@pytest.mark.only("sqlite")
def test_a_server_migrates_a_new_home_by_itself(deployment):
    deployment.home.mkdir()  # so that it is given no copy of a database
    deployment.serve()
    assert deployment.cli("migrate").stdout == "The database was up to date already.\n"


@pytest.mark.only("sqlite")
def test_a_database_is_not_used_until_its_restore_has_paused_the_runs(deployment, tmp_path):
    deployment.cli("migrate")
    deployment.cli("backup", file := tmp_path / "copy.sqlite3")
    backups.restore(Config(home=deployment.home), file)  # all that a command which is then killed has done
    assert "restore was not finished" in deployment.cli("runs", "list", check=False).stderr
    deployment.cli("restore", file)
    assert "No runs found" in deployment.cli("runs", "list").stdout
