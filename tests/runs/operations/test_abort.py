import pytest
from django.test.utils import CaptureQueriesContext

import holdshort as hs
from holdshort.approvals.alerts.models import Alert
from holdshort.console.api import schemas
from holdshort.runs.db import backend
from holdshort.runs.journal import store
from holdshort.runs.models import Run
from holdshort.runs.operations import abort
from holdshort.runs.state.recall import MemoryReader


@hs.workflow
def await_turn(number: int) -> None:
    hs.wait_for("go")


@hs.workflow
def fan_out(count: int) -> None:
    hs.map(await_turn, range(count))


def test_aborting_a_map_makes_no_query_of_the_orm_for_each_child(holdshort):
    def queries(count):
        run = holdshort.start(fan_out, count=count)
        with CaptureQueriesContext(backend.get_connection()) as made:
            abort.abort(run.id, reason="enough", actor="ada")
        assert Run.objects.filter(root=run.id, status="aborted").count() == count + 1
        return len(made)

    assert queries(2) == queries(12)


def abort_the_run(*_, **__):
    abort.abort(Run.objects.get().id, reason="it hangs", actor="ada")


def paying(holdshort, call=list, **options):
    @hs.action(title="Pay {amount}", **options)
    def pay(amount: int) -> str:
        call()
        return "receipt"

    @hs.workflow
    def pay_and_undo() -> None:
        pay(5)
        hs.undo("not needed")

    holdshort.add_policy(effect="allow")
    return holdshort.start(pay_and_undo)


def time_out():
    raise TimeoutError


def alarms():
    return [alarm.message for alarm in Alert.objects.all()]


MAY_BE_DONE = "“Pay 5” may have gone through: its run was aborted during the call"


def test_an_abort_that_ends_with_a_rescue_raises_an_alarm_and_counts_the_attempt(holdshort):
    holdshort.crash_at("after_effect")
    run = paying(holdshort, abort_the_run)

    assert (run.status, alarms()) == ("aborted", [MAY_BE_DONE])
    history = store.history(run.id)
    assert schemas.Step.of(MemoryReader(history, {}), history.steps[0]).attempts == 1


def test_an_action_that_fails_after_an_abort_raises_an_alarm(holdshort):
    run = paying(holdshort, lambda: (abort_the_run(), time_out()))
    assert (run.status, alarms()) == ("aborted", [MAY_BE_DONE])


def test_an_action_that_returns_after_an_abort_raises_no_alarm(holdshort):
    assert (paying(holdshort, abort_the_run).status, alarms()) == ("aborted", [])


@pytest.mark.parametrize("at_the_gate", [True, False])
def test_a_doubt_that_a_gate_has_shown_raises_no_alarm(holdshort, at_the_gate):
    run = paying(holdshort, time_out)
    (run.gate if at_the_gate else run).abort("we will ask the bank")
    assert (run.status, alarms()) == ("aborted", [])


def test_an_abort_during_an_undo_that_does_not_finish_raises_an_alarm(holdshort):
    holdshort.crash_at("after_undo")
    run = paying(holdshort, undo=abort_the_run)
    assert (run.status, alarms()) == (
        "aborted",
        ["“Pay 5” may not have been undone: its run was aborted during the undo"],
    )


def test_an_abort_during_an_undo_that_fails_raises_an_alarm(holdshort):
    run = paying(holdshort, undo=lambda result, amount: (abort_the_run(), time_out()))
    assert (run.status, alarms()) == (
        "aborted",
        ["“Pay 5” may not have been undone: its run was aborted during the undo"],
    )
