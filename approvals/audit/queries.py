"""Finds entries across all journals."""

from dataclasses import dataclass
from datetime import datetime

from django.db.models import Q, QuerySet

from holdshort.approvals.access import permissions
from holdshort.approvals.access.masker import Masker
from holdshort.approvals.access.models import User
from holdshort.runs.enums import SYSTEM, Verdict
from holdshort.runs.models import BY_A_PERSON, JournalEntry, Scope
from holdshort.runs.queries import pagination
from holdshort.runs.search import entries as finding
from holdshort.runs.search.sources import ROUTINE, in_json, unmasked, words
from holdshort.runs.state.entries import Entry
from holdshort.runs.state.payloads import Kind
from holdshort.runs.values import dumps, printable

_CHARACTER = r'([^"\\]|\\.)'
_ABOUT_ACTIONS = (Kind.ACTION_PROPOSED, Kind.ACTION_ALLOWED, Kind.ACTION_STARTED, Kind.GATE_OPENED, Kind.DECIDED)


@dataclass(frozen=True, kw_only=True)
class Filter:
    run: str = ""
    actor: str = ""
    kind: str = ""
    action: str = ""
    verdict: Verdict | None = None
    since: datetime | None = None
    until: datetime | None = None
    query: str = ""  # each word must occur in the payload, which holds arguments and reasons
    people: bool = False  # only what users decided and changed


def page(
    user: User, wanted: Filter, *, cursor: str | None = None, limit: int = 50, mask_all: bool = False
) -> pagination.Page[Entry]:
    """Returns a page of the matching entries, newest first, masked for the user."""
    permissions.require(user, permissions.Permission.READ)
    found = pagination.measured(matching(wanted).filter(permissions.entries(user)), "payload")
    if wanted.run:  # one journal has an index of its own
        shown = pagination.page(found, ("-seq",), cursor=cursor, limit=limit)
    else:
        shown = pagination.fetched(
            JournalEntry,
            lambda before, count: finding.newest(found, _segments(wanted), limit=count, before=before),
            cursor=cursor,
            limit=limit,
        )
    shown = pagination.loaded(shown, JournalEntry.objects.all())
    return pagination.Page(Masker(user, mask_all=mask_all).entries(shown.items), shown.next)


def policy_changes(user: User, name: str) -> list[JournalEntry]:
    """Returns the latest system entries about the policy of this name. On SQLite, the name matches in any case."""
    permissions.require(user, permissions.Permission.READ)
    about = Q(kind__startswith="policy_", payload__startswith=f'{{"name":{dumps(name)},')
    return list(JournalEntry.objects.filter(about, run=SYSTEM).order_by("-seq")[:50])


def matching(wanted: Filter) -> QuerySet[JournalEntry]:
    """Returns the entries that pass the filter. They are not masked, and no permission is checked."""
    exact = {"run": wanted.run, "actor__iexact": wanted.actor, "kind": wanted.kind}
    found = JournalEntry.objects.filter(**{name: printable(value, 1000) for name, value in exact.items() if value})
    if wanted.people or wanted.verdict or (wanted.actor and not wanted.actor.lower().startswith("worker:")):
        # the same words as the partial index's condition, so that it is used
        found = found.filter(~Q(actor__startswith="worker:"))
    if wanted.people:
        found = found.filter(BY_A_PERSON).exclude(kind__in=ROUTINE)
    if wanted.action:
        found = found.filter(_says("name", wanted.action), kind__in=(*_ABOUT_ACTIONS, Kind.STEP_COMPLETED))
    if wanted.verdict:
        found = found.filter(_says("verdict", wanted.verdict), kind=Kind.DECIDED)
    if wanted.since:
        found = found.filter(at__gte=wanted.since)
    if wanted.until:
        found = found.filter(at__lt=wanted.until)
    for word in words(wanted.query):
        # In a masked run, only people's reasons are searched.
        in_reason = Q(payload__iregex=_leading("reason", f'"{_CHARACTER}*{_literal(word)}')) & ~Q(actor__contains=":")
        open_scope = ~Q(run__in=Scope.objects.filter(masked=True).values("journal"))
        found = found.filter((unmasked("run") & open_scope) | in_reason, payload__icontains=in_json(word))
    return found


def _segments(wanted: Filter) -> Q:
    kind = Kind.DECIDED if wanted.verdict else printable(wanted.kind)
    within = finding.during(wanted.since, wanted.until)
    within &= finding.with_entry(actor=printable(wanted.actor), kind=kind, verdict=wanted.verdict or "")
    phrases = [*words(wanted.query), *([printable(wanted.action, 200)] if wanted.action else ())]
    if wanted.people or phrases:
        within &= finding.with_phrases("people" if wanted.people else "everything", *phrases)
    return within


def _says(field: str, text: str) -> Q:
    return Q(payload__iregex=_leading(field, f'"{_literal(printable(text, 200))}"'))


def _leading(field: str, value: str) -> str:
    """Returns a regex for one of a payload's leading text fields. An argument of the same name does not match."""
    return rf'^\{{("{_CHARACTER}*":"{_CHARACTER}*",)*"{field}":{value}'


def _literal(text: str) -> str:
    """Returns a regex for this text inside a JSON string, valid in both databases."""
    return "".join(c if c.isalnum() or not c.isascii() else f"\\{c}" for c in in_json(text))
