import re
from datetime import UTC, datetime

import pytest

from holdshort.approvals.audit import sentences
from holdshort.console.ui import diff, schema_form, values
from holdshort.console.ui.text import visible
from holdshort.runs.state.entries import Entry
from tests.support.deployment import ROOT


@pytest.mark.parametrize(
    ("value", "part"),
    [
        ("Dear Sam,\nhello", '<div class="prose">'),
        ("line\n" * 40, "Long text, folded: 200 characters"),
        ("@@ -1 +1 @@\n-old\n+new", '<div class="added">+new</div>'),
        ([{"role": "user", "content": "hi"}], '<li class="asks"><b>user</b>'),
        ([{"a": 1}, {"a": 2}], '<th scope="col">a</th>'),
        ({"a": {"b": [1]}}, "<summary>1 item</summary>"),
        (0.1 + 0.2, "0.30000000000000004"),
        (2**70 + 1, "1180591620717411303425"),
        ("", "empty text"),
    ],
)
def test_a_value_is_shown_for_what_it_is(value, part):
    assert part in values.show(value)


@pytest.mark.parametrize(
    "huge", ["x" * 10**6, "\u200b" * 10**5, list(range(10**5)), [{"a": "<"}] * 10**4], ids=range(4)
)
def test_a_huge_value_says_what_it_leaves_out(huge):
    shown = values.show(huge, whole="/whole/")
    assert len(shown) < 200_000
    assert 'are not shown. <a href="/whole/">' in shown


def test_characters_that_hide_are_named_and_other_alphabets_are_left_alone():
    for character in "\u202e\u200b\u2066\xad\x00\x1b\r\u3164\ufe01\U000e0041\ud800":
        assert f"U+{ord(character):04X}" in visible(f"a{character}b")
    assert visible("Zoë 東京 مرحبا ❤️\r\n") == "Zoë 東京 مرحبا ❤️\r\n"


def test_a_difference_names_only_what_changed():
    assert diff.show({"a": [1, 2]}, {"a": [1, 2]}) == ""
    assert diff.show([1, 2, 3], [2, 3]) == '<ul class="changes"><li><b>[0]</b> removed <del>1</del></li></ul>'
    assert "<ins>&quot;5&quot;</ins>" in diff.show(5, "5")


@pytest.mark.parametrize("schema", [{"$ref": "#"}, {"type": 5}, {"properties": 3}, {"properties": {"a": {"enum": 1}}}])
def test_a_broken_schema_still_gives_a_form(schema):
    root = schema_form.editor(schema, {"a": 1}, name="arguments").root
    assert root.children.get("a", root).kind == schema_form.Kind.JSON


def test_an_entry_of_an_unknown_kind_still_reads_as_a_sentence():
    entry = Entry("system", 1, "api_key_revoked", None, "ada", datetime.now(UTC), '{"name":"ci"}', "")
    assert sentences.of(entry) == "ada revoked the api key “ci”"
    assert sentences.of(entry._replace(run="r1", kind="novelty", payload="{}")) == "ada recorded “novelty”"


def test_no_template_puts_a_filters_markup_into_an_attribute():
    """`visible` and `line` wrap an invisible character in a `span`, whose quotes would end the attribute."""
    misplaced = re.compile(r'="[^"<>]*\{\{[^}]*\|(?:visible|line)\b')
    assert [file.name for file in (ROOT / "templates").rglob("*.html") if misplaced.search(file.read_text())] == []
