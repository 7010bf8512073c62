"""The console carries out what it showed, or nothing; and its pages say what was done."""

from decimal import Decimal
from typing import Annotated, Any

import pytest
from pydantic import AfterValidator, BaseModel, model_validator

import holdshort as hs
from holdshort.runs.models import Run
from tests.console import flows
from tests.console.client import response_text
from tests.support import shop

pytestmark = pytest.mark.once

NOT_SHOWN = "is not what the preview showed"


def by_htmx(console_user, action, fields):
    return response_text(console_user.client.post(action, fields, headers={"HX-Request": "true"}))


def test_an_edit_a_batch_and_a_start_must_match_their_previews(holdshort, console_user, world):
    gates, ada = [holdshort.start(shop.refund_order, order).gate for order in ("A1", "A2")], console_user()
    edit, batch = {"verdict": "edit", "reason": "less"}, {"verdict": "approve", "gate": f"{gates[0].id}@1"}
    for page, action, shown, slip in [
        (f"/gates/{gates[1].id}/", "decision/", edit | {"arguments.amount": "120"}, {"arguments.amount": "1200"}),
        (f"/selected/gates/?id={gates[0].id}", "decision/", batch, {"gate": [f"{gate.id}@1" for gate in gates]}),
        (f"/selected/gates/?id={gates[0].id}", "decision/", batch, {"verdict": "abort", "reason": "no"}),
        ("/start/?workflow=refund_order", "run/", {"input.order_id": "A3"}, {"memory": '{"limit": 1}'}),
    ]:
        action, fields = ada.form(page, action)
        digest = ada.show_preview(action, fields | shown)
        assert NOT_SHOWN in by_htmx(ada, action, fields | shown)
        assert NOT_SHOWN in by_htmx(ada, action, fields | shown | digest | slip)
        assert ada.post(action, fields | shown | digest | slip).status_code == 409
    assert (world.paid, Run.objects.filter(status="waiting").count(), Run.objects.count()) == ([], 2, 2)


def test_a_retry_form_drawn_from_older_values_is_refused_rather_than_read_as_an_edit(holdshort, console_user, world):
    run, ada = holdshort.start(shop.refund_order, "A7"), console_user()
    for other_retry in ({"arguments": {"order_id": "A8"}}, {"instructions": "Be strict."}):
        form = ada.form(f"/runs/{run.id}/retry/?step=1", "confirm/")
        run.retry(1, **other_retry)
        ada.show_preview(*form)
        assert "have changed since" in ada.preview


def test_a_retry_form_shows_what_will_be_proposed(holdshort, console_user, world):
    holdshort.add_policy(effect="hold", quorum=1)
    run, ada = holdshort.start(shop.refund_order, "A7"), console_user()
    run.gate.edit({"amount": 120}, by="bob")
    run.rollback(2, "soft")
    page = f"/runs/{run.id}/retry/?step=2"
    assert "bob’s edit at the gate is not among them" in ada.read(page)
    form = ada.form(page, "confirm/")
    ada.send(form, reason="again")
    assert (form[1]["arguments.amount"], run.gate.arguments["amount"]) == (["480"], Decimal(480))


def test_an_argument_that_is_only_partly_on_record_stays_as_the_workflow_passes_it(holdshort, console_user):
    calls, rows, tools = [], [f"row {n}" for n in range(600)], {"client": object(), "tries": 1}

    @hs.step
    def load(rows: list[str], tools: dict[str, Any], limit: int = 5) -> None:
        calls.append((rows, tools, limit))

    run, ada = holdshort.start(hs.workflow(lambda: load(rows, tools), name="loading")), console_user()
    page = f"/runs/{run.id}/retry/?step=1"
    assert ada.read(page).count("Only part of it is on record") == 2
    ada.send(ada.form(page, "confirm/"), {"arguments.limit": "6"}, reason="one more")
    assert calls == [(rows, tools, 5), (rows, tools, 6)]


class Priced(BaseModel):
    note: Annotated[str, AfterValidator(lambda note: f"{note}!")]
    count: int
    total: int = 0

    @model_validator(mode="after")
    def add_up(self):
        self.total = 10 * self.count
        return self


class Gift(Priced):
    card: str


def test_validators_do_not_run_twice_on_siblings_but_may_follow_an_edit(holdshort):
    got = []
    order = hs.action(taking(Priced, got.append))
    run = holdshort.start(hs.workflow(lambda: [order(Gift(note="hi", count=1, card="x")) for _ in "12"], name="flow"))
    run.gate.edit({"item": {"note": "hi!", "count": 1, "total": 10, "card": "y"}})
    run.gate.edit({"item": {"note": "hi!", "count": 2, "total": 10, "card": "x"}})
    assert "validators changed" in run.gate.why[0]
    run.gate.approve()
    assert [(type(item), *vars(item).values()) for item in got] == [
        (Gift, "hi!", 1, 10, "y"),
        (Gift, "hi!", 2, 20, "x"),
    ]


def taking(annotation, use):
    def order(item: annotation) -> None:
        use(item)

    return order


def test_items_keep_their_types_when_a_list_is_reshaped(holdshort, console_user):
    got, ada = [], console_user()
    order = hs.action(taking(list[dict[str, Any]], got.append))
    lines = [{"sku": "a", "price": 1}, {"sku": "b", "price": Decimal("2.50")}, {"sku": "c", "price": Decimal(3)}]
    run = holdshort.start(hs.workflow(lambda: order(lines), name="flow"))
    edit = {"arguments.item!item": ["1", "2"], "arguments.item.1.sku": "B"}
    run.gate.edit({"item": [*lines[:2], {"sku": "c", "price": "many"}]})
    assert "item.2.price: must be a number" in run.gate.why[0]
    ada.decide(run.gate, "edit", edit, reason="no a")
    assert repr(got) == repr([[{"sku": "B", "price": Decimal("2.50")}, lines[2]]])


def test_a_batch_says_what_it_did_to_each_gate_and_keeps_the_filter(holdshort, console_user, world):
    holdshort.add_policy(effect="hold", quorum=2, match={"arguments": {"order_id": {"eq": "A2"}}})
    gates, ada = [holdshort.start(shop.refund_order, order).gate for order in ("A1", "A2", "A3")], console_user()
    form = ada.form(f"/selected/gates/?q=refund&{'&'.join(f'id={gate.id}' for gate in gates)}", "decision/")
    gates[2].skip("a duplicate", by="bob")

    following = ada.send(form, verdict="approve", gate=[f"{gate.id}@1" for gate in gates]).url

    assert following == "/gates/?q=refund"
    page = ada.read(following)
    assert "Approved 1 gate. Your approval of 1 gate is recorded. More approvals are needed." in page
    assert "Passed over 1. bob skipped this gate: a duplicate (“Refund 480 on A3”)" in page


def test_an_outcome_is_told_in_the_words_of_its_gate(holdshort, console_user):
    @hs.action
    def order():
        raise TimeoutError

    holdshort.add_policy(effect="allow", match={"action": "order"})
    run, ada = holdshort.start(hs.workflow(lambda: [hs.ask("Which?"), order()], name="flow")), console_user()
    for verdict, given, said in [
        ("edit", {"value": "two\r\nlines"}, "ada answered this gate"),
        ("approve", {}, "ada said it did not happen at this gate"),
        ("edit", {"value": "PO-123"}, "ada said it happened at this gate"),
    ]:
        gate = run.gate
        ada.decide(gate, verdict, given, reason="looked")
        assert said in ada.read(f"/gates/{gate.id}/")
    assert run.output == ["two\nlines", "PO-123"]
    assert "edited<" not in ada.read("/gates/", tab="settled") + ada.read(f"/runs/{run.id}/", step=2)


def test_a_runs_page_credits_aborts_and_rollbacks_and_lists_its_childrens_effects(holdshort, console_user, world):
    def flow():
        return hs.gather([hs.spawn(shop.refund_order, order) for order in ("A1", "A2")])

    run, ada = holdshort.start(hs.workflow(flow)), console_user()
    paid = run.children[0]
    paid.gate.approve()
    run.abort("wrong customer", by="bob")
    page = ada.read(f"/runs/{run.id}/")
    assert "<b>bob</b> aborted the run: wrong customer" in page
    assert "Refund 480 on A1 <small>by" in page

    assert "Open the parent" in ada.read(f"/runs/{paid.id}/retry/", step=1)
    ada.send(ada.form(f"/runs/{paid.id}/rollback/?step=1", "confirm/"), mode="hard", reason="take it back")
    assert (paid.status, world.taken_back) == ("aborted", [("A1", Decimal(480))])

    alone = holdshort.start(shop.refund_order, "A3")
    alone.gate.approve()
    alone.rollback(1, "hard", by="bob")
    assert "Paused, as <b>bob</b> asked" in ada.read(f"/runs/{alone.id}/")


def test_the_memory_page_marks_an_edit_and_the_plan_offers_to_keep_it(holdshort, console_user, world):
    run, ada = holdshort.start(flows.counting, 2), console_user()
    run.retry(3, memory={"limit": "120"}, by="bob")
    run.send("go", "wrong", by="bob")
    left, edited = ada.read(f"/runs/{run.id}/memory/", at=2).split("Edited afterwards")
    assert (">limit<" in left, ">limit<" in edited, "edited in a retry" in edited) == (False, True, True)

    form = ada.form(f"/runs/{run.id}/rollback/?step=1", "confirm/")
    plan = run.rollback(1, "memory", dry_run=True)
    ada.send(form, keep=plan.edits[0].id, drop_events=plan.events[0].seq, reason="again")
    assert all(
        said in ada.preview for said in ("kept</span> <b>bob</b>’s value for the fact limit", "dropped</span> “go”")
    )
    run.resume()
    assert (run.waiting_on, run.memory) == ("event", {"limit": "120"})


class Refund(BaseModel):
    name: str
    amount: int
    _account: str = "none"


class Charge(Refund):
    pass


def rows():
    made = [Refund(name="alice", amount=100), Charge(name="bob", amount=200), Charge(name="alice", amount=100)]
    for at, row in enumerate(made):
        row._account = f"account {at}"
    return made


def told(items):
    return [(type(item).__name__, item.name, item.amount, item._account) for item in items]


BOB, TWIN = ("Charge", "bob", 100, "account 1"), ("Charge", "alice", 100, "account 2")
WITHOUT_FIRST = {"!item": ["1", "2"], ".1.amount": "100"}
# A new item of a union is typed as JSON, and any other in fields.
NEW_FOR_LAST = {"!item": ["0", "1", "n"], ".n": '{"name": "carol", "amount": 5}', ".n.name": "carol", ".n.amount": "5"}


def under(name, changes):
    return {name + key: text for key, text in changes.items()}


@pytest.mark.parametrize("annotation", [list[Refund | Charge], Any])
def test_a_row_never_takes_the_class_or_private_state_of_a_removed_one(holdshort, console_user, annotation):
    got, ada = [], console_user()
    order = hs.action(taking(annotation, lambda items: got.append(told(items))))
    run = holdshort.start(hs.workflow(lambda: [order(rows()) for _ in "123"], name="flow"))

    ada.decide(run.gate, "edit", under("arguments.item", WITHOUT_FIRST), reason="no alice")
    assert got == [[BOB, TWIN]]
    assert all(said in ada.preview for said in ("item[0]</b> removed", "item[1].amount</b> <del>200"))

    ada.decide(run.gate, "edit", under("arguments.item", NEW_FOR_LAST), reason="carol instead")
    if annotation is Any:
        assert "item.2: cannot be added here" in run.gate.why[0]
    else:
        assert got[1][2] == ("Refund", "carol", 5, "none")
        run.gate.edit({"item": [{"name": "bob", "amount": 100}]})  # as JSON, which cannot say which row this was
        assert got[2] == [("Refund", "bob", 100, "none")]


def test_rows_are_followed_through_two_edits_of_a_gate_and_through_retries(holdshort, console_user):
    got, ada, bob = [], console_user(), console_user("bob")
    holdshort.add_policy(effect="hold", quorum=2)
    order = hs.action(taking(list[Refund | Charge], lambda items: got.append(told(items))))

    @hs.step(keep_arguments=True)
    def look(items: list[Refund | Charge]) -> list[Refund | Charge]:
        got.append(told(items))
        hs.memory.put("rows", rows())
        return items

    @hs.workflow
    def flow():
        got.append(told(look(rows())))
        order(hs.memory.get("rows", rows()))

    run = holdshort.start(flow)
    ada.decide(run.gate, "edit", under("arguments.item", WITHOUT_FIRST), reason="no alice")
    bob.decide(run.gate, "edit", {"arguments.item!item": "1"}, reason="nor bob")
    ada.decide(run.gate, "approve")
    assert got[-1] == [TWIN]

    def retry(step, changes):
        got.clear()
        ada.send(ada.form(f"/runs/{run.id}/retry/?step={step}", "confirm/"), changes, reason="again")

    retry(2, under("memory.rows", WITHOUT_FIRST))
    assert told(run.memory["rows"]) == [BOB, TWIN]
    retry(1, under("arguments.items", WITHOUT_FIRST))
    assert got[0] == [BOB, TWIN]
    retry(1, {"replace_output": "on", "output!item": "1"})
    assert got[0] == [TWIN]
    retry(1, {"arguments.items!item": "1"})
    assert got[0] == [TWIN]


def test_a_number_is_never_rounded_by_a_form(holdshort, console_user):
    run, ada = (
        holdshort.start(hs.workflow(lambda: [hs.ask("A?", float), hs.ask("B?", Any)], name="flow")),
        console_user(),
    )
    assert "would be rounded" in response_text(ada.decide(run.gate, "edit", value="12345678901234567890.10"))
    ada.decide(run.gate, "edit", value="0.1")
    ada.decide(run.gate, "edit", value="12345678901234567890.10")
    assert run.output == [0.1, "12345678901234567890.10"]


def test_a_part_with_no_annotation_is_read_as_the_type_that_it_has(holdshort, console_user):
    got, ada, entry = [], console_user(), {"lines": [{"price": Decimal("1.50")}], "code": "1.50"}
    book = hs.action(taking(dict, got.append))
    run = holdshort.start_with(hs.workflow(lambda: book(entry), name="flow"), {}, memory={"limit": Decimal(5)})
    assert "price: " in response_text(ada.decide(run.gate, "edit", {"arguments.item.lines.0.price": "12o"}, reason="r"))
    ada.decide(run.gate, "edit", under("arguments.item.", {"lines.0.price": "1.234,50", "code": "1,5"}), reason="r")
    assert repr(got) == repr([{"lines": [{"price": Decimal("1234.50")}], "code": "1,5"}])

    ada.send(ada.form(f"/runs/{run.id}/retry/?step=1", "confirm/"), {"memory.limit": "5,50"}, reason="r")
    assert repr(run.memory) == repr({"limit": Decimal("5.50")})
