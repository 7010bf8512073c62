"""Users whom an OpenID Connect provider vouches for. Their role and groups follow its word at each sign-in."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from holdshort.approvals.access import accounts, signing
from holdshort.approvals.access.models import Role, User
from holdshort.approvals.audit import attempts
from holdshort.runs import database
from holdshort.runs.refusals import Forbidden, Invalid, Refusal
from holdshort.runs.vocabulary import SYSTEM

_STRONGEST_FIRST = (Role.ADMIN, Role.OPERATOR, Role.VIEWER)


@dataclass(frozen=True, kw_only=True)
class Claims:
    subject: str  # the issuer and its id for the user, which unlike a name never passes to someone else
    name: str
    groups: list[str] = field(default_factory=list)


def read(token: Mapping[str, Any], *, groups_claim: str) -> Claims:
    """From an ID token that has been verified."""
    given = token.get(groups_claim) or []
    groups = [group for group in (given if isinstance(given, list) else [given]) if isinstance(group, str)]
    name = token.get("preferred_username") or token.get("email") or token["sub"]
    return Claims(
        subject=f"{token['iss']} {token['sub']}", name=str(name), groups=[g.strip("/ ").lower() for g in groups]
    )


def sign_in(claims: Claims, roles: Mapping[str, str], *, address: str) -> User:
    """`roles` gives the role of each of the provider's groups that has one."""
    role = next((role for role in _STRONGEST_FIRST if role in map(roles.get, claims.groups)), None)
    user = User.objects.filter(subject=claims.subject).first()
    try:
        if user:
            # One who has lost every role is disabled, which also ends their tokens and open tabs.
            active = None if role else False
            user = accounts.change_user(user.name, role=role, groups=_usable(claims), active=active, actor=SYSTEM)
        if role is None:
            raise Forbidden("None of your groups has a role in Holdshort. Ask an admin.")
        return signing.admit(user or _add(claims, role), by="single sign-on", address=address)
    except Refusal:
        known = user.name if user else ""
        attempts.record("sign_in_refused", {"name": known, "address": address}, actor=SYSTEM, whose=known)
        raise


def _add(claims: Claims, role: Role) -> User:
    """A name that is taken is refused: a provider's user must not be able to step into a local account."""
    with database.atomic():
        user = accounts.add_user(claims.name, role=role, groups=_usable(claims), actor=SYSTEM)
        user.subject = claims.subject
        user.save(update_fields=["subject"])
    return user


def _usable(claims: Claims) -> list[str]:
    """The groups that a policy could name."""
    usable = []
    for group in claims.groups[:500]:
        try:
            usable += accounts.group_names([group], field="groups")
        except Invalid:
            continue
    return usable
