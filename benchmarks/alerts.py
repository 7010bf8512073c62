"""Alerts among 10,000 parked runs, while a destination that never answers has a message pending for each of them."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack
from statistics import median

from benchmarks.figures import Figure, show
from benchmarks.systems import MARKS
from holdshort.runtime import setup
from holdshort.runtime.config import Config
from tests.support.deployment import Deployment
from tests.support.receivers import Receiver
from tests.support.servers import Postgres, Redis
from tests.support.waits import until

PARKED = 10_000
PROBES = 5
THRESHOLD = 3  # seconds


def measure(live: Receiver, dead: Receiver) -> Iterator[Figure]:
    from holdshort.approvals import channel_usage
    from holdshort.approvals.access import accounts
    from holdshort.approvals.access.models import Role
    from holdshort.approvals.alerts import rules
    from holdshort.approvals.alerts.models import Alert
    from holdshort.approvals.gates.models import Gate
    from holdshort.approvals.notifications import channels, outbox
    from holdshort.approvals.notifications.models import ChannelKind
    from holdshort.approvals.policies import store
    from holdshort.runs.operations import start

    admin = accounts.add_user("admin", role=Role.ADMIN, actor="system")
    dead.answering.clear()
    for name, receiver in (("live", live), ("dead", dead)):
        channels.add(admin, name=name, kind=ChannelKind.WEBHOOK, target=receiver.url)
    store.add(admin, {"name": "all", "effect": "hold", "notify": ["dead"]})
    start.start("gated", {"steps": 0}, actor="starter")
    until(Gate.objects.exists)
    _multiply()
    assert outbox.pending("dead").count() == PARKED
    time.sleep(THRESHOLD)

    began = time.time()
    rule = rules.add(admin, {"name": "slow", "condition": "paused", "after": THRESHOLD, "notify": ["live", "dead"]})
    until(lambda: Alert.objects.filter(rule=rule).count() == PARKED)
    yield Figure(f"from saving a rule to {PARKED:,} alerts", time.time() - began, "s", at_most=2)
    until(lambda: live.posts)
    yield Figure("and to their digest at the live destination", live.posts[0].at - began, "s")
    assert [post.json["data"]["count"] for post in live.posts] == [PARKED]

    def probe(batch: str) -> tuple[float, float]:
        """Parks runs one by one, and measures the longest delay of an alert and of a gate's message."""
        late, told = [], []
        for number in range(PROBES):
            run = f"{batch}-{number}"
            start.start("gated", {"steps": 0}, actor="starter", id=run)
            alert = until(Alert.objects.filter(run=run).first)
            late.append(time.time() - alert.since.timestamp() - THRESHOLD)
            [arrived] = [post.at for post in live.posts if post.json["data"].get("gate", {}).get("run") == run]
            told.append(arrived - alert.since.timestamp())
        return max(late), max(told)

    store.change(admin, "all", {"notify": ["live", "dead"]}, partly=True)
    late, told = probe("with")
    assert dead.posts
    yield Figure(f"from a threshold to its alert, worst of {PROBES}", late, "s", at_most=2)
    yield Figure("from a gate to its message, worst, beside the dead one", told, "s", at_most=2)
    yield from _costs()

    store.change(admin, "all", {"notify": ["live"]}, partly=True)
    rules.change(admin, "slow", {"notify": ["live"]}, partly=True)
    channel_usage.delete(admin, "dead")
    yield Figure("the same with no dead destination", probe("without")[1], "s")


def _multiply() -> None:
    """Copies the one parked run's rows, which takes seconds where real runs would take minutes."""
    from holdshort.approvals.gates.models import Gate
    from holdshort.approvals.notifications.models import Delivery
    from holdshort.runs.models import Run

    names = [f"parked-{number}" for number in range(1, PARKED)]
    run, gate, delivery = (table.objects.values().get() for table in (Run, Gate, Delivery))
    Run.objects.bulk_create((Run(**run | {"id": name, "root": name}) for name in names), 500)
    Gate.objects.bulk_create((Gate(**gate | {"id": name, "run_id": name}) for name in names), 500)
    Delivery.objects.bulk_create((Delivery(**delivery | {"id": None, "key": name}) for name in names), 500)


def _costs() -> Iterator[Figure]:
    """Measures the three jobs that alerts add to each round of the sweeper, with 10,000 alerts firing."""
    from holdshort.approvals.alerts import notices as alert_notices
    from holdshort.approvals.alerts.evaluator import AlertEvaluator
    from holdshort.approvals.notifications import delivery as outbox_delivery
    from holdshort.runs.operations import start

    def round_of(watch: AlertEvaluator) -> float:
        began = time.perf_counter()
        for job in (watch, alert_notices.announce_due, outbox_delivery.Dispatcher()):
            job()
        return (time.perf_counter() - began) * 1000

    def after_a_start(watch: AlertEvaluator) -> float:
        start.start("chain", {"steps": 0}, actor="starter")
        return round_of(watch)

    watch = AlertEvaluator()
    yield Figure("a round when nothing has moved, median", median(round_of(watch) for _ in range(50)), "ms")
    yield Figure("a round when a run has moved, median", median(after_a_start(watch) for _ in range(20)), "ms")
    yield Figure(
        "a round over everything, as every 15 s, median", median(round_of(AlertEvaluator()) for _ in range(9)), "ms"
    )


def run(kind: str) -> int:
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="holdshort-bench-"))
        servers = {"postgres": Postgres, "redis": Redis} if kind == "cluster" else {}
        started = {name: stack.enter_context(server()) for name, server in servers.items()}
        apps, env = ["benchmarks.systems.holdshort_flows"], {MARKS: f"{folder}/marks"}
        deployment = stack.enter_context(Deployment(folder, apps=apps, env=env, **started)).start()
        config = Config.from_environment({name: str(value) for name, value in deployment.env.items()})
        setup.configure(config)
        if not config.embedded:
            from holdshort.runtime.broker import Sender

            Sender(config.redis_url).start()
        print(f"alerts  {kind}:", flush=True)
        return show("alerts", measure(stack.enter_context(Receiver()), stack.enter_context(Receiver())))


if __name__ == "__main__":
    if sys.argv[1:]:
        sys.exit(run(sys.argv[1]))
    # A process can set Django up only once.
    sys.exit(
        max(subprocess.call([sys.executable, "-m", "benchmarks.alerts", kind]) for kind in ("embedded", "cluster"))
    )
