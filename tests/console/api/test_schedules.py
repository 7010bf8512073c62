import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

import holdshort as hs
from holdshort.approvals.access import accounts
from holdshort.approvals.audit import retention
from holdshort.approvals.schedules import firing
from holdshort.runs.db import backend
from holdshort.runs.db.clock import clock
from holdshort.runs.errors import Forbidden
from holdshort.runs.models import Run
from tests.console.client import ConsoleClient

pytestmark = pytest.mark.once


@hs.action
def pay(amount: int) -> int:
    return amount


@hs.workflow
def report(region: str = "all", copies: int = 1):
    return region


@hs.workflow
def payday(again: bool = True):
    if again:
        hs.continue_as_new(again=False)
    return hs.gather([hs.spawn(pay, 5)])


@hs.workflow
def checkup(illness: str):
    hs.memory.put("chart", illness, sensitive=True)


@pytest.fixture(autouse=True)
def deployed(holdshort):
    for workflow in (report, payday, checkup):
        holdshort.deploy(workflow)


def add(caller, **parts):
    answer = caller.post("/schedules", **{"name": "s", "workflow": "report"} | parts)
    assert answer.status_code == 201, answer.text
    return answer.json()


def set_clock(moment):
    clock.ahead += datetime.fromisoformat(moment) - clock.now()


def started(zone="UTC"):
    """The time for which each run was started, as its id says."""
    ids = Run.objects.filter(schedule__isnull=False, generation=1).order_by("created_at").values_list("id", flat=True)
    return [f"{datetime.fromisoformat(id.split('-')[1]).astimezone(ZoneInfo(zone)):%d %H:%M}" for id in ids]


def alarms(caller):
    return [alert["sentence"] for alert in caller.items("/alerts", status="firing")]


def test_a_schedule_is_said_in_words_fires_and_each_change_is_audited(ada, holdshort):
    set_clock("2031-01-03T07:00Z")  # a Friday
    made = add(ada, cron=" 0  9 * * mon-fri", timezone="europe/berlin", input={"region": "north"})
    assert made["sentence"].startswith("Starts report at 09:00 on Monday through Friday (Europe/Berlin).")
    assert made["next_times"] == [f"2031-01-0{day}T08:00:00Z" for day in (3, 6, 7)]
    holdshort.advance("2h")
    (run,) = ada.items("/runs")
    assert (run["output"], run["started_by"], run["schedule"]) == ("north", "ada", made["id"])

    assert ada.send("POST", "/schedules/s/pause").json()["next_times"] == []
    holdshort.advance("3 days")
    assert ada.post("/schedules/s/run").status_code == 201
    assert ada.post("/schedules/s/resume", reason="mended").json()["next_times"][0] == "2031-01-07T08:00:00Z"
    changed = ada.send("PATCH", "/schedules/s", {"every": "1h30", "version": 1}).json()
    assert (changed["cron"], changed["every"], len(changed["last_runs"])) == (None, "1 h 30 min", 2)
    assert "every from unset to 1 h 30 min" in ada.send("DELETE", "/schedules/s?version=1").json()["detail"]
    assert ada.send("DELETE", "/schedules/s").status_code == 204
    holdshort.advance("3 days")
    assert (started(), alarms(ada)) == (["03 08:00", "06 09:00"], [])
    said = [entry["sentence"].split()[:2] for entry in ada.items("/audit", q="schedule", run="system")]
    assert said == [["ada", verb] for verb in ("deleted", "changed", "resumed", "ran", "paused", "added")]


@pytest.mark.parametrize("days", ["1-31 * MON", "1/1 * MON", "1 * 0-7", "1 * SUN-SAT", "15 * 1-7"])
def test_a_line_of_which_either_day_field_has_every_day_is_said_to_fire_every_day(ada, days):
    set_clock("2031-01-07T00:00Z")
    made = add(ada, cron=f"0 9 {days}")
    assert made["next_times"] == [f"2031-01-0{day}T09:00:00Z" for day in (7, 8, 9)]
    assert made["sentence"].startswith("Starts report at 09:00 every day (UTC).")


@pytest.mark.parametrize(
    ("night", "parts", "hours", "local"),
    [
        ("2031-03-29", {"cron": "0,30 2 * * *"}, 30, ["30 03:00", "31 02:00", "31 02:30"]),
        ("2031-10-25", {"cron": "30 2 * * *"}, 30, ["26 02:30", "27 02:30"]),
        ("2031-10-25", {"cron": "30 * * * *"}, 4, ["26 01:30", "26 02:30", "26 02:30", "26 03:30"]),
        ("2031-10-25", {"every": "1 day"}, 25, ["27 00:00"]),
    ],
)
def test_times_across_daylight_saving_changes(ada, holdshort, night, parts, hours, local):
    set_clock(f"{night}T23:00Z")
    add(ada, timezone="Europe/Berlin", **parts)
    holdshort.advance(f"{hours}h")
    assert started("Europe/Berlin") == local


def test_a_time_is_not_repeated_after_the_clock_is_set_back_or_in_a_repeated_hour(ada, holdshort):
    set_clock("2031-10-26T00:20Z")
    add(ada, cron="30 2 * * *", timezone="Europe/Berlin")
    for moment in ("00:20", "00:10", "01:10"):  # the last is 02:10 for the second time
        set_clock(f"2031-10-26T{moment}Z")
        ada.post("/schedules/s/pause"), ada.post("/schedules/s/resume")
        holdshort.advance("30m")
    assert started() == ["26 00:30"]


@pytest.mark.parametrize(
    ("parts", "hours", "missed"),
    [
        ({"cron": "0 * * * *"}, ["05"], True),
        ({"cron": "0 1 * * *"}, [], True),
        ({"cron": "0 * * * *", "catch_up": "3h"}, ["03", "04", "05"], True),
        ({"cron": "0 */2 * * *", "catch_up": "1 day"}, ["02", "04"], False),
    ],
)
def test_after_an_outage_times_are_made_up_or_raise_an_alarm(ada, holdshort, parts, hours, missed):
    set_clock("2031-01-01T00:30Z")
    add(ada, overlap="queue", **parts)
    set_clock("2031-01-01T05:30Z")
    holdshort.work()
    assert started() == [f"01 {hour}:00" for hour in hours]
    assert ["missed its times from 2031-01-01 01:00" in alarm for alarm in alarms(ada)] == [True] * missed


@pytest.mark.both
def test_many_sweepers_start_one_run_for_each_time(ada):
    set_clock("2031-01-01T00:00:30Z")
    add(ada, cron="* * * * *", overlap="allow", catch_up="1h")
    clock.ahead += timedelta(minutes=20)
    together = threading.Barrier(6)

    def sweep(_):
        together.wait()
        while firing.sweep():
            pass
        backend.disconnect()

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(sweep, range(6)))
    assert sorted(started()) == [f"01 00:{minute:02}" for minute in range(1, 21)]


@pytest.mark.both
@pytest.mark.parametrize(("overlap", "runs", "gates"), [("skip", 1, 1), ("queue", 3, 1), ("allow", 3, 3)])
def test_overlaps_follow_a_run_through_its_generations(ada, holdshort, overlap, runs, gates):
    add(ada, workflow="payday", every="1h", overlap=overlap)
    holdshort.advance("190m")
    opened = ada.items("/gates", status="open")
    assert (len(started()), len(opened), alarms(ada)) == (runs, gates, [])
    assert bool(ada.get("/schedules/s").json()["last_missed"]) == (overlap == "skip")
    assert ada.post("/schedules/s/run").status_code == (409 if overlap == "skip" else 201)
    if overlap == "queue":
        first, second, *_ = Run.objects.filter(waits_on="turn").order_by("created_at")
        ada.post(f"/gates/{opened[0]['id']}/decision", verdict="approve")
        assert [holdshort.run(run.id).waiting_on for run in (first, second)] == [None, "turn"]
        ada.send("DELETE", "/schedules/s")
        assert [holdshort.run(run.id).current.status for run in (first, second)] == ["waiting", "aborted"]


@pytest.mark.both
def test_nobody_who_had_a_hand_in_a_schedule_can_approve_for_its_runs(ada, caller, holdshort):
    holdshort.add_policy(match={}, effect="hold", allow_starter=False)
    add(ada, workflow="payday", every="1h")
    caller("bob").send("PATCH", "/schedules/s", {"every": "2h"})
    ada.post("/schedules/s/pause"), caller("cy").post("/schedules/s/resume")
    run = holdshort.run(caller("dee").post("/schedules/s/run").json()["id"]).current.children[0]
    assert ada.items("/gates", mine=True) == []
    for name in ("ada", "bob", "cy", "dee"):
        with pytest.raises(Forbidden, match="this run"):
            run.gate.approve(by=name)
    run.gate.approve(by="eve")
    run.retry(1, effects={1: "repeat"}, by="ada")
    assert run.gate.kind == "rewind"


def test_a_schedule_that_cannot_start_its_run_raises_one_alarm_for_its_team_alone(ada, caller, holdshort):
    add(ada, every="1h", input={"region": "north"})

    @hs.workflow(name="report")
    def changed(region: int): ...

    holdshort.deploy(changed)
    holdshort.advance("150m")
    (alarm,) = ada.items("/alerts")
    assert alarm["sentence"].endswith(
        "could not start its run. Its input.region no longer fits report. Change the input"
    )
    ada.post(f"/alerts/{alarm['id']}/acknowledge")

    holdshort.deploy(hs.workflow(report.function, team="finance"))
    holdshort.advance("1h")
    fay = caller("fay", groups=["finance"])
    assert (ada.items("/schedules"), alarms(ada), started()) == ([], [], [])
    assert "The team of report has changed" in alarms(fay)[0]
    assert ada.post("/schedules", name="t", workflow="report", every="1h").status_code == 403
    assert fay.send("PATCH", "/schedules/s", {}).json()["team"] == "finance"
    holdshort.advance("1h")
    accounts.change_user("fay", groups=[], actor="system")
    holdshort.advance("5h")
    assert [run.team for run in Run.objects.all()] == ["finance"]
    assert "is paused: fay, who last saved" in alarms(caller("root", "admin"))[0]


def test_a_run_that_no_worker_takes_raises_an_alarm_at_the_next_time(ada):
    add(ada, every="1h")
    for _ in range(2):
        clock.ahead += timedelta(hours=1)
        firing.sweep()
    assert "No live worker can take its earlier run" in alarms(ada)[0]


def test_the_input_is_masked_with_its_runs_also_once_they_are_pruned(ada, holdshort, own_seal_key):
    add(ada, workflow="checkup", every="1h", input={"illness": "asthma"})
    holdshort.advance("61m")
    assert ada.get("/schedules/s").json()["input"] == {"illness": "•••"}
    holdshort.deploy(hs.workflow(lambda illness: illness, name="echo"))
    assert ada.send("PATCH", "/schedules/s", {"workflow": "echo"}).status_code == 403
    retention.prune([retention.one(Run.objects.get().id)], actor="system")
    assert ada.get("/schedules/s").json()["masked"]
    run = ada.post("/schedules/s/run").json()
    assert (run["status"], run["input"]) == ("queued", {"illness": "•••"})
    ada.post(f"/runs/{run['id']}/reveal")
    assert ada.get("/schedules/s").json()["input"] == {"illness": "asthma"}


def test_the_form_adds_a_schedule_and_a_change_keeps_the_rest(ada, holdshort):
    otto = ConsoleClient(holdshort, "otto", "operator", ())
    form = otto.form("/schedules/new/?workflow=report", "save/")
    otto.send(form, {"input.region": "north"}, name="s", cron="@daily")
    otto.send(otto.form("/schedules/s/", "save/"), overlap="queue")
    saved = ada.get("/schedules/s").json()
    assert (saved["input"], saved["cron"], saved["overlap"]) == ({"region": "north"}, "0 0 * * *", "queue")
    assert "Starts report at 00:00 every day (UTC)" in otto.read("/schedules/")


def test_bad_input_is_refused_with_its_cause(ada):
    add(ada, name="taken", every="1h")
    causes = [
        ({"cron": "0 9 * *"}, "cron: needs five fields"),
        ({"cron": "0 0 9 * * *"}, "For seconds, use every"),
        ({"cron": "0 25 * * *"}, "the hour of '0 25 * * *' cannot be read. It takes 0 to 23"),
        ({"cron": "0 0 32 * *"}, "the day-of-month of"),
        ({"cron": "*/90 * * * *"}, "the minute of '*/90 * * * *' has a step of 90, but starts again after 60"),
        ({"cron": "0 0 1,2/45 * *"}, "has a step of 45, but starts again after 31"),
        ({"cron": "0 9 * * SAT-SUN"}, "A range must ascend"),
        ({"cron": "0 0 30 2 *"}, "would never fire"),
        ({"cron": "0 0 */31 * MON#2"}, "would never fire"),
        ({"cron": "0 0 * * \0"}, "the day-of-week of"),
        ({"cron": "@daily", "timezone": "Berlin"}, "Did you mean Europe/Berlin?"),
        ({"cron": "@daily", "timezone": "+02:00"}, "timezone: there is no time zone"),
        ({"cron": "@daily", "every": "1h"}, "either cron"),
        ({}, "either cron"),
        ({"every": "5"}, "every: "),
        ({"every": "0s"}, "at least a second"),
        ({"every": "1h", "catch_up": "a while"}, "catch_up: must be a duration"),
        ({"every": "1h", "overlap": "maybe"}, "overlap: "),
        ({"every": "1h", "input": {"region": 7}}, "input.region: "),
        ({"every": "1h", "workflow": "reprot"}, "Did you mean 'report'?"),
        ({"every": "1h", "name": "7"}, "taken for an id"),
        ({"every": "1h", "name": "taken"}, "is taken"),
    ]
    answers = [(ada.post("/schedules", **{"name": "s", "workflow": "report"} | body), cause) for body, cause in causes]
    assert [(a.status_code, a.text) for a, cause in answers if cause not in a.json().get("detail", "")] == []
    assert len(ada.items("/schedules")) == 1
