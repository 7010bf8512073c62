import pytest


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    """The examples write to a folder of the test's own, and find no model."""
    monkeypatch.setenv("HOLDSHORT_EXAMPLES_FOLDER", str(tmp_path))
    for name in ("OPENAI_API_KEY", "OPENAI_BASE_URL", "OPENAI_MODEL"):
        monkeypatch.delenv(name, raising=False)
    return tmp_path
