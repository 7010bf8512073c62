"""Lists and changes users and groups on behalf of a signed-in user, whose permission is checked."""

from collections.abc import Iterable
from typing import Any

from django.db.models import QuerySet

from holdshort.approvals.access import accounts, permissions, project
from holdshort.approvals.access.models import Role, User
from holdshort.runs.conf import in_project
from holdshort.runs.db import backend
from holdshort.runs.errors import Conflict


def users(user: User) -> QuerySet[User]:
    permissions.require(user, permissions.Permission.READ)
    return User.objects.order_by("name")


def groups(user: User) -> dict[str, list[str]]:
    """Returns the names of each group's active members. A group exists while someone is in it."""
    members: dict[str, list[str]] = {}
    for name, joined in users(user).filter(is_active=True).values_list("name", "groups"):
        for group in joined:
            members.setdefault(group, []).append(name)
    return dict(sorted(members.items()))


def add(user: User, name: str, *, role: Role, groups: Iterable[str], password: str | None) -> User:
    permissions.require(user, permissions.Permission.ADMINISTER)
    add_user = project.add if in_project() else accounts.add_user
    return add_user(name, role=role, groups=groups, password=password, actor=user.name)


def change(user: User, name: str, **changes: Any) -> User:
    """Changes a user as `accounts.change_user` does, unless that would leave no admin."""
    permissions.require(user, permissions.Permission.ADMINISTER)
    if in_project():
        project.check_change(name, **changes)
    with backend.atomic():
        changed = accounts.change_user(name, **changes, actor=user.name)
        if not User.objects.filter(role=Role.ADMIN, is_active=True).exists():
            raise Conflict("That would leave no admin. Make someone else one first.")
    return changed
