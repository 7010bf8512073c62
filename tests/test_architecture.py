"""The map of the source stays true."""

import re

from tests.support.deployment import ROOT


def test_every_file_that_the_map_names_exists_and_every_package_is_on_it():
    text = (ROOT / "docs/architecture.md").read_text()
    named = set(re.findall(r"`((?:runs|approvals|console|holdshort|static)/[\w/.]*)`", text))
    assert [path for path in named if not (ROOT / path).exists()] == []

    packages = (file.parent for app in ("runs", "approvals", "console") for file in (ROOT / app).glob("*/__init__.py"))
    assert {f"{each.relative_to(ROOT)}/" for each in packages if each.name != "migrations"} <= named


def test_the_console_queries_no_table_that_holds_the_values_of_runs():
    """`lint-imports` keeps it from the unmasked queries. This keeps it from writing its own."""
    manager = re.compile(
        r"\b(Run|Gate|Decision|JournalEntry|Effect|Alert|Schedule|Scope|MemoryVersion|MemoryRead)\.objects\b"
    )
    assert [str(file) for file in (ROOT / "console").rglob("*.py") if manager.search(file.read_text())] == []


def test_migrations_and_sql_take_the_labels_of_the_apps_from_one_place():
    """They differ inside another Django project, so write `RUNS` and `APPROVALS` from `runs/labels.py`."""
    table = re.compile(r"""(FROM|INTO|JOIN|UPDATE|ON|TABLE|db_table"?( =|:)) ["']?(runs|approvals)_[a-z]""")
    label = re.compile(r""""(runs|approvals)[".]|AUTH_USER_MODEL""")
    files = [file for app in ("runs", "approvals") for file in (ROOT / app).rglob("*.py")]
    assert [str(file) for file in files if table.search(file.read_text())] == []
    assert [str(file) for file in files if file.parent.name == "migrations" and label.search(file.read_text())] == []
