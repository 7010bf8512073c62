"""Verifies the audit trail in the database, on request or periodically. The periodic job also seals it."""

import logging
import time
from collections.abc import Iterable
from datetime import timedelta
from itertools import chain

from django.db.models import Exists, Max, OuterRef

from holdshort.approvals.access import permissions
from holdshort.approvals.access.models import User
from holdshort.approvals.alerts.alarms import raise_alarm
from holdshort.approvals.audit import seals, verification
from holdshort.approvals.audit import trail as audit_trail
from holdshort.approvals.audit.models import KeptSeal, Verification
from holdshort.approvals.audit.records import Record
from holdshort.approvals.audit.verification import Report, VerificationError
from holdshort.runs.conf import tuning
from holdshort.runs.db import backend
from holdshort.runs.db.clock import clock
from holdshort.runs.enums import SYSTEM, scope_of
from holdshort.runs.errors import RequestError
from holdshort.runs.journal import store as journal
from holdshort.runs.journal.hooks import announce_change
from holdshort.runs.models import JournalEntry, Run, Scope
from holdshort.runs.operations import attachments

logger = logging.getLogger(__name__)

_SEE_AN_ADMIN = "An admin can see where."


def verify_as(user: User) -> Report:
    permissions.require(user, permissions.Permission.ALERT)
    report = verify()
    journal.append_system_entry("audit_verified", {"intact": not report.problem}, actor=user.name)
    return Report(problem=report.problem and _SEE_AN_ADMIN) if permissions.misses_any(user) else report


def latest_for(user: User) -> Verification | None:
    """Returns the latest verification, without its figures and its problem's place if those cover other teams."""
    if (found := latest()) and permissions.misses_any(user):
        return Verification(at=found.at, problem=found.problem and _SEE_AN_ADMIN, entries=0, seals=0)
    return found


def verify(public_key: str | None = None) -> Report:
    """Verifies the trail against this public key, or else this machine's key. A failure raises an alarm."""
    if not KeptSeal.objects.exists() and not seals.forgotten() and public_key is None:
        seals.seal()
    # Fix the last seal first: a later one may cover entries that were appended after their journal was read.
    last = KeptSeal.objects.aggregate(last=Max("number"))["last"] or 0
    trail: Iterable[Record] = chain((entry for entry, _ in audit_trail.entries()), audit_trail.seals(last))
    signer = None if public_key else seals.key()
    trusted = [signer.public, *signer.retired] if signer else [public_key or ""]
    try:
        report = verification.verify(trail, trusted=trusted, exported=False)
        report.problem = seals.forgotten() if not report.run and seals.forgotten() else report.problem
    except (AttributeError, TypeError, ValueError):
        report = Report(problem="A seal in the database cannot be read: it was edited.")
    if not report.problem and (lost := _find_lost_head()):
        report.problem, report.run, report.seq = str(lost), lost.run, lost.seq
    if not report.problem and (damage := attachments.find_damage()):
        report.run, report.problem = damage[0], f"Run {damage[0]}: {damage[1]}"
    if public_key is None:  # a mistyped key must not raise an alarm
        _record_result(report)
    return report


def latest() -> Verification | None:
    return Verification.objects.order_by("id").first()


def _find_lost_head() -> VerificationError | None:
    """Finds a run or a scope whose row names an entry that is gone. That catches entries removed between two seals."""
    for rows, column in ((Run.objects, "id"), (Scope.objects, "journal")):
        head = JournalEntry.objects.filter(run=OuterRef(column), seq=OuterRef("head"), hash=OuterRef("hash"))
        for name, seq in rows.filter(~Exists(head)).values_list(column, "head")[:1]:
            row = "scope" if scope_of(name) else "run"
            return VerificationError(f"is missing or was rewritten: the {row}'s row has another.", name, seq)
    return None


def _record_result(report: Report) -> None:
    with backend.atomic():
        found = {"at": clock.now(), "problem": report.problem, "entries": report.entries, "seals": report.seals}
        Verification.objects.update_or_create(id=1, defaults=found)
        if report.problem:
            of_a_team = Run.objects.filter(id=report.run, team__gt="").exists()  # everyone reads the alarm
            raise_alarm(
                f"The audit trail does not verify. {_SEE_AN_ADMIN if of_a_team else report.problem}", key="audit trail"
            )
        announce_change(SYSTEM)


class AuditJob:
    """Seals and verifies the trail periodically. It needs a thread of its own, since verifying can take minutes."""

    def __init__(self) -> None:
        self._sealed_at = time.monotonic() - tuning().seal_seconds + 1
        self._last_error = ""

    def __call__(self) -> bool:
        if time.monotonic() - self._sealed_at < tuning().seal_seconds:
            return False
        self._sealed_at = time.monotonic()
        try:
            seals.seal()
            last = latest()
            if last is None or clock.now() - last.at > timedelta(seconds=tuning().verify_seconds):
                verify()
            self._last_error = ""
        except RequestError as error:
            if self._last_error != str(error):
                logger.error("The audit trail cannot be sealed. %s", error)
                raise_alarm(f"The audit trail cannot be sealed. {error}", key="seals")
            self._last_error = str(error)
        return False
