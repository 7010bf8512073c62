"""Signs in users of an OpenID Connect provider. Their role and groups are updated from it at each sign-in."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from holdshort.approvals.access import accounts, login, throttle
from holdshort.approvals.access.models import Role, User
from holdshort.runs.db import backend
from holdshort.runs.enums import SYSTEM
from holdshort.runs.errors import Forbidden, Invalid, RequestError

_STRONGEST_FIRST = (Role.ADMIN, Role.OPERATOR, Role.VIEWER)


@dataclass(frozen=True, kw_only=True)
class Claims:
    subject: str  # the issuer and its id for the user, which unlike a name never passes to someone else
    name: str
    groups: list[str] = field(default_factory=list)
    groups_withheld: bool = False  # the provider says that the user has groups, but has not listed them


def read(token: Mapping[str, Any], *, groups_claim: str, userinfo: Mapping[str, Any] | None = None) -> Claims:
    """Reads a verified ID token, and takes what it lacks from the provider's UserInfo answer."""
    if userinfo and userinfo.get("sub") != token["sub"]:
        raise ValueError("UserInfo describes another subject than the ID token does.")
    claims = {**(userinfo or {}), **token}
    given = claims.get(groups_claim) or []
    groups = [group for group in (given if isinstance(given, list) else [given]) if isinstance(group, str)]
    # Microsoft Entra ID sends one of these in place of more than 200 groups.
    overage = groups_claim in (claims.get("_claim_names") or ()) or (
        groups_claim == "groups" and claims.get("hasgroups")
    )
    return Claims(
        subject=f"{token['iss']} {token['sub']}",
        name=name_in(token) or name_in(userinfo or {}) or str(token["sub"]),
        groups=[group.strip("/ ").lower() for group in groups],
        groups_withheld=bool(overage) and not groups,
    )


def name_in(claims: Mapping[str, Any]) -> str:
    """Returns the preferred user name, or else the email address if it is verified, or else an empty string."""
    name, email = str(claims.get("preferred_username") or ""), str(claims.get("email") or "")
    # Some providers send the flag as text, and Microsoft Entra ID has a claim of its own.
    verified = str(claims.get("email_verified", claims.get("xms_edov"))).lower()
    if verified == "false" and name.lower() == email.lower():
        return ""
    return name or (email if verified == "true" else "")


def sign_in(claims: Claims, roles: Mapping[str, str], *, address: str) -> User:
    """Adds or updates the user, and returns them. `roles` maps the provider's groups to roles."""
    role = strongest_role(claims.groups, roles)
    user = User.objects.filter(subject=claims.subject).first()
    try:
        if claims.groups_withheld:
            raise Forbidden(
                "Your provider did not list your groups, as happens when there are too many, so your role is unknown. "
                "Ask an admin to have it send only the groups that are assigned to Holdshort."
            )
        if user:
            # A user who has lost every role is disabled, which also ends their tokens and open tabs.
            active = None if role else False
            user = accounts.change_user(
                user.name, role=role, groups=usable_groups(claims.groups), active=active, actor=SYSTEM
            )
        if role is None:
            raise Forbidden("None of your groups has a role in Holdshort. Ask an admin.")
        return login.admit(user or _add(claims, role), by="single sign-on", address=address)
    except RequestError:
        known = user.name if user else ""
        throttle.record("sign_in_refused", {"name": known, "address": address}, actor=SYSTEM, whose=known)
        raise


def _add(claims: Claims, role: Role) -> User:
    """Adds the user. A name that is taken is refused, so that nobody can take over a local account."""
    with backend.atomic():
        user = accounts.add_user(
            accounts.usable_name(claims.name), role=role, groups=usable_groups(claims.groups), actor=SYSTEM
        )
        user.subject = claims.subject
        user.save(update_fields=["subject"])
    return user


def strongest_role(groups: Sequence[str], roles: Mapping[str, str]) -> Role | None:
    return next((role for role in _STRONGEST_FIRST if role in map(roles.get, groups)), None)


def usable_groups(groups: Sequence[str]) -> list[str]:
    """Returns those of the user's groups whose names are valid in a policy."""
    usable = []
    for group in groups[:500]:
        try:
            usable += accounts.group_names([group], field="groups")
        except Invalid:
            continue
    return usable
