import secrets

import psycopg
import pytest

from tests.support.deployment import ROOT
from tests.support.receivers import Receiver
from tests.support.slack import Slack
from tests.support.waits import until

FORBIDDEN = [
    "UPDATE runs_entry SET actor = 'x'",
    "DELETE FROM runs_entry",
    "TRUNCATE runs_entry",
    "ALTER TABLE runs_entry DISABLE TRIGGER USER",
    "SET session_replication_role = replica",
    "INSERT INTO runs_pruned VALUES ('r')",
    "UPDATE runs_systemjournal SET head = 0",
    "SELECT password FROM approvals_user",
    "UPDATE approvals_user SET role = 'admin'",
    "INSERT INTO approvals_token SELECT * FROM approvals_token",
    "SELECT * FROM django_session",
    "UPDATE approvals_policy SET deleted = true",
    "INSERT INTO approvals_policy SELECT * FROM approvals_policy",
    "UPDATE approvals_channel SET target = ''",
    "DELETE FROM approvals_alertrule",
    "UPDATE approvals_schedule SET starters = '[]'",
    "DELETE FROM approvals_seal",
]


@pytest.mark.only("postgres")
def test_a_worker_does_its_job_under_grants_that_keep_it_from_journal_users_and_policies(deployment):
    role, owner = f"worker_{secrets.token_hex(4)}", deployment.env["HOLDSHORT_DATABASE_URL"]
    narrow = owner.replace("postgres@", f"{role}@")
    with psycopg.connect(owner, autocommit=True) as connection:
        connection.execute(f"CREATE ROLE {role} LOGIN")
        connection.execute((ROOT / "deploy/worker-grants.sql").read_text().replace("holdshort_worker", role))
    deployment.serve()
    worker = deployment.worker(apps=["tests.support.shop"], env={"HOLDSHORT_DATABASE_URL": narrow})
    api = deployment.api("root", "admin")

    with Receiver() as receiver, Slack() as slack:
        api.post("/channels", json={"name": "ops", "kind": "slack", "target": slack.target()})
        api.post("/channels", json={"name": "hook", "kind": "webhook", "target": receiver.url})
        api.post("/alert-rules", json={"name": "slow", "condition": "gate_open", "after": "1s", "notify": ["hook"]})
        hold = {"name": "p", "effect": "hold", "deadline": "5s", "on_deadline": "approve", "notify": ["ops"]}
        api.post("/policies", json=hold | {"quorum": 2})
        gate = api.gate(api.start("refund_order", "r", order_id="A7"))
        api.post(f"/gates/{gate['id']}/decision", json={"verdict": "approve"})  # the deadline must count this
        until(lambda: api.items("/deliveries", channel="ops", status="sent"))
        api.post("/schedules", json={"name": "s", "workflow": "await_go", "every": "2s"})
        deployment.server.kill()  # so that the worker alone must raise the alert and act on the deadline
        until(lambda: receiver.posts)
        with psycopg.connect(narrow, autocommit=True) as connection:
            until(lambda: connection.execute("SELECT 1 FROM runs_run WHERE status = 'completed'").fetchone())
            until(lambda: not connection.execute("SELECT 1 FROM approvals_slackmessage").fetchone())
            assert "approved this gate" in slack.posted()[0].text
            until(lambda: connection.execute("SELECT 1 FROM runs_run WHERE schedule = 1").fetchone())
            for statement in FORBIDDEN:
                with pytest.raises(psycopg.errors.InsufficientPrivilege):
                    connection.execute(statement)
        deployment.serve()
        api.post("/runs/r/rollback", json={"from_step": 1, "mode": "hard", "then": "abort", "reason": "a test"})
        second = deployment.api("ada", "operator")
        second.post(f"/gates/{api.gate('r')['id']}/decision", json={"verdict": "approve", "reason": "agreed"})
        api.wait("r", "aborted")
    assert "permission denied" not in worker.log
