"""The URLconf of a stand-alone server: health checks, the API, the console, and its error pages."""

from django.urls import include, path

from holdshort.console.api import health
from holdshort.console.http import errors

urlpatterns = [
    path("healthz", health.alive, name="healthz"),
    path("readyz", health.ready, name="readyz"),
    path("metrics", health.metrics, name="metrics"),
    path("", include("holdshort.console.urls")),
]

handler400 = errors.bad_request
handler403 = errors.forbidden
handler404 = errors.not_found
handler500 = errors.broken
