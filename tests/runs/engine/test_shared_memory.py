import asyncio
from decimal import Decimal

import pytest

import holdshort as hs
from holdshort.approvals import memory_queries
from holdshort.runs.engine import shared_memory
from holdshort.runs.engine.replay_check import check_replay
from holdshort.runs.errors import Conflict, Forbidden, Invalid

pytestmark = pytest.mark.once

rules = hs.memory.shared("rules")


@hs.step
def learn(key: str, value, fail: bool = False) -> None:
    rules.put(key, value)
    if fail:
        raise RuntimeError("after the write")


@hs.step
def look(key: str):
    return rules.get(key, "nothing")


@hs.workflow
def teach(key: str, value, fail: bool = False):
    learn(key, value, fail)
    return look(key)


@hs.workflow
async def teach_async(key: str, value, fail: bool = False):
    await learn.aio(key, value, fail)
    return await look.aio(key)


@hs.workflow
def teach_in_body(key: str, value):
    rules.put(key, value)
    return rules.get(key, "nothing")


@hs.workflow
async def teach_in_async_body(key: str, value):
    rules.put(key, value)
    return await look.aio(key)


@hs.workflow
def recall(key: str):
    return look(key), hs.wait_for("go")


TEACHERS = pytest.mark.parametrize("teacher", [teach, teach_async, teach_in_body, teach_in_async_body])


def versions(holdshort, key):
    return memory_queries.history(holdshort.user("operator"), "rules", key).items


@pytest.mark.both
def test_an_entry_outlives_its_run_with_its_type_and_knows_its_writer(holdshort):
    writer = holdshort.start(teach, "limit", Decimal("50.00"))
    reader = holdshort.start(recall, "limit")
    holdshort.start(teach, "limit", Decimal(60))
    reader.send("go")
    assert repr(reader.output) == "(Decimal('50.00'), None)"  # the replay did not ask the scope again
    first = versions(holdshort, "limit")[-1]
    assert (first.version, first.run, first.step, first.author, first.current) == (1, writer.id, 1, "step:learn", False)
    readers = memory_queries.readers(holdshort.user("operator"), first).items
    assert [(each.run, each.step) for each in readers] == [(reader.id, 1), (writer.id, 2)]


@TEACHERS
def test_a_run_reads_its_own_write(holdshort, teacher):
    assert holdshort.start(teacher, "tone", "formal").output == "formal"


def test_a_failed_step_writes_nothing(holdshort):
    assert holdshort.start(teach, "limit", 50, fail=True).status == "failed"
    assert holdshort.scope("rules").values == {}


@pytest.mark.both
@pytest.mark.parametrize("point", ["before_record", "after_step"])
def test_a_crash_leaves_one_version(holdshort, point):
    holdshort.crash_at(point)
    assert holdshort.start(teach, "limit", 50).output == 50
    assert len(versions(holdshort, "limit")) == 1


@pytest.mark.both
def test_an_async_step_can_use_a_scope_on_the_event_loop(holdshort):
    @hs.step
    async def bump() -> list[str]:
        rules.put("count", rules.get("count", 0) + 1)
        return [entry.key for entry in rules.search("count")]

    @hs.workflow
    async def bump_twice():
        return await asyncio.gather(bump.aio(), bump.aio())

    assert holdshort.start(bump_twice).output == [["count"], ["count"]]
    assert holdshort.scope("rules").values == {"count": 2}


def test_outside_a_run_a_scope_is_empty_and_keeps_nothing():
    rules.put("limit", 50)
    assert (rules.get("limit", 7), rules.search("limit")) == (7, [])


@pytest.mark.parametrize("scope", ["", " padded", "a\nb", "x" * 201, 42, None])
def test_a_bad_scope_is_refused(scope):
    with pytest.raises(Invalid, match="scope"):
        hs.memory.shared(scope)


@pytest.mark.parametrize("memory", [hs.memory, hs.memory.shared("rules")], ids=["own", "shared"])
def test_a_bad_key_query_or_kind_is_named(memory):
    with pytest.raises(Invalid, match=r"^key: "):
        memory.get(42)
    with pytest.raises(Invalid, match=r"^query: must be text, not NoneType"):
        memory.search(None)
    with pytest.raises(Invalid, match=r"^kind: must be one of fact, .*, not 'facts'"):
        memory.search("refunds", kind="facts")


# Lost updates


def interfering(holdshort, times):
    """Returns a workflow whose step adds one to a counter, while an operator adds 100 to it that many times."""
    left = iter(range(times))

    @hs.step
    def add_one() -> None:
        count = rules.get("count", 0)
        if next(left, None) is not None:
            holdshort.scope("rules").put("count", count + 100)
        rules.put("count", count + 1)

    return hs.workflow(lambda: add_one(), name="counting")


@pytest.mark.both
def test_a_step_whose_read_is_overtaken_is_called_again(holdshort):
    run = holdshort.start(interfering(holdshort, 2))
    assert (run.status, run.steps[0].attempts) == ("completed", 3)
    assert holdshort.scope("rules").values == {"count": 201}


def test_a_step_that_is_always_overtaken_ends_at_a_gate(holdshort, monkeypatch):
    monkeypatch.setattr(shared_memory, "MAX_CONFLICTS", 3)
    run = holdshort.start(interfering(holdshort, 99))
    assert (run.gate.kind, run.steps[0].attempts, holdshort.scope("rules").values) == ("drift", 4, {"count": 400})


@hs.workflow
def add_slowly():
    count = rules.get("count", 0)
    hs.wait_for("go")
    rules.put("count", count + 1)


@hs.workflow
async def add_slowly_async():
    count = rules.get("count", 0)
    await hs.wait_for.aio("go")
    await learn.aio("count", count + 1)


@pytest.mark.parametrize("workflow", [add_slowly, add_slowly_async])
@pytest.mark.parametrize(("verdict", "count"), [("edit", 2), ("approve", 1), ("skip", 1)])
def test_a_write_based_on_an_earlier_step_s_read_asks_before_it_loses_an_update(holdshort, workflow, verdict, count):
    first, second = holdshort.start(workflow), holdshort.start(workflow)
    first.send("go"), second.send("go")
    assert (second.gate.kind, second.gate.context["old"], second.gate.context["new"]) == ("drift", None, 1)
    getattr(second.gate, verdict)(reason="why")
    assert (second.status, holdshort.scope("rules").values) == ("completed", {"count": count})
    assert len(versions(holdshort, "count")) == (1 if verdict == "skip" else 2)


def test_overwriting_is_approved_only_for_the_version_that_was_shown(holdshort):
    run = holdshort.start(add_slowly)
    holdshort.scope("rules").put("count", 10)
    run.send("go")
    holdshort.scope("rules").put("count", 20)
    run.gate.approve("10 was a test")
    assert (run.gate.kind, run.gate.context["new"]) == ("drift", 20)


def test_an_action_whose_write_conflicts_is_not_called_again(holdshort):
    calls = []

    @hs.action
    def pay() -> str:
        calls.append(spent := rules.get("spent", 0))
        holdshort.scope("rules").put("spent", 5)
        rules.put("spent", spent + 1)
        return "paid"

    run = holdshort.start(hs.workflow(lambda: pay(), name="paying"))
    run.gate.approve()
    assert (run.steps[0].output, run.gate.kind) == ("paid", "drift")
    run.gate.skip()
    assert (run.output, calls, holdshort.scope("rules").values) == ("paid", [0], {"spent": 5})


# Policies


@TEACHERS
@pytest.mark.parametrize(("verdict", "seen"), [("approve", "formal"), ("edit", "warm"), ("skip", "nothing")])
def test_a_policy_holds_a_write_at_an_ordinary_gate(holdshort, teacher, verdict, seen):
    holdshort.add_policy(match={"memory": "rul*"}, effect="hold")
    run = holdshort.start(teacher, "tone", "formal")
    assert (run.status, run.gate.kind, run.gate.title) == ("waiting", "action", "Write tone to rules")
    assert holdshort.scope("rules").values == {}
    run.gate.edit({"value": "warm"}) if verdict == "edit" else getattr(run.gate, verdict)()
    assert (run.output, holdshort.scope("rules").values.get("tone", "nothing")) == (seen, seen)


@pytest.mark.parametrize("then", ["read", "spawn"])
def test_an_async_body_s_read_or_child_comes_after_its_held_write(holdshort, then):
    @hs.workflow
    async def teaching():
        rules.put("tone", "formal")
        return rules.get("tone") if then == "read" else (await hs.gather.aio([hs.spawn(look, "tone")]))[0]

    holdshort.add_policy(match={"memory": "rules"}, effect="hold")
    run = holdshort.start(teaching)
    assert (run.waiting_on, run.children) == ("gate", [])
    assert [finding.error for finding in check_replay(holdshort.workflows)] == [None]
    run.gate.edit({"value": "warm"})
    assert run.output == "warm"


@pytest.mark.both
def test_an_edit_of_a_held_write_keeps_its_types_and_cannot_move_it(holdshort):
    holdshort.add_policy(match={"memory": "rules"}, effect="hold", quorum=2)
    run = holdshort.start(teach, "limit", {"most": Decimal("50.00"), "days": (1, 2)})
    for moved in ({"scope": "other"}, {"key": "other"}):
        with pytest.raises(Invalid):
            run.gate.edit(moved)
    run.gate.edit({"value": {"most": "20.50", "days": [1, 2]}}, by="ada")
    assert holdshort.scope("rules").values == {}
    run.gate.approve(by="bob")
    assert run.output == {"most": Decimal("20.50"), "days": (1, 2)}


def test_an_edit_that_does_not_fit_the_value_s_type_opens_the_gate_again(holdshort):
    holdshort.add_policy(match={"memory": "rules"}, effect="hold")
    run = holdshort.start(teach, "limit", Decimal(50))
    run.gate.edit({"value": "plenty"})
    assert (run.gate.arguments["value"], holdshort.scope("rules").values) == (Decimal(50), {})
    assert "cannot be stored" in run.gate.why[0]


def test_policies_about_actions_and_about_scopes_do_not_meet(holdshort):
    holdshort.add_policy(match={}, effect="hold")
    holdshort.add_policy(match={"memory": "customer:*"}, effect="hold")
    holdshort.add_policy(match={"memory": "rules", "arguments": {"value": {"gt": 100}}}, effect="hold")
    assert holdshort.start(teach, "limit", 50).status == "completed"
    assert holdshort.start(teach, "limit", 500).status == "waiting"
    for match, effect in (({"memory": "rules"}, "allow"), ({"memory": "rules", "action": "pay"}, "hold")):
        with pytest.raises(Invalid):
            holdshort.add_policy(match=match, effect=effect)


def test_a_held_write_survives_an_abort_and_a_retry_and_is_dropped_by_a_rewind(holdshort):
    holdshort.add_policy(match={"memory": "rules"}, effect="hold")
    run = holdshort.start(teach, "tone", "formal")
    run.abort()
    run.retry()
    assert run.gate.arguments["value"] == "formal"
    run.retry(1, arguments={"value": "warm"})
    run.gate.approve()
    assert (run.output, len(versions(holdshort, "tone"))) == ("warm", 1)


def test_a_reviewed_step_writes_only_once_its_output_is_kept(holdshort):
    @hs.step(verify=lambda result: "no")
    def guess() -> int:
        rules.put("guess", 1)
        return 1

    run = holdshort.start(hs.workflow(lambda: guess(), name="guessing"))
    assert (run.gate.kind, holdshort.scope("rules").values) == ("review", {})
    run.gate.approve()
    assert (run.status, holdshort.scope("rules").values) == ("completed", {"guess": 1})


# Operators


def test_an_operator_cannot_write_what_a_policy_would_not_let_them_approve(holdshort):
    holdshort.add_policy(match={"memory": "rules"}, effect="hold", groups=["finance"])
    holdshort.add_user("ada", groups=["finance"])
    with pytest.raises(Forbidden, match="finance"):
        holdshort.scope("rules").put("limit", 1, by="bob")
    holdshort.scope("rules").put("limit", 2, by="ada")
    assert holdshort.scope("rules").values == {"limit": 2}


def test_an_operator_s_value_takes_the_types_of_the_one_before(holdshort):
    holdshort.start(teach, "limit", Decimal("50.00"))
    holdshort.scope("rules").put("limit", "20.50")
    assert holdshort.scope("rules").values == {"limit": Decimal("20.50")}


def test_a_version_is_retracted_only_once(holdshort):
    holdshort.start(teach, "limit", 50)
    holdshort.scope("rules").retract("limit", by="ada")
    with pytest.raises(Conflict, match="ada has retracted version 1"):
        holdshort.scope("rules").retract("limit", by="bob")


def test_labels_travel_with_an_entry_to_its_readers_and_its_later_versions(holdshort):
    @hs.step(sensitive="health")
    def read_chart() -> str:
        return "asthma"

    holdshort.start(hs.workflow(lambda: learn("chart", read_chart()), name="charting"))
    holdshort.scope("rules").put("chart", "mild asthma")
    assert [(each.labels, each.value) for each in versions(holdshort, "chart")] == [(["health"], "•••")] * 2
    assert holdshort.start(recall, "chart")._row.life.labels == ["health"]


def test_another_branch_s_read_or_write_does_not_hide_a_lost_update(holdshort):
    async def add_one():
        seen = await look.aio("k")
        await hs.wait_for.aio("go")
        await learn.aio("k", seen + 1)

    @hs.workflow
    async def twice():
        await asyncio.gather(add_one(), add_one())

    holdshort.scope("rules").put("k", 1)
    run = holdshort.start(twice)
    run.send("go"), run.send("go")
    assert (run.gate.kind, holdshort.scope("rules").values) == ("drift", {"k": 2})


def test_a_retraction_that_brings_a_version_back_needs_the_approvals_of_a_write(holdshort):
    scope = holdshort.scope("rules")
    scope.put("limit", 1_000_000), scope.put("limit", 10)
    holdshort.add_policy(match={"memory": "rules"}, effect="hold", groups=["finance"])
    with pytest.raises(Forbidden, match="would bring back version 1"):
        scope.retract("limit")
    scope.retract("limit", version=1), scope.retract("limit")
    assert scope.values == {}
