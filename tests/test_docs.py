import re
import sys
import types

import pytest

from holdshort.approvals.policies import store
from holdshort.runs.values import read_json
from tests.support.deployment import ROOT

PAGES = [ROOT / "README.md", ROOT / "SECURITY.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)


@pytest.fixture
def loaded(monkeypatch, tmp_path):
    """A page's Python, as the module `flows`."""
    monkeypatch.chdir(tmp_path)

    def load(page):
        module = types.ModuleType("flows")
        monkeypatch.setitem(sys.modules, "flows", module)
        for block in blocks(page, "python"):
            exec(block, vars(module))
        return module

    return load


@pytest.mark.only("sqlite")
class TestTheCode:
    def test_the_readmes_refund(self, holdshort, loaded):
        run = holdshort.start(loaded("README.md").handle_refund, "A7")
        run.gate.edit({"amount": 120})
        assert run.output.startswith("paid 120")

    def test_the_tutorials_story(self, holdshort, loaded, tmp_path):
        run = holdshort.start(loaded("docs/tutorial.md").settle, "Acme", 10)
        run.gate.approve()
        run.retry(1, memory={"rate": "80"}, effects={2: "undo"})
        assert (run.gate.title, (tmp_path / "ledger.txt").read_text()) == ("Pay Acme 800", "Acme 900\nAcme -900\n")

    @pytest.mark.parametrize("page", ["docs/tutorial.md", "docs/testing.md"])
    def test_the_tests_that_are_shown(self, holdshort, loaded, page):
        (shown,) = (value for name, value in vars(loaded(page)).items() if name.startswith("test_"))
        shown(holdshort)

    def test_the_digest(self, holdshort, loaded):
        run = holdshort.start(loaded("docs/workflows.md").digest, ["a", "b"])
        run.gate.edit(value=True)
        assert run.output == ["a", "b"]

    def test_the_purchase(self, holdshort, loaded):
        flows = loaded("docs/actions.md")
        run = holdshort.start(flows.restock, "tea")
        holdshort.crash_at("after_effect")
        run.gate.approve()
        assert list(flows.ledger) == [run.output]

    def test_the_draft(self, holdshort, loaded):
        flows = loaded("docs/memory.md")
        run = holdshort.start(flows.hs.workflow(lambda: flows.draft("Acme"), name="drafting"))
        run.retry(1, reason="Acme wants a warmer tone", instructions="Be kind.")
        assert run.output == "Be kind. Mind: ['Acme wants a warmer tone']"

    def test_the_policy_file(self, holdshort):
        (file,) = blocks("docs/policies.md", "json")
        assert len(store.import_(holdshort.add_user("root", role="admin"), read_json(file)).added) == 2


def test_every_link_leads_somewhere_and_every_page_is_linked():
    linked = set()
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = (page.parent / path).resolve() if path else page
            assert target.exists(), f"{page.name} links to {path}"
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else []
            assert not anchor or anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
            linked.add(target)
    assert set(PAGES[1:]) <= linked
