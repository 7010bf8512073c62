"""Reads schedules for a user: only those of the user's teams, with a sensitive input masked."""

from dataclasses import dataclass
from datetime import datetime

from django.db.models import QuerySet

from holdshort.approvals import lookups
from holdshort.approvals.access import masks, permissions
from holdshort.approvals.access.masker import Masker
from holdshort.approvals.access.models import User
from holdshort.approvals.schedules import firing, times
from holdshort.approvals.schedules.models import Schedule
from holdshort.runs.models import Run
from holdshort.runs.operations import catalogue
from holdshort.runs.queries import pagination

LAST_RUNS = 5


@dataclass(frozen=True)
class ScheduleDetail:
    schedule: Schedule  # its `input` is masked if `masked`
    masked: bool
    sentence: str
    coming: list[datetime]
    runs: list[Run]  # newest first


def page(user: User, *, cursor: str | None = None, limit: int = 50) -> pagination.Page[ScheduleDetail]:
    found = pagination.page(visible(user), ("name",), cursor=cursor, limit=limit)
    return pagination.Page([_detail(user, schedule) for schedule in found.items], found.next)


def get(user: User, key: str) -> ScheduleDetail:
    return _detail(user, lookups.by_id_or_name(visible(user), key, "schedule"))


def visible(user: User) -> QuerySet[Schedule]:
    """Returns the schedules that the user may see, not masked. A workflow may have got its team since one was saved."""
    permissions.require(user, permissions.Permission.READ)
    others = [
        row.name for row in catalogue.listed("workflow") if not permissions.is_in(user, row.options.get("team", ""))
    ]
    return Schedule.objects.filter(permissions.of_teams(user)).exclude(workflow__in=others)


def hides_input(user: User, schedule: Schedule) -> bool:
    return firing.is_masked(schedule) and not Masker(user).has_revealed(Run.objects.filter(schedule=schedule.pk))


def _detail(user: User, schedule: Schedule) -> ScheduleDetail:
    if masked := hides_input(user, schedule):
        schedule.input = masks.by_name(schedule.input)
    runs = permissions.runs(user).filter(schedule=schedule.pk).order_by("-created_at")[:LAST_RUNS]
    return ScheduleDetail(schedule, masked, times.sentence(schedule), times.coming(schedule), list(runs))
