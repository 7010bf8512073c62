"""Exports follow the page's filters and the order of time, and say each verdict as what it is."""

import csv
import io
import json
from datetime import UTC, datetime

import pytest
from django.test import Client

import holdshort as hs
from holdshort.approvals.access import tokens
from holdshort.approvals.audit import export, records, seals, sentences, verification
from holdshort.approvals.audit import queries as audit_queries
from holdshort.runs.state import payloads as p
from holdshort.runs.state.entries import chain, write
from tests.support.shop import refund_order


@hs.workflow
def visit(finding: str) -> None:
    hs.memory.put("finding", finding, sensitive=["health"])


def table(text):
    return list(csv.DictReader(io.StringIO(text.removeprefix("\ufeff"))))


def problem(text):
    return verification.verify(records.read(text.splitlines()), trusted=[seals.key().public], exported=True).problem


@pytest.fixture
def decided(holdshort):
    started = {id: holdshort.start_with(refund_order, {"order_id": "A7"}, id=id) for id in "abc"}
    started["c"].gate.approve("=fine", by="ada")
    started["b"].gate.approve(by="grace")
    started["a"].gate.skip("twice", by="ada")


def test_the_page_exports_what_it_shows_or_else_the_whole_trail(holdshort, decided):
    browser = Client(headers={"host": "localhost"})
    browser.force_login(holdshort.user("ada"))

    def download(query, **form):
        return browser.post(f"/audit/export/{query}", form).getvalue().decode()

    assert 'action="/audit/export/?actor=ADA&amp;kind=decided"' in browser.get("/audit/?actor=ADA&kind=decided").text
    rows = table(download("?actor=ADA&kind=decided", format="csv"))
    assert [(row["run"], row["verdict"], row["reason"]) for row in rows] == [
        ("c", "approve", "'=fine"),
        ("a", "skip", "twice"),
    ]
    lines = download("?actor=grace", format="jsonl")
    assert [json.loads(line).get("run") for line in lines.splitlines()] == [None, "b"]
    assert "was filtered" in problem(lines)
    assert problem(download("?actor=grace", entries="all")) == problem(download("")) == ""
    assert browser.post("/audit/export/?since=whenever").status_code == 422


def test_a_whole_csv_is_in_order_of_time(decided):
    *rows, seal = table("".join(export.export("csv", reveal=False, actor="vic")))
    assert [row["at"] for row in rows] == sorted(row["at"] for row in rows)
    assert [row["run"] for row in rows if row["verdict"]] == ["c", "b", "a"]
    assert seal["sentence"] == f"Sealed {len(rows)} entries"


def test_an_actor_of_any_length_only_finds_nothing(decided):
    assert not audit_queries.matching(audit_queries.Filter(actor="a" * 100_000)).exists()


@pytest.mark.once
def test_the_api_takes_the_filters_of_its_list(holdshort, decided):
    api = Client(headers={"host": "localhost", "authorization": f"Bearer {tokens.add('ada', actor='system')}"})
    answer = api.post("/api/v1/audit/export", {"format": "csv", "verdict": "skip"}, content_type="application/json")
    assert [row["run"] for row in table(answer.getvalue().decode())] == ["a"]


@pytest.mark.once
@pytest.mark.parametrize("format", ["csv", "jsonl"])
def test_a_filtered_export_is_masked_unless_revealed(holdshort, format):
    holdshort.start_with(visit, {"finding": "asthma"}, id="r")
    for reveal in (False, True):
        text = "".join(export.export(format, reveal=reveal, actor="ada", wanted=audit_queries.Filter(run="r")))
        assert ("asthma" in text) == reveal


def entry(body, actor="ada"):
    return chain("", "r", 1, body.kind, None, actor, datetime.now(UTC), write(body))


@pytest.mark.parametrize(
    ("kind", "given", "second", "verdict", "sentence"),
    [
        ("action", "edit", False, "edit", "ada edited “Pay”"),
        ("question", "edit", False, "answer", "ada answered “Pay” with 7"),
        ("question", "approve", True, "answer", "ada agreed with the answer 7 to “Pay”"),
        ("in_doubt", "edit", False, "it happened", "ada found that “Pay” happened, with the result 7"),
        ("in_doubt", "approve", True, "it happened", "ada agreed that “Pay” happened, with the result 7"),
        ("in_doubt", "approve", False, "it did not happen", "ada found that “Pay” did not happen, and let it run"),
        ("drift", "edit", False, "take the new fact", "ada took the new fact, and had the steps before “Pay” redone"),
    ],
)
def test_a_verdict_is_said_as_what_it_means_for_its_gate(kind, given, second, verdict, sentence):
    edit = {"by": "grace", "reason": ""} if second else None
    about = {"gate": "g", "name": "pay", "title": "Pay", "outcome": "approved", "seen": {}, "reason": "checked"}
    decision = entry(p.Decided(type=kind, verdict=given, value=7, edit=edit, **about))
    assert sentences.verdict_and_reason(decision) == (verdict, "checked")
    assert sentences.of(decision) == f"{sentence}: checked"


def test_an_abort_names_its_author_once():
    aborted = p.Aborted(by="ada", reason="duplicate")
    assert sentences.of(entry(aborted)) == "ada aborted the run: duplicate"
    assert sentences.of(entry(aborted, "system")) == "system aborted the run, as ada asked: duplicate"
