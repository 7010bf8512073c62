"""The checks of `holdshort doctor`. Each finding that is not `ok` comes with a remedy."""

import shutil
import sqlite3
import stat
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Literal, NamedTuple

from django.conf import settings

from holdshort.approvals.access import project
from holdshort.approvals.access.models import Role, User
from holdshort.approvals.alerts.models import AlertRule, Condition
from holdshort.approvals.audit import job, seals
from holdshort.approvals.audit.keys import Key
from holdshort.approvals.notifications.models import Channel
from holdshort.approvals.policies import sentences, store
from holdshort.runs.db import backend
from holdshort.runs.errors import RequestError
from holdshort.runs.models import WorkerProcess
from holdshort.runs.operations import catalogue
from holdshort.runs.workers import heartbeat, tasks
from holdshort.runtime import setup
from holdshort.runtime.config import Config

_MAX_SKEW = 5  # seconds
_MIN_FREE_BYTES = 500 * 2**20


class Finding(NamedTuple):
    level: Literal["ok", "advice", "problem"]
    topic: str
    said: str
    remedy: str = ""


def examine(config: Config) -> Iterator[Finding]:
    if not config.embedded:
        trouble = tasks.broker_trouble(config.redis_url)
        yield _check(trouble, "problem", "redis", "It answers.", "Start Redis, or correct HOLDSHORT_REDIS_URL.")
    try:
        pending = setup.pending(config)
    except RequestError as refusal:
        yield Finding(
            "problem", "database", str(refusal), "Start it, or correct HOLDSHORT_DATABASE_URL or HOLDSHORT_HOME."
        )
        return
    file = backend.sqlite_file()
    yield Finding("ok", "database", f"SQLite, in {file.parent}." if file else "PostgreSQL answers.")
    if file and has_wal_reset_bug(sqlite3.sqlite_version_info):
        said = (
            f"SQLite {sqlite3.sqlite_version} has the WAL-reset bug, unless your system's vendor has patched it: "
            "rarely, a write during a checkpoint corrupts the database."
        )
        remedy = (
            "Use a Python with SQLite 3.51.3 or later, or PostgreSQL. Until then, run `holdshort backup` regularly."
        )
        yield Finding("advice", "sqlite", said, remedy)
    lacking = f"{pending} have yet to be applied." if pending else ""
    yield _check(lacking, "problem", "migrations", "All are applied.", "Run `holdshort migrate`.")
    if not pending:
        yield from _check_health(config)
        yield from _check_oversight(config)


def has_wal_reset_bug(version: tuple[int, int, int]) -> bool:
    """Returns whether this SQLite lacks the fix of 3.51.3, which was also backported to 3.50.7 and 3.44.6."""
    return version < {(3, 44): (3, 44, 6), (3, 50): (3, 50, 7)}.get(version[:2], (3, 51, 3))


def _check_health(config: Config) -> Iterator[Finding]:
    for fault, remedy in backend.durability_problems():
        yield Finding("problem", "database", fault, remedy)
    if (file := backend.sqlite_file()) and (free := shutil.disk_usage(file.parent).free) < _MIN_FREE_BYTES:
        yield Finding("problem", "disk", f"Only {free // 2**20} MiB are free.", "Make room, or `holdshort prune`.")
    start = f"Run `holdshort {'serve' if config.embedded else 'worker'} --app APP`."
    start = "Run `python manage.py holdshort worker`." if config.in_project else start
    count = len(workers := heartbeat.alive())
    yield _check("" if count else "None is alive.", "problem", "workers", f"{count} alive.", start)
    if routes := heartbeat.unserved(heartbeat.served(), limit=10):
        yield Finding("problem", "workers", f"Runs are queued that no worker can take: {', '.join(routes)}.", start)
    for worker in workers:
        yield from _check_worker(worker)

    skew = abs((backend.now() - datetime.now(UTC)).total_seconds())
    off = f"This machine's is {skew:.0f} s from the database's, which Holdshort goes by." if skew > _MAX_SKEW else ""
    yield _check(off, "advice", "clocks", "They agree.", "Run NTP on both.")
    name = "SECRET_KEY" if config.in_project else "HOLDSHORT_SECRET_KEY"
    weak = f"{name} is short enough to guess." if len(settings.SECRET_KEY) < 50 else ""
    yield _check(weak, "problem", "keys", "The secret key is long enough.", "Set one of 50 random characters or more.")
    yield from _check_seals()


def _check_worker(worker: WorkerProcess) -> Iterator[Finding]:
    if stalled := worker.state.get("stalled"):
        said = f"{worker.id} holds runs that make no progress: {', '.join(stalled)}."
        remedy = "Look for a wait in the workflow's body, or on the database. Abort a run that stays so."
        yield Finding("problem", "workers", said, remedy)
    if left := worker.state.get("threads_left_behind"):
        said = f"{worker.id} has threads that were left behind: {left}."
        yield Finding("advice", "workers", said, "See their steps under Workers, and give their calls a time-out.")
    if blocked := worker.state.get("blocked_loop"):
        said = f"{blocked['task']} blocked the event loop of {worker.id}."
        yield Finding("advice", "workers", said, "Await its slow call, or make the step a plain def.")


def _check_seals() -> Iterator[Finding]:
    file = seals.key_file()
    if not file.exists():
        remedy = "A worker needs none. On a server, set HOLDSHORT_SEAL_KEY_FILE; the first to start makes the key."
        yield Finding("advice", "keys", f"There is no seal key at {file}.", remedy)
    elif file.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO):
        yield Finding("problem", "keys", "Others can read the seal key.", f"Run `chmod 600 {file}`.")
    else:
        try:
            seals.require_continuable(key := Key.read(file))
            yield Finding("ok", "keys", f"Seals are signed with {key.public}")
        except RequestError as refusal:
            yield Finding("problem", "keys", str(refusal), "Copy the key's file from the server that has been sealing.")
    if (verified := job.latest()) and verified.problem:
        yield Finding("problem", "audit", verified.problem, "Compare with a backup or an earlier export.")


def _check_oversight(config: Config) -> Iterator[Finding]:
    names = [row.name for row in catalogue.without_undo()]
    said = f"These actions cannot be undone: {', '.join(names)}." if names else ""
    yield _check(said, "advice", "undo", "Every action has one.", "Give each an `undo=`, or keep it held by a policy.")
    unattended = [rule for rule in store.rules() if rule.effect == "allow" or rule.on_deadline == "approve"]
    for rule in unattended:
        said = f"“{rule.name}” lets actions through unattended. {sentences.of(rule)}"
        yield Finding("advice", "policies", said, "Check its preview under Policies, and narrow it if need be.")
    if not unattended:
        yield Finding("ok", "policies", "Every action is held for a person.")

    rules = list(AlertRule.objects.filter(condition__in=(Condition.PAUSED, Condition.GATE_OPEN)))
    said = "" if any(rule.notify for rule in rules) else "No rule notifies a channel of long pauses."
    said = said if rules else "No rule watches for long pauses."
    yield _check(said, "advice", "alerts", "Long pauses are reported.", "Under Alerts, add a rule with a channel.")
    said = "" if Channel.objects.exists() else "There is none, so notifications show only in an open console."
    yield _check(said, "advice", "channels", "There is one at least.", "Add one under Settings, Notifications.")
    for channel in Channel.objects.exclude(error=""):
        yield Finding(
            "problem", "channels", f"“{channel.name}” is failing. {channel.error}", "Fix it, and send a test."
        )
    if not config.oidc and not User.objects.filter(role=Role.ADMIN, is_active=True).exists():
        remedy = "Run `holdshort user add NAME --role admin`."
        if project.roles():
            remedy = "Put someone in a group that HOLDSHORT['ROLES'] makes admin."
        yield Finding("advice", "users", "There is no admin.", remedy)
    if not config.embedded and not config.url.startswith("https:"):
        remedy = "Put the server behind a proxy with TLS, and set HOLDSHORT_URL to its address."
        yield Finding("advice", "address", "HOLDSHORT_URL is not an https address.", remedy)


def _check(fault: str, level: Literal["advice", "problem"], topic: str, good: str, remedy: str) -> Finding:
    """Returns a finding of this level if there is a `fault`, and otherwise an `ok` one that says `good`."""
    return Finding(level, topic, fault, remedy) if fault else Finding("ok", topic, good)
