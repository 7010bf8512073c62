"""Evaluates the alert rules, several times a second in every process.

A run's state changes only with an entry, so the evaluator follows the end of the journal and rechecks only the runs
with new entries. For the others it remembers, for each rule, when the oldest match without an alert began. This only
saves work: every write is decided again under the lock, so any number of evaluators may run at once.
"""

from collections.abc import Collection
from datetime import datetime, timedelta

from django.db.models import BooleanField, ExpressionWrapper, Min, Q

from holdshort.approvals.alerts import conditions, transitions
from holdshort.approvals.alerts.models import Alert, AlertRule, Condition
from holdshort.runs.db import backend, statements
from holdshort.runs.db.clock import clock
from holdshort.runs.enums import SYSTEM
from holdshort.runs.labels import RUNS
from holdshort.runs.models import JournalEntry

_CHECK_ALL_EVERY = timedelta(seconds=15)  # a full check, in case a shortcut missed something
_CHECK_WORKERS_EVERY = timedelta(seconds=0.5)
_COMMITS_WITHIN = timedelta(seconds=2)
_MAX_ENTRIES, _MAX_RUNS = 5000, 500


class AlertEvaluator:
    def __init__(self) -> None:
        self._seen: tuple[int, str] | None = None  # an entry's id and hash
        self._rules: list[AlertRule] = []
        self._oldest: dict[int, datetime | None] = {}
        self._checked_all_at = self._checked_workers_at = datetime.fromisoformat("2000-01-01T00:00Z")

    def __call__(self) -> bool:
        try:
            self._evaluate(clock.now())
        except BaseException:
            self._seen = None  # some of the entries that were read have not been evaluated
            raise
        return False

    def _evaluate(self, now: datetime) -> None:
        changed = self._changed_runs(now)
        if changed is None or abs(now - self._checked_all_at) >= _CHECK_ALL_EVERY:
            changed, self._rules, self._oldest, self._checked_all_at = None, list(AlertRule.objects.all()), {}, now
        alerted = _rules_with_alerts(changed)
        workers_due = changed is None or abs(now - self._checked_workers_at) >= _CHECK_WORKERS_EVERY
        for rule in self._rules:
            if rule.condition != Condition.NO_WORKER:
                self._evaluate_rule(rule, changed, has_alerts=rule.id in alerted)
            elif workers_due:
                self._checked_workers_at = now
                _evaluate_workers(rule.id)

    def _changed_runs(self, now: datetime) -> set[str] | None:
        """Returns the runs with new entries, or None if everything should be checked, as when a rule has changed."""
        if (seen := self._seen) and seen == _end():
            return set()
        # This is cheaper than reading and parsing each entry's time.
        recent = ExpressionWrapper(Q(at__gt=now - _COMMITS_WITHIN), BooleanField())
        journal = JournalEntry.objects.order_by("id").values_list("id", "hash", "run", recent)
        entries = list(journal.filter(id__gte=seen[0])[:_MAX_ENTRIES]) if seen else []
        if not (seen and 0 < len(entries) < _MAX_ENTRIES and entries[0][:2] == seen):
            self._seen = _end()
            return None if self._seen or seen or not self._rules else set()
        for id, hash, _, is_recent in entries[1:]:
            if id != seen[0] + 1 and is_recent:
                break  # on PostgreSQL the missing entry may yet commit, so read from here again
            seen = self._seen = (id, hash)
        runs = {entry[2] for entry in entries[1:]}
        return None if SYSTEM in runs or len(runs) > _MAX_RUNS else runs

    def _evaluate_rule(self, rule: AlertRule, changed: Collection[str] | None, *, has_alerts: bool) -> None:
        if has_alerts and transitions.ended(rule, changed).exists():
            with transitions.changing():
                if current := _current(rule):
                    transitions.resolve(transitions.ended(current, changed))
        oldest = self._oldest.get(rule.id)
        if changed is None or changed:
            began = transitions.unalerted(rule, changed).aggregate(first=Min("began"))["first"]
            oldest = min(filter(None, (oldest, began)), default=None)
        if oldest and oldest + rule.after <= clock.now():
            waiting = transitions.unalerted(rule).filter(began__gte=oldest)
            if changed is not None:  # the match may have ended since, or another evaluator may have raised its alert
                oldest = waiting.aggregate(first=Min("began"))["first"]
            if oldest and oldest + rule.after <= clock.now():
                with transitions.changing():
                    if _current(rule):
                        transitions.fire(rule, waiting)
                oldest = waiting.aggregate(first=Min("began"))["first"]
        self._oldest[rule.id] = oldest


def _end() -> tuple[int, str] | None:
    return next(
        iter(backend.execute(f"SELECT id, hash FROM {RUNS}_entry ORDER BY id DESC LIMIT 1", []).fetchall()), None
    )


def _current(rule: AlertRule) -> AlertRule | None:
    """Reads the rule again, or returns None if it has changed. The change's entry then causes a full check."""
    return AlertRule.objects.filter(id=rule.id, changed_at=rule.changed_at).first()


def _rules_with_alerts(changed: Collection[str] | None) -> set[int | None]:
    alerts = Alert.objects.filter(resolved_at=None)
    if changed is not None:
        if not changed:
            return set()
        alerts = alerts.filter(run__in=changed)
    return set(alerts.values_list("rule_id", flat=True).distinct())


def _evaluate_workers(rule_id: int) -> None:
    def read() -> AlertRule | None:
        rule = statements.get(AlertRule, rule_id)
        return rule if rule and rule.condition == Condition.NO_WORKER else None

    if not (rule := read()) or not _workers_changed(rule):
        return
    with transitions.changing():
        if not (rule := read()):
            return
        lack = conditions.lack_of_workers(rule.workflow)
        rule.unserved_since = (rule.unserved_since or clock.now()) if lack else None
        rule.save(update_fields=["unserved_since"])
        if rule.unserved_since is None:
            transitions.resolve(transitions.unresolved(rule))
        elif rule.unserved_since + rule.after <= clock.now():
            transitions.fire_for_workers(rule, lack, since=rule.unserved_since)


def _workers_changed(rule: AlertRule) -> bool:
    lacking = bool(conditions.lack_of_workers(rule.workflow))
    if not (lacking and rule.unserved_since):
        return lacking != bool(rule.unserved_since)
    return rule.unserved_since + rule.after <= clock.now() and not transitions.unresolved(rule).exists()
