"""`serve --reload` runs what was last saved, and outlives whatever is wrong with it."""

import httpx
import pytest

from tests.support.browser import session_of
from tests.support.waits import until

FLOWS = """
import holdshort as hs
from words import WORD

@hs.action
def say(): return WORD

@hs.workflow
def greet(): return say()
"""


@pytest.mark.only("sqlite")
def test_a_parked_run_goes_on_with_the_saved_code_and_errors_are_shown(deployment, tmp_path):
    (app := tmp_path / "app").mkdir()
    (app / "flows.py").write_text(FLOWS)
    server = deployment.serve("--reload", apps=[app / "flows.py"])
    api = deployment.api()
    cookies = {each["name"]: each["value"] for each in session_of(deployment.url, "ada")["cookies"]}

    def page():
        return httpx.get(deployment.url, cookies=cookies, trust_env=False).text

    def save(text, shown):
        (app / "words.py").write_text(text)
        until(lambda: shown in page())

    until(lambda: "No module named &#x27;words&#x27;" in page())
    (app / "words.py").write_text("WORD = 'one'")
    server.wait_for_log("The workflows are loaded")
    gate = api.gate(run := api.start("greet"))

    save("WORD = ", "words.py, line 1: SyntaxError")
    api.decide(gate, "approve")
    save("import os; os._exit(7)", "ended with the status 7")
    save("import os; os._exit(0)", "ended with the status 0")
    assert api.run(run)["status"] == "queued"
    (app / "words.py").write_text(f"import time; open({str(app / 'hung')!r}, 'w'); time.sleep(600)")
    until((app / "hung").exists)
    (app / "words.py").write_text("WORD = 'two'")
    assert api.wait(run)["output"] == "two"
    until(lambda: "not running" not in page())
    server.terminate()
    assert "Traceback" not in server.log
