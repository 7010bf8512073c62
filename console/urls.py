from django.urls import include, path

from holdshort.console import health

urlpatterns = [
    path("healthz", health.alive),
    path("api/v1/", include("holdshort.console.api.urls")),
]
