"""Adds and changes users. Each change is an entry in the system journal."""

import copy
import re
import unicodedata
from collections.abc import Iterable

from django.dispatch import Signal

from holdshort.approvals import versions
from holdshort.approvals.access.models import Role, Token, User
from holdshort.runs.db import backend
from holdshort.runs.db.clock import clock
from holdshort.runs.enums import SYSTEM
from holdshort.runs.errors import Conflict, Invalid, NotFound
from holdshort.runs.journal import store as journal
from holdshort.runs.sdk import options
from holdshort.runs.values import printable

user_changed = Signal()  # sent with the user `before` and `after`, in the transaction that saves the change

MIN_PASSWORD = 8

# A name has no colon, so it cannot be mistaken for the actors `policy:NAME` and `worker:ID`.
_NAME = re.compile(r"\w[\w.@+'-]{0,149}")
# Slack promises that a member's id is unique only within their workspace.
_SLACK_ID = re.compile(r"[TE][A-Z0-9]{2,30}/[UW][A-Z0-9]{2,30}")


def add_user(name: str, *, role: Role, groups: Iterable[str] = (), password: str | None = None, actor: str) -> User:
    """Adds a user. One with no password can only use tokens."""
    name = normalized(name)
    if not _NAME.fullmatch(name) or name.lower() == SYSTEM:
        raise Invalid(f"must be up to 150 letters, digits and _ . @ + ' -, and not {SYSTEM!r}.", field="name")
    user = User(name=name, role=role, groups=group_names(groups, field="groups"))
    _set_password(user, password)
    with backend.atomic():
        backend.serialize("users")
        if taken := User.objects.filter(name__iexact=name).first():
            raise Conflict(f"There is a user {taken.name} already.")
        user.save()
        data = {"name": name, "role": str(role), "groups": user.groups, "version": user.version}
        journal.append_system_entry("user_added", data, actor=actor)
    return user


def usable_name(name: str) -> str:
    """Returns the name with `_` in place of each run of characters that a user's name cannot have."""
    return re.sub(r"^\W+|[^\w.@+'-]+", "_", normalized(name))[:150]


def change_user(
    name: str,
    *,
    role: Role | None = None,
    groups: Iterable[str] | None = None,
    active: bool | None = None,
    password: str | None = None,
    slack_id: str | None = None,
    restore_tokens: bool = False,
    version: int | None = None,
    actor: str,
) -> User:
    """Changes what is not None. With `version`, it is refused if someone else has changed the user since.

    A new password ends the user's sign-ins, and so does disabling them. Enabling them again revokes their old
    tokens, unless `restore_tokens` is given. An empty `slack_id` unlinks them from Slack.
    """
    named = None if groups is None else group_names(groups, field="groups")
    asked = {"role": role and str(role), "groups": named, "is_active": active}
    with backend.atomic():
        backend.serialize("users")
        user = versions.current(versions.USER, find, name, version)
        before = copy.copy(user)
        # Lock the tokens before the journal, in the same order as `tokens.revoke`, to avoid a deadlock.
        enabled = active and not user.is_active and not restore_tokens
        old_tokens = list(user.tokens.select_for_update().filter(revoked_at=None).order_by("id")) if enabled else []
        changes = {
            field: {"from": getattr(user, field), "to": new}
            for field, new in asked.items()
            if new is not None and new != getattr(user, field)
        }
        if slack_id is not None and (linked := _free_slack_id(slack_id, user)) != user.slack_id:
            changes["slack_id"] = {"from": user.slack_id, "to": linked}
        for field, change in changes.items():
            setattr(user, field, change["to"])
        if password is not None:
            _set_password(user, password)
        if changes or password is not None:
            user.version += 1
            user.session_epoch += "is_active" in changes
            user.save()
            if changes:
                user_changed.send(User, before=before, after=user)
            data = {"name": user.name, "changes": changes, "password": password is not None, "version": user.version}
            journal.append_system_entry("user_changed", data, actor=actor)
        for token in old_tokens:
            revoke_token(token, actor=actor)
    return user


def revoke_token(token: Token, *, actor: str) -> None:
    """Revokes the token, in the caller's transaction."""
    token.revoked_at = clock.now()
    token.save(update_fields=["revoked_at"])
    journal.append_system_entry(
        "token_revoked", {"name": token.user.name, "token": token.pk, "label": token.label}, actor=actor
    )


def find(name: str) -> User:
    if user := User.objects.filter(name=printable(normalized(name))).first():
        return user
    raise NotFound(f"There is no user {printable(name, 150)!r}. Add one with `holdshort user add`.")


def normalized(name: str) -> str:
    """Returns a user's name as it is stored. A phone types a curly apostrophe for a straight one."""
    return unicodedata.normalize("NFKC", name.strip()).replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")


def group_names(groups: Iterable[str], *, field: str) -> list[str]:
    """Returns the group names in lower case and without repeats, or raises `Invalid`."""
    return list(dict.fromkeys(options.group(group, field) for group in groups))


def _free_slack_id(text: str, user: User) -> str | None:
    """Returns the id as it is stored. It may be only one user's, or one person could count twice in a quorum."""
    if not (slack_id := text.strip().upper()):
        return None
    if not _SLACK_ID.fullmatch(slack_id):
        raise Invalid("must be a workspace's id and a member's, such as T0123ABCD/U0456EFGH.", field="slack_id")
    if other := User.objects.filter(slack_id=slack_id).exclude(pk=user.pk).first():
        raise Invalid(f"is linked to {other.name}. Unlink it there first.", field="slack_id")
    return slack_id


def _set_password(user: User, password: str | None) -> None:
    if password is not None and not MIN_PASSWORD <= len(password) <= 1000:
        raise Invalid(f"must be from {MIN_PASSWORD} to 1,000 characters long.", field="password")
    user.set_password(password)
    user.failures, user.locked_until = 0, None
