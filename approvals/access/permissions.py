"""Says what each role may do, and which runs and entries a user may see."""

from collections.abc import Hashable
from enum import Enum

from django.db.models import Exists, OuterRef, Q, QuerySet

from holdshort.approvals.access.models import Role, User
from holdshort.runs.enums import OF_TEAM, SYSTEM
from holdshort.runs.errors import Forbidden
from holdshort.runs.journal import store as journal
from holdshort.runs.models import CatalogueEntry, JournalEntry, Run
from holdshort.runs.values import dumps, printable


class Permission(Enum):
    """Something that a role may do. Each value ends the sentence "This role may not …"."""

    READ = "read the console, the audit trail or others' runs"
    START = "start runs or send events"
    DECIDE = "decide or assign gates"
    INTERVENE = "pause, resume, abort, retry or roll back runs, or manage schedules"
    REVEAL = "reveal sensitive values"
    ALERT = "manage alerts or their rules, or verify the audit trail"
    ADMINISTER = "manage policies, users or notification channels"


_OF_ROLE: dict[str, set[Permission]] = {
    Role.AGENT: {Permission.START},
    Role.VIEWER: {Permission.READ},
    Role.OPERATOR: set(Permission) - {Permission.ADMINISTER},
    Role.ADMIN: set(Permission),
}


def has_permission(user: User, permission: Permission) -> bool:
    return user.is_active and permission in _OF_ROLE[user.role]


def check(user: User, permission: Permission) -> Forbidden | None:
    """Returns the error that says why the user lacks the permission, or None if they have it."""
    if has_permission(user, permission):
        return None
    cause = f"has the role {user.role}, which may not {permission.value}" if user.is_active else "is disabled"
    return Forbidden(f"{user.name} {cause}.")


def require(user: User, permission: Permission) -> None:
    if error := check(user, permission):
        raise error


def runs(user: User) -> QuerySet[Run]:
    """Returns the runs that the user may see. An agent sees only those that it started, and their children."""
    return Run.objects.filter(of_teams(user) if may_read(user) else Q(started_by=user.name))


def run(user: User, run_id: str) -> Run:
    if found := runs(user).filter(id=printable(run_id)).first():
        return found
    raise journal.no_such_run(run_id)


def teams(user: User | None) -> list[str] | None:
    """Returns the values of `team` that the user may see, with the empty one; or None for one who sees all."""
    return (
        None
        if user and (user.role == Role.ADMIN or user.reads_database)
        else ["", *sorted(user.groups if user else ())]
    )


def of_teams(user: User | None, column: str = "team") -> Q:
    """Returns a filter for the rows that have no team, or one that the user may see."""
    return Q() if (seen := teams(user)) is None else Q(**{f"{column}__in": seen})


def is_in(user: User, team: str) -> bool:
    return (seen := teams(user)) is None or team in seen


def require_may_start(user: User, team: str) -> None:
    """Refuses a person who would start a run that they could not see. An agent always sees its own."""
    if user.role != Role.AGENT and not is_in(user, team):
        raise Forbidden(f"{user.name} is not in the team {team}, so may not start a run for it.")


def require_all_teams_of(user: User, workflow: str, what: str) -> None:
    """Refuses a change to a rule or window (`what`) whose workflow is another team's. "" means all workflows."""
    if (seen := teams(user)) is not None and _has_other_team(workflow, seen):
        raise Forbidden(f"That {what} covers a workflow of a team that you are not in. Ask that team, or an admin.")


def _has_other_team(workflow: str, seen: list[str]) -> bool:
    """Returns whether this workflow, or with "" any, is published for another team than these or has a run of one."""
    published = (row for row in CatalogueEntry.objects.filter(kind="workflow") if workflow in ("", row.name))
    runs = Run.objects.filter(team__gt="", **({"route": printable(workflow)} if workflow else {}))
    return any(row.options.get("team", "") not in seen for row in published) or runs.exclude(team__in=seen).exists()


def entries(user: User) -> Q:
    """Returns a filter for the journal entries that the user may see."""
    if (seen := teams(user)) is None:
        return Q()
    of_other_team = Run.objects.filter(id=OuterRef("run"), team__gt="").exclude(team__in=seen)
    marks = (Q(payload__startswith=f'{{"{OF_TEAM}":{dumps(team)},') for team in seen[1:])
    return Q(~Exists(of_other_team)) & Q(~Q(payload__startswith=f'{{"{OF_TEAM}":'), *marks, _connector=Q.OR)


def misses_any(user: User) -> bool:
    """Returns whether a team that the user is not in has a workflow, a run or an entry in the system journal."""
    if (seen := teams(user)) is None:
        return False
    return _has_other_team("", seen) or JournalEntry.objects.filter(run=SYSTEM).exclude(entries(user)).exists()


def audience(user: User) -> Hashable:
    """Returns a key that is equal for users who see the same runs, and have the same rights."""
    return user.role, tuple(teams(user) or ())


def may_read(user: User) -> bool:
    """Returns whether the user may see others' runs. An agent sees only its own, and any other user is refused."""
    if has_permission(user, Permission.READ):
        return True
    require(user, Permission.START)
    return False
