"""Lists and changes users and groups for a signed-in user, whose permission is checked, or for the `user` command."""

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
    return add_as(name, role=role, groups=groups, password=password, actor=user.name)


def add_as(name: str, *, role: Role, groups: Iterable[str], password: str | None, actor: str) -> User:
    """Adds a user, or gives a role to one of the Django project's. It checks no permission."""
    add_user = project.add if in_project() else accounts.add_user
    return add_user(name, role=role, groups=groups, password=password, actor=actor)


def change(user: User, name: str, **changes: Any) -> User:
    """Changes a user as `accounts.change_user` does, unless that would leave no admin."""
    permissions.require(user, permissions.Permission.ADMINISTER)
    with backend.atomic():
        changed = change_as(name, **changes, actor=user.name)
        if not User.objects.filter(role=Role.ADMIN, is_active=True).exists():
            raise Conflict("That would leave no admin. Make someone else one first.")
    return changed


def change_as(name: str, *, actor: str, **changes: Any) -> User:
    """Changes a user, unless the Django project decides what is to be changed. It checks no permission."""
    if in_project():
        project.check_change(name, **changes)
    return accounts.change_user(name, **changes, actor=actor)
