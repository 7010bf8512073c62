from django.urls import include, path

from holdshort.console import errors, health
from holdshort.console.pages import overview, signing

urlpatterns = [
    path("healthz", health.alive),
    path("api/v1/", include("holdshort.console.api.urls")),
    path("login/", signing.sign_in),
    path("logout/", signing.sign_out),
    path("welcome/dismiss/", signing.dismiss_guide),
    path("welcome/<token>/", signing.by_link),
    path("", overview.show),
    path("", include("holdshort.console.governance.urls")),
]

handler400 = errors.bad_request
handler403 = errors.forbidden
handler404 = errors.not_found
handler500 = errors.broken
