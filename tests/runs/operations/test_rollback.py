import threading
from decimal import Decimal

import pytest

import holdshort as hs
from holdshort.approvals import run_operations
from holdshort.approvals.alerts.models import Alert
from tests.support.shop import assess, email, refund, refund_order
from tests.support.waits import until


@hs.workflow
def three_effects():
    refund("A1", assess("A1"))
    email("a")
    refund("A2", Decimal(2))


@pytest.fixture
def run(holdshort, world):
    holdshort.add_policy(effect="allow")
    return holdshort.start(three_effects)


def undone(world):
    return [order for order, _ in world.taken_back]


def test_memory_mode_rewinds_and_leaves_effects_standing(run, world):
    plan = run.rollback(1, "memory")
    assert [(change["key"], change["change"]) for change in plan.memory] == [("assessed", "removed")]
    assert (run.status, run.memory, run.steps) == ("paused", {}, [])
    run.resume()
    assert (run.status, len(world.paid), len(world.sent), world.taken_back) == ("completed", 2, 1, [])


def test_soft_mode_marks_effects_undone_and_calls_nothing(run, world):
    run.rollback(3, "soft")
    run.resume()
    assert ([order for order, _ in world.paid], len(world.sent), world.taken_back) == (["A1", "A2", "A2"], 2, [])


def test_hard_mode_compensates_newest_first_and_names_what_stands(run, world):
    plan = run.rollback(1, "hard", then="abort")
    assert plan.notes == ["“Email a” cannot be taken back, and stands."]
    assert (run.status, undone(world)) == ("aborted", ["A2", "A1"])
    run.rollback(1, "hard")
    assert undone(world) == ["A2", "A1"]


def test_an_aborted_run_is_compensated_with_the_arguments_that_ran(holdshort, world):
    run = holdshort.start(three_effects)
    run.gate.edit({"amount": 120})
    run.abort()
    run.rollback(1, "hard", then="abort")
    assert (run.status, world.taken_back) == ("aborted", [("A1", Decimal(120))])


def test_a_run_aborted_during_a_payment_has_that_payment_in_its_plan(holdshort, world):
    @hs.action(undo=lambda result: world.taken_back.append(result))
    def slow_payment():
        run_operations.abort(holdshort.user("ada"), "r", reason="stop")
        return "paid"

    run = holdshort.start_with(hs.workflow(lambda: (slow_payment(), email("a")), name="flow"), {}, id="r")
    run.gate.approve()
    assert (run.status, run.gate) == ("aborted", None)
    run.rollback(1, "hard", then="abort")
    assert world.taken_back == ["paid"]


@pytest.mark.parametrize(("point", "verdict"), [("before_undo", "approve"), ("after_undo", "skip")])
def test_a_worker_that_dies_in_a_hard_rollback_repeats_no_compensation_unasked(holdshort, run, world, point, verdict):
    holdshort.crash_at(point)
    run.rollback(1, "hard")
    assert (run.status, run.gate.kind, run.gate.title) == ("undoing", "undo_failed", "Undo: Refund 2 on A2")
    getattr(run.gate, verdict)("looked at the ledger")
    assert (run.status, undone(world)) == ("paused", ["A2", "A1"])


def test_undoing_can_be_stopped_and_the_rest_then_stands(holdshort, run, world):
    holdshort.crash_at("before_undo")
    run.rollback(1, "hard")
    run.gate.abort("leave it")
    assert (run.status, undone(world)) == ("paused", [])
    run.resume()
    assert (run.gate.kind, run.gate.title, len(world.paid)) == ("in_doubt", "Refund 2 on A2", 2)


def test_a_failed_compensation_is_tried_again_under_its_own_key(holdshort):
    def give_back(result):
        keys.append(hs.idempotency_key())
        if len(keys) == 1:
            raise ConnectionError("down")

    @hs.action(undo=give_back)
    def take():
        return hs.idempotency_key()

    keys, run = [], holdshort.start(hs.workflow(lambda: take(), name="flow"))
    run.gate.approve()
    own_key = run.output
    run.rollback(1, "hard")
    assert run.gate.context["error"]["message"] == "down"
    run.gate.approve("it is back up")
    assert (run.status, keys[0] == keys[1] != own_key) == ("paused", True)


def test_an_undo_that_ends_late_after_it_was_tried_again_raises_an_alarm(holdshort):
    answers = [threading.Event(), None]

    @hs.action(undo=lambda result: (answer := answers.pop(0)) and answer.wait(30), timeout=0.5)
    def take(): ...

    late, run = answers[0], holdshort.start(hs.workflow(lambda: take(), name="flow"))
    run.gate.approve()
    run.rollback(1, "hard")
    run.gate.approve("it surely was not undone")
    late.set()
    assert "went through late" in until(Alert.objects.first).message


def test_an_undo_that_ends_after_an_abort_raises_an_alarm(holdshort):
    late = threading.Event()

    @hs.action(undo=lambda result: late.wait(30), timeout=0.5)
    def take(): ...

    run = holdshort.start(hs.workflow(lambda: take(), name="flow"))
    run.gate.approve()
    run.rollback(1, "hard")
    run.abort("enough")
    late.set()
    assert "was undone after all" in until(Alert.objects.first).message


def test_a_workflow_undoes_its_own_effects_once_and_goes_on(holdshort, world):
    @hs.workflow
    def flow():
        three_effects()
        left = hs.undo("the order fell through")
        hs.sleep("1m")
        return left

    holdshort.add_policy(effect="allow")
    run = holdshort.start(flow)
    holdshort.advance("2m")
    assert (run.output, undone(world)) == (["Email a"], ["A2", "A1"])


@pytest.fixture
def paid_by_two(holdshort, world):
    holdshort.add_policy("big", effect="hold", groups=["finance"], quorum=2)
    for name in ("fay", "fin"):
        holdshort.add_user(name, groups=["finance"])
    run = holdshort.start(refund_order, "A7")
    run.gate.approve(by="fay")
    run.gate.approve(by="fin")
    return run


@pytest.mark.parametrize(
    "rewind",
    [
        lambda run, **more: run.rollback(1, "hard", **more),
        lambda run, **more: run.rollback(1, "soft", **more),
        lambda run, **more: run.retry(1, effects={2: "repeat"}, **more),
        lambda run, **more: run.retry(2, output={"id": "other"}, **more),
    ],
)
def test_touching_an_effect_needs_what_approving_it_needed(paid_by_two, world, rewind):
    run = paid_by_two
    assert rewind(run, by="fay", dry_run=True).needs == ["Policy “big” needs 1 approval from finance (it has 1 of 2)."]
    rewind(run, by="fay")
    assert (run.status, run.gate.kind, world.taken_back) == ("undoing", "rewind", [])
    run.gate.skip("leave it be")
    run.resume()
    assert (run.output, len(world.paid), world.taken_back) == ("r1", 1, [])


def test_a_second_approver_releases_the_rollback(paid_by_two, world):
    paid_by_two.rollback(1, "hard", then="abort", by="fay")
    paid_by_two.gate.approve(by="fin")
    assert (paid_by_two.status, undone(world)) == ("aborted", ["A7"])


def test_a_second_approver_releases_a_corrected_result(paid_by_two):
    paid_by_two.retry(2, output={"id": "other"}, by="outsider")
    paid_by_two.gate.approve(by="fay")
    paid_by_two.gate.approve(by="fin")
    assert paid_by_two.output == "other"


def test_a_rewind_that_leaves_effects_alone_needs_nobody_else(paid_by_two):
    paid_by_two.retry(1, by="outsider")
    assert paid_by_two.output == "r1"
