"""Signing in and out."""

from django.contrib import auth
from django.contrib.auth.forms import AuthenticationForm
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseRedirect
from django.shortcuts import render
from django.utils.http import url_has_allowed_host_and_scheme
from django.views.decorators.debug import sensitive_post_parameters
from django.views.decorators.http import require_GET, require_http_methods, require_POST

from holdshort.approvals.access import accounts, rights
from holdshort.approvals.access.models import User
from holdshort.console import errors, welcome
from holdshort.console.screens import Request, back, done, form


@sensitive_post_parameters("password")
@require_http_methods(["GET", "HEAD", "POST"])
def sign_in(request: HttpRequest) -> HttpResponse:
    wanted = request.POST.get("next") or request.GET.get("next", "")
    following = wanted if wanted.startswith("/") and url_has_allowed_host_and_scheme(wanted, None) else "/"
    problem = ""
    if request.method == "POST":
        typed = AuthenticationForm(request, request.POST)
        if not typed.is_valid():
            problem = "That name and password don't match an active user."
        elif not (problem := rights.why_not(typed.get_user(), rights.Right.READ)):
            auth.login(request, typed.get_user())
            return HttpResponseRedirect(following)
    context = {"problem": problem, "next": following, "name": request.POST.get("username", "")}
    return render(request, "login.html", context | {"nobody": not User.objects.exists()})


@require_POST
def sign_out(request: HttpRequest) -> HttpResponse:
    auth.logout(request)
    return done(request, "/login/")


@require_GET
def by_link(request: HttpRequest, token: str) -> HttpResponse:
    if not welcome.offered.is_set():
        raise Http404
    if name := welcome.redeem(token):
        auth.login(request, accounts.find(name))
    elif not request.user.is_authenticated:
        return errors.show(request, 403, "This link has been used, or is mistyped. Sign in with a name and password.")
    return HttpResponseRedirect("/")


@form()
def dismiss_guide(request: Request) -> HttpResponse:
    request.session["guide_dismissed"] = True
    return done(request, back(request))
