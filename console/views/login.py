"""The views for signing in and out."""

from django.conf import settings
from django.contrib import auth
from django.contrib.auth.views import redirect_to_login
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseRedirect
from django.shortcuts import resolve_url
from django.urls import reverse
from django.utils.http import url_has_allowed_host_and_scheme
from django.views.decorators.debug import sensitive_post_parameters
from django.views.decorators.http import require_GET, require_http_methods, require_POST

from holdshort.approvals.access import accounts, login, project
from holdshort.approvals.access.models import User
from holdshort.console.apps import console_app
from holdshort.console.forms.accounts import SignInForm
from holdshort.console.http import errors
from holdshort.console.http.decorators import Request, back, done, form
from holdshort.console.http.templates import render
from holdshort.runs.conf import in_project
from holdshort.runs.errors import Forbidden
from holdshort.runs.values import printable


@sensitive_post_parameters("password")
@require_http_methods(["GET", "HEAD", "POST"])
def sign_in(request: HttpRequest) -> HttpResponse:
    if in_project():
        return redirect_to_login(next_url(request))
    problem = name = ""
    if request.method == "POST":
        data = SignInForm.read(request)
        name = data["username"]
        try:
            auth.login(request, login.by_password(name, data["password"], address=address(request)))
            return HttpResponseRedirect(next_url(request))
        except Forbidden as refusal:
            problem = str(refusal)
    context = {"problem": problem, "next": next_url(request), "name": name, "provider": settings.HOLDSHORT_OIDC}
    return render(request, "login.html", context | {"nobody": not User.objects.exists()})


def next_url(request: HttpRequest) -> str:
    """Returns where to go after signing in, which is never another site."""
    url = request.POST.get("next") or request.GET.get("next", "")
    return url if url.startswith("/") and url_has_allowed_host_and_scheme(url, None) else reverse("holdshort:overview")


def address(request: HttpRequest) -> str:
    return printable(request.META.get("REMOTE_ADDR", ""), 60)


@require_POST
def sign_out(request: HttpRequest) -> HttpResponse:
    user = project.user_of(request.user) if in_project() and request.user.is_authenticated else request.user
    if isinstance(user, User):
        login.leave(user)
    auth.logout(request)
    return done(request, resolve_url(settings.LOGOUT_REDIRECT_URL or "holdshort:login"))


@require_GET
def by_link(request: HttpRequest, token: str) -> HttpResponse:
    if not console_app().welcome.offered:
        raise Http404
    if name := console_app().welcome.redeem(token):
        auth.login(request, login.admit(accounts.find(name), by="the demo's link", address=address(request)))
    elif not request.user.is_authenticated:
        return errors.show(request, 403, "This link has been used, or is mistyped. Sign in with a name and password.")
    return HttpResponseRedirect(reverse("holdshort:overview"))


@form()
def dismiss_guide(request: Request) -> HttpResponse:
    request.session["guide_dismissed"] = True
    return done(request, back(request))
