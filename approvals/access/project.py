"""Links the users of a Django project that Holdshort is installed in to Holdshort's own, which hold their roles.

Here a `person` is an instance of the project's user model. The link is by primary key, so that a role does not pass to
whoever takes over a name or an email address.
"""

import time
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from django.conf import settings
from django.contrib.auth import get_user_model
from django.core.exceptions import ValidationError
from django.db.models import Q

from holdshort.approvals.access import accounts, provider
from holdshort.approvals.access.models import Role, User
from holdshort.runs import conf
from holdshort.runs.db import backend, project_connections
from holdshort.runs.enums import SYSTEM
from holdshort.runs.errors import Conflict, Invalid

_LINK = "django:"  # a user's `subject` is this and the person's primary key
_FOLLOW_SECONDS = 10


def roles() -> dict[str, str]:
    """Returns the role of each of the project's groups. If there are any, nothing else gives a person a role."""
    return conf.project_settings(settings).get("ROLES") or {}


def user_of(person: Any) -> User | None:
    """Returns the person's user, brought up to date, or None if they never had a role."""
    return _follow(person, User.objects.filter(subject=f"{_LINK}{person.pk}").first())


def refreshed(user: User) -> User:
    """Returns the user, after any change that their person has had in the project."""
    if not is_linked(user):
        return user
    person = get_user_model()._default_manager.filter(pk=_key(user)).first()
    return _follow(person, user) or user


def name_of(person: Any) -> str:
    """Returns the name under which journals and policies know the person, even if they have changed their own."""
    user = User.objects.filter(subject=f"{_LINK}{person.pk}").first()
    return user.name if user else _free_name(person)


def starter(by: object) -> object:
    """Returns the name of a run's starter, if `by` is a person or their user name, and otherwise `by` itself."""
    model = get_user_model()
    if isinstance(by, str) and by.isprintable() and by != SYSTEM:
        with suppress(ValueError, ValidationError):  # user names may be numbers, for example
            by = model._default_manager.filter(**{model.USERNAME_FIELD: by}).first() or by
    return name_of(by) if isinstance(by, model) else by


def is_linked(user: User) -> bool:
    return (user.subject or "").startswith(_LINK)


def add(name: str, *, role: Role, groups: Iterable[str], password: str | None, actor: str) -> User:
    """Gives a role to the person with this user name. An agent is no person, and is added as it is stand-alone."""
    _refuse_password(password)
    if role == Role.AGENT:
        return accounts.add_user(name, role=role, groups=groups, actor=actor)
    _refuse_if_by_groups()
    model = get_user_model()
    if not (person := model._default_manager.filter(**{model.USERNAME_FIELD: accounts.normalized(name)}).first()):
        raise Invalid(f"must be the {model.USERNAME_FIELD} of one of this project's users.", field="name")
    if user := user_of(person):
        raise Conflict(f"There is a user {user.name} already.")
    return _link(person, role, groups, actor)


def check_change(name: str, **changes: Any) -> None:
    """Raises if the project, rather than Holdshort, decides what is about to be changed."""
    _refuse_password(changes.get("password"))
    if is_linked(accounts.find(name)) and any(changes.get(key) is not None for key in ("role", "groups", "active")):
        _refuse_if_by_groups()


class Follower:
    """The sweeper's job that copies roles and groups from the project, also for people who make no request."""

    def __init__(self) -> None:
        self._next = 0.0

    def __call__(self) -> bool:
        if time.monotonic() < self._next:
            return False
        self._next = time.monotonic() + _FOLLOW_SECONDS
        users = {_key(user): user for user in User.objects.filter(subject__startswith=_LINK)}
        everyone: Any = get_user_model()._default_manager
        people = everyone.filter(pk__in=list(users))
        if roles():
            members = everyone.filter(Q(pk__in=list(users)) | Q(groups__name__in=roles()))
            people = members.distinct().prefetch_related("groups")
        with project_connections.as_in_a_request():
            for person in people:
                _follow(person, users.pop(str(person.pk), None))
        for deleted in users.values():
            _follow(None, deleted)
        return False


def _follow(person: Any, user: User | None) -> User | None:
    present = person is not None and person.is_active
    if present and not roles():
        return user
    names = sorted(group.name for group in person.groups.all()) if present else []
    role = provider.strongest_role(names, roles())
    if role is None:
        return accounts.change_user(user.name, active=False, actor=SYSTEM) if user and user.is_active else user
    groups = accounts.group_names(provider.usable_groups(names), field="groups")
    if user is None:
        return _link(person, role, groups, SYSTEM)
    if (user.role, user.groups, user.is_active) == (role, groups, True):
        return user
    return accounts.change_user(user.name, role=role, groups=groups, active=True, actor=SYSTEM)


def _link(person: Any, role: Role, groups: Iterable[str], actor: str) -> User:
    subject = f"{_LINK}{person.pk}"
    with backend.atomic():
        backend.serialize("users")
        if user := User.objects.filter(subject=subject).first():  # another request was first
            return user
        user = accounts.add_user(_free_name(person), role=role, groups=groups, actor=actor)
        user.subject = subject
        user.save(update_fields=["subject"])
    return user


def _free_name(person: Any) -> str:
    """Returns the name that the person would get with their first role. Journals keep an earlier user's name."""
    name = accounts.usable_name(str(person.get_username())).lstrip("_")
    if name.lower() in ("", SYSTEM) or User.objects.filter(name__iexact=name).exists():
        return accounts.usable_name(f"{name[:100] or 'user'}.{person.pk}")
    return name


def _key(user: User) -> str:
    return (user.subject or "").removeprefix(_LINK)


def _refuse_password(password: str | None) -> None:
    if password is not None:
        raise Invalid("cannot be set here: people sign in with this project's own.", field="password")


def _refuse_if_by_groups() -> None:
    if roles():
        raise Conflict(f"People get their roles from this project's groups: {', '.join(roles())}. Change those.")
