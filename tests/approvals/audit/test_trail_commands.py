import codecs

import pytest


@pytest.mark.only("postgres")
def test_a_server_seals_by_itself_and_its_export_verifies_offline(deployment, tmp_path):
    deployment.apps = ["tests.support.shop"]
    api = deployment.start().api()
    for id in ("old", "kept"):
        api.decide(api.gate(api.start("refund_order", id, order_id="A7")), "approve", reason="looks fine")
        api.wait(id)
    assert api.post("/audit/verify").json()["problem"] == ""

    pruned = deployment.cli("prune", "--run", "old", input="y\nold.jsonl\ny\n")
    assert ("Runs pruned: 1" in pruned.stdout, api.get("/runs/old").status_code) == (True, 404)
    assert deployment.cli("prune", "--older-than", "0s", check=False).returncode == 1  # nobody said yes
    assert "Intact" in deployment.cli("audit", "verify").stdout

    key = deployment.cli("audit", "key").stdout.strip()
    served = deployment.cli(
        "audit", "export", env={"HOLDSHORT_TOKEN": api.token, "HOLDSHORT_URL": deployment.url}
    ).stdout
    deployment.kill_all()
    elsewhere = dict.fromkeys(["HOLDSHORT_DATABASE_URL", "HOLDSHORT_REDIS_URL"]) | {"HOLDSHORT_HOME": tmp_path / "none"}
    (tmp_path / "windows.jsonl").write_bytes(codecs.BOM_UTF16_LE + served.replace("\n", "\r\n").encode("utf-16-le"))
    (tmp_path / "edited.jsonl").write_text(served.replace("looks fine", "looks odd"))
    for file in ("old.jsonl", "windows.jsonl"):
        assert "Intact" in deployment.cli("audit", "verify", file, "--key", key, env=elsewhere).stdout
    edited = deployment.cli("audit", "verify", "edited.jsonl", "--key", key, env=elsewhere, check=False)
    assert (edited.returncode, "Entry 7 of run kept" in edited.stdout) == (1, True)
    assert not (tmp_path / "none").exists()
