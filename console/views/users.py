"""The settings pages for users, groups, tokens and one's own password."""

from django.contrib.auth import update_session_auth_hash
from django.http import Http404, HttpResponse
from django.urls import reverse

from holdshort.approvals.access import accounts, administration, login, tokens
from holdshort.approvals.access.models import Role, User
from holdshort.approvals.access.permissions import Permission, has_permission
from holdshort.approvals.policies import store
from holdshort.console.forms.accounts import PasswordForm, TokenForm, UserForm
from holdshort.console.http.decorators import SAME_FOR_ROLE, PageResponse, Request, done, form, page
from holdshort.console.http.templates import render
from holdshort.console.views import confirmation
from holdshort.runs.conf import in_project
from holdshort.runs.db import backend
from holdshort.runs.db.clock import clock
from holdshort.runs.enums import SYSTEM
from holdshort.runs.queries import pagination

_ROLES = [
    (Role.VIEWER, "Viewer: reads, and changes nothing"),
    (Role.OPERATOR, "Operator: also decides, and repairs runs"),
    (Role.ADMIN, "Admin: also manages policies, users and channels"),
    (Role.AGENT, "Agent: starts runs and asks, by the API only"),
]


@page()
def users(request: Request) -> PageResponse:
    found = pagination.page(administration.users(request.user), ("name",), cursor=request.GET.get("cursor"), limit=100)
    return PageResponse(
        "settings/users.html", {"page": found, "now": clock.now()}, watches=[SYSTEM], cache_key=SAME_FOR_ROLE
    )


@page(Permission.ADMINISTER)
def edit_user(request: Request) -> PageResponse:
    person = accounts.find(name) if (name := request.GET.get("name")) else None
    old_tokens = person.tokens.filter(revoked_at=None).count() if person and not person.is_active else 0
    context = {"person": person, "own": person == request.user, "roles": _ROLES, "old_tokens": old_tokens}
    return PageResponse("settings/user.html", context, watches=())


@form(Permission.ADMINISTER)
@confirmation.confirmable("Make my changes as well")
def save_user(request: Request) -> HttpResponse:
    data = UserForm.read(request)
    name, existing, password = data.pop("name"), data.pop("existing"), data["password"]
    if not existing:
        person = administration.add(request.user, name, role=data["role"], groups=data["groups"], password=password)
        return done(request, reverse("holdshort:users"), f"{person.name} is saved.")
    with backend.atomic():
        person = administration.change(request.user, existing, **data)
        if person == request.user and not has_permission(person, Permission.READ):
            warning = "This is your own user. You will be signed out, and only another admin can let you in again."
            confirmation.require(request, [person.role, person.is_active], warning, button="Save, and sign me out")
    if person == request.user and password:
        return _keep_signed_in(request, person, reverse("holdshort:users"))
    return done(request, reverse("holdshort:users"), f"{person.name} is saved.")


@page()
def groups(request: Request) -> PageResponse:
    members, named = administration.groups(request.user), dict[str, list[str]]()
    for rule in store.rules():
        for group in {*rule.groups, *rule.escalate_to}:
            named.setdefault(group, []).append(rule.name)
    rows = [(group, members.get(group, []), named.get(group, [])) for group in sorted(members | named)]
    return PageResponse("settings/groups.html", {"groups": rows}, watches=[SYSTEM], cache_key=SAME_FOR_ROLE)


@page()
def list_tokens(request: Request) -> PageResponse:
    context = {
        "page": pagination.page(tokens.listed(request.user), ("-id",), cursor=request.GET.get("cursor")),
        "owners": [(user.name, user.name) for user in tokens.makeable(request.user)],
    }
    return PageResponse("settings/tokens.html", context, watches=[SYSTEM])


@form(Permission.ADMINISTER)
def add_token(request: Request) -> HttpResponse:
    data = TokenForm.read(request)
    secret = tokens.add_as(request.user, data["user"], label=data["label"], lasts=data["lasts"])
    # The secret goes in this response, since a flash message would pass through a cookie.
    return render(request, "settings/token_secret.html", {"secret": secret})


@form()
def revoke_token(request: Request, id: int) -> HttpResponse:
    token = tokens.revoke_as(request.user, min(id, 2**62))
    return done(request, reverse("holdshort:tokens"), f"{token.user.name}'s token no longer works.")


@page()
def password(request: Request) -> PageResponse:
    if in_project():
        raise Http404
    return PageResponse("settings/password.html", {"min_length": accounts.MIN_PASSWORD}, watches=())


@form()
def change_password(request: Request) -> HttpResponse:
    if in_project():
        raise Http404
    data = PasswordForm.read(request)
    changed = login.change_password(request.user, old=data["old"], new=data["password"])
    return _keep_signed_in(request, changed, reverse("holdshort:password"))


def _keep_signed_in(request: Request, changed: User, url: str) -> HttpResponse:
    request.user = changed
    update_session_auth_hash(request, changed)
    return done(request, url, "Your password is changed, and your other sign-ins have ended.")
