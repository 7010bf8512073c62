import pytest

import holdshort as hs
from tests.support.shop import email


@hs.step(fresh_for="15m", still_holds=lambda old, new: abs(new - old) <= 1)
def price(item: str) -> int: ...


@hs.action
def buy(item: str, at: int) -> int:
    return at


@hs.action(relies_on=price)
def confirm() -> None: ...


@hs.workflow
def purchase():
    return buy("tea", price("tea"))


def after_an_hour(holdshort, workflow, *prices):
    stub = holdshort.stub(price, returns=list(prices))
    run = holdshort.start(workflow)
    holdshort.advance("1h")
    run.gate.approve()
    return run, stub.calls


def test_a_fresh_fact_is_not_fetched_again(holdshort):
    stub = holdshort.stub(price, returns=[10, 99])
    run = holdshort.start(purchase)
    holdshort.advance("14m")
    run.gate.approve()
    assert (run.output, len(stub.calls)) == (10, 1)


def test_an_expired_fact_that_still_holds_lets_the_approved_arguments_run(holdshort):
    run, calls = after_an_hour(holdshort, purchase, 10, 11)
    assert (run.output, calls) == (10, [{"item": "tea"}] * 2)


@pytest.mark.parametrize(("verdict", "output"), [("approve", 10), ("skip", hs.Skipped("why", "operator"))])
def test_a_price_that_changed_stops_the_purchase(holdshort, verdict, output):
    run, calls = after_an_hour(holdshort, purchase, 10, 20)
    assert (run.gate.kind, run.gate.context["old"], run.gate.context["new"]) == ("drift", 10, 20)
    getattr(run.gate, verdict)("why")
    assert (run.output, len(calls)) == (output, 2)


def test_redo_takes_the_new_price_to_a_new_gate(holdshort):
    run, _ = after_an_hour(holdshort, purchase, 10, 20)
    run.gate.edit(reason="take the new price")
    assert (run.gate.kind, run.gate.arguments["at"]) == ("action", 20)
    run.gate.approve()
    assert run.output == 20


def test_a_check_that_fails_is_drift_too(holdshort):
    run, _ = after_an_hour(holdshort, purchase, 10, ConnectionError("down"))
    assert (run.gate.kind, run.gate.context["error"]["message"]) == ("drift", "down")


def test_a_fact_guards_the_next_action_and_later_ones_only_if_they_name_it(holdshort, world):
    @hs.workflow
    def flow():
        buy("tea", price("tea"))
        email("a")
        confirm()

    holdshort.stub(price, returns=[10, 20])
    run = holdshort.start(flow)
    run.gate.approve()
    holdshort.advance("1h")
    run.gate.approve()
    run.gate.approve()
    assert (len(world.sent), run.gate.kind, run.gate.action) == (1, "drift", "confirm")


def test_a_fact_guards_children_and_their_redo_rewinds_the_parent(holdshort):
    @hs.workflow
    def flow():
        return hs.gather([hs.spawn(buy, "tea", price("tea"))])

    run, _ = after_an_hour(holdshort, flow, 10, 20)
    assert (run.gate.kind, run.gate.run_id) == ("drift", run.children[0].id)
    run.gate.edit(reason="take the new price")
    run.gate.approve()
    assert run.output == [20]


@hs.action(relies_on=price)
def order(item: str, at: int) -> int:
    return at


def each_of_several():
    prices = {item: price(item) for item in ("tea", "milk")}
    email("a")
    return order("tea", prices["tea"])


def in_a_child_after_another_action():
    at = price("tea")
    email("a")
    return hs.gather([hs.spawn(order, "tea", at)])[0]


def fetched_by_a_child():
    email("a")
    return buy("tea", hs.map(price, ["tea"])[0])


@pytest.mark.parametrize("flow", [each_of_several, in_a_child_after_another_action, fetched_by_a_child])
def test_a_fact_guards_its_action_wherever_either_runs(holdshort, world, monkeypatch, flow):
    prices = {"tea": 10, "milk": 1}
    monkeypatch.setattr(price, "function", lambda item: prices[item])
    run = holdshort.start(hs.workflow(flow))
    run.gate.approve()
    prices["tea"] = 99
    holdshort.advance("1h")
    run.gate.approve()
    assert (run.gate.kind, run.gate.context["new"]) == ("drift", 99)
    run.gate.edit(reason="take the new price")
    run.gate.approve()
    assert (run.output, len(world.sent)) == (99, 1)
