"""Health checks and Prometheus metrics. They need no sign-in, so they name no run, workflow or user."""

import time
from collections.abc import Iterator
from functools import lru_cache

from django.conf import settings
from django.http import HttpRequest, HttpResponse, HttpResponsePermanentRedirect
from django.middleware import common
from django.views.decorators.http import require_safe
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from holdshort.approvals.access import permissions, tokens
from holdshort.approvals.reports import metrics as metric_reports
from holdshort.runs.db import backend
from holdshort.runs.workers import tasks

_MEASURED_EVERY = 2  # seconds, however often anyone asks
_PATHS = ("/healthz", "/readyz", "/metrics")


class CommonMiddleware(common.CommonMiddleware):
    """Skips the check of `ALLOWED_HOSTS` for these paths: probes ask a server by its address or an internal name."""

    def process_request(self, request: HttpRequest) -> HttpResponsePermanentRedirect | None:
        return None if request.path_info in _PATHS else super().process_request(request)


@require_safe
async def alive(request: HttpRequest) -> HttpResponse:
    return HttpResponse("ok\n", content_type="text/plain")


@require_safe
def ready(request: HttpRequest) -> HttpResponse:
    parts = {"database": _database_answers()}
    if settings.HOLDSHORT_REDIS_URL:
        parts["broker"] = not tasks.broker_trouble(settings.HOLDSHORT_REDIS_URL)
    said = "".join(f"{part}: {'ok' if works else 'unavailable'}\n" for part, works in parts.items())
    return HttpResponse(said, content_type="text/plain", status=200 if all(parts.values()) else 503)


@require_safe
def metrics(request: HttpRequest) -> HttpResponse:
    try:
        all_teams = _is_admin(request.headers.get("Authorization", ""))
        return HttpResponse(_measured(time.monotonic() // _MEASURED_EVERY, all_teams), content_type=CONTENT_TYPE_LATEST)
    except backend.UNAVAILABLE:
        backend.recover()
        return HttpResponse("database: unavailable\n", content_type="text/plain", status=503)


def _is_admin(authorization: str) -> bool:
    scheme, _, token = authorization.partition(" ")
    user = tokens.bearer(token.strip()) if scheme.lower() == "bearer" else None
    return user is not None and permissions.teams(user) is None


def _database_answers() -> bool:
    try:
        backend.ping()
    except backend.UNAVAILABLE:
        backend.recover()
        return False
    return True


@lru_cache(maxsize=2)
def _measured(period: float, all_teams: bool) -> bytes:
    registry = CollectorRegistry()
    registry.register(_Collector(all_teams))
    return generate_latest(registry)


class _Collector(Collector):
    """Collects the figures from the database, so every server gives the same ones for the whole cluster."""

    def __init__(self, all_teams: bool) -> None:
        self._all_teams = all_teams

    def collect(self) -> Iterator[Metric]:
        for gauge in metric_reports.measure(all_teams=self._all_teams):
            family = GaugeMetricFamily(f"holdshort_{gauge.name}", gauge.meaning, labels=[gauge.by] if gauge.by else [])
            for label, figure in gauge.figures.items():
                family.add_metric([label] if gauge.by else [], figure)
            yield family
