"""API tokens. Each is shown once, and only its hash is stored."""

import hashlib
import secrets
import shlex
from datetime import timedelta

from django.db.models import QuerySet

from holdshort.approvals.access import accounts, permissions, project
from holdshort.approvals.access.models import Role, Token, User
from holdshort.runs.conf import in_project
from holdshort.runs.db import backend, statements
from holdshort.runs.db.clock import clock
from holdshort.runs.errors import Invalid, NotFound
from holdshort.runs.journal import store as journal
from holdshort.runs.state.entries import stamp
from holdshort.runs.values import printable

_USE_NOTED_EVERY = timedelta(minutes=1)


def add(name: str, *, label: str = "", lasts: timedelta | None = None, actor: str) -> str:
    if len(label := label.strip()) > 100 or not label.isprintable():
        raise Invalid("must be one line of at most 100 characters.", field="label")
    secret, now = f"hs_{secrets.token_urlsafe(32)}", clock.now()
    with backend.atomic():
        token = Token(user=accounts.find(name), label=label, digest=_digest(secret), created_at=now)
        token.expires_at = None if lasts is None else now + lasts
        token.save()
        expires = stamp(token.expires_at) if token.expires_at else None
        data = {"name": token.user.name, "token": token.pk, "label": label, "expires": expires}
        journal.append_system_entry("token_added", data, actor=actor)
    return secret


def revoke(id: int, *, actor: str) -> Token:
    with backend.atomic():
        token = Token.objects.select_for_update().filter(id=id, revoked_at=None).first()
        if token is None:
            raise NotFound(f"There is no token {id}, or it was revoked already.")
        accounts.revoke_token(token, actor=actor)
    return token


def listed(user: User) -> QuerySet[Token]:
    """Returns the tokens that are not revoked: all of them for an admin, and their own for anyone else."""
    tokens = Token.objects.filter(revoked_at=None).select_related("user")
    return tokens if permissions.has_permission(user, permissions.Permission.ADMINISTER) else tokens.filter(user=user)


def add_as(user: User, name: str, *, label: str, lasts: timedelta | None) -> str:
    """Makes a token for the admin or an agent. One for another person would let the admin meet a quorum alone."""
    permissions.require(user, permissions.Permission.ADMINISTER)
    if accounts.find(name) not in makeable(user):
        remedy = f"Whoever runs the server can: holdshort token add {shlex.quote(printable(name, 150))}"
        raise Invalid(f"must be you or an agent, as a token can decide in its user's name. {remedy}", field="user")
    return add(name, label=label, lasts=lasts, actor=user.name)


def makeable(user: User) -> list[User]:
    return [user, *User.objects.filter(role=Role.AGENT, is_active=True).order_by("name")]


def revoke_as(user: User, id: int) -> Token:
    """Revokes a token. Anyone may revoke their own, and an admin anyone's."""
    if not Token.objects.filter(id=id, user=user).exists():
        permissions.require(user, permissions.Permission.ADMINISTER)
    return revoke(id, actor=user.name)


def bearer(secret: str) -> User | None:
    """Returns the token's user, or None if the token has expired or was revoked, or the user is disabled."""
    now = clock.now()
    token = next(iter(statements.select(Token, "digest = %s", [_digest(secret)])), None)
    if token is None:
        return None
    (token.user,) = statements.select(User, "id = %s", [token.user_id])
    if in_project():
        token.user = project.refreshed(token.user)
    if token.status != "live":
        return None
    if token.used_at is None or now - token.used_at > _USE_NOTED_EVERY:
        try:
            with backend.atomic():
                Token.objects.filter(id=token.pk).update(used_at=now)
        except backend.UNAVAILABLE:  # reading must still work when the disk is full
            backend.recover()
    return token.user


def _digest(secret: str) -> str:
    # A token is 256 random bits, so a slow hash would add nothing.
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()
