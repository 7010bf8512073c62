"""The context processor for what surrounds every page: the navigation, the warnings, and the user's permissions."""

from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from typing import Any

from django.conf import settings
from django.http import HttpRequest
from django.urls import ResolverMatch, reverse

from holdshort.approvals import run_queries
from holdshort.approvals.access import permissions
from holdshort.approvals.access.models import User
from holdshort.approvals.gates import queries as gate_queries
from holdshort.console.apps import console_app
from holdshort.console.http.project import HAS_SOCKET, scope_of
from holdshort.runs.conf import in_project
from holdshort.runs.db import backend
from holdshort.runs.models import MaintenanceWindow
from holdshort.runs.operations import catalogue, maintenance
from holdshort.runs.workers import heartbeat

# The name of a section's first page, its title and icon, and the modules of the views that belong to it.
_SECTIONS = (
    ("overview", "Overview", "overview", ["overview"]),
    ("inbox", "Inbox", "inbox", ["inbox", "gate", "batch"]),
    ("runs", "Runs", "runs", ["runs", "run", "memory", "rewind", "schedules"]),
    ("memory", "Memory", "memory", ["shared_memory"]),
    ("alerts", "Alerts", "bell", ["alerts", "alert_rules"]),
    ("audit", "Audit", "audit", ["audit"]),
    ("insights", "Insights", "chart", ["insights"]),
    ("policies", "Policies", "shield", ["policies"]),
    ("workers", "Workers", "worker", ["workers"]),
    ("settings", "Settings", "settings", ["users", "channels"]),
)


@dataclass
class Layout:
    """The data of the navigation and the warnings. Each part is read only if a template uses it."""

    user: User
    match: ResolverMatch | None

    @property
    def links(self) -> list[dict[str, Any]]:
        module = self.match and self.match.func.__module__.rpartition(".")[2]
        return [
            {"url": reverse(f"holdshort:{name}"), "name": title, "icon": icon, "current": module in modules}
            for name, title, icon, modules in _SECTIONS
        ]

    @cached_property
    def open_gates(self) -> int:
        return gate_queries.count_open(self.user)

    @property
    def load_error(self) -> str:
        return console_app().load_error

    @cached_property
    def served(self) -> set[str]:
        return heartbeat.served()

    @cached_property
    def needs_a_worker(self) -> bool:
        """Is false where only outside agents use the console: there are gates, and no workflow was ever published."""
        return bool(catalogue.listed("workflow")) or not gate_queries.exist(self.user)

    @cached_property
    def unserved(self) -> list[str]:
        """The workflows that have queued runs and no live worker."""
        return run_queries.unserved(self.user, self.served, 5)

    @cached_property
    def windows(self) -> list[MaintenanceWindow]:
        return maintenance.open_windows()[:3]


def context(request: HttpRequest) -> dict[str, Any]:
    theme = request.COOKIES.get("holdshort_theme")
    found = {"request": request, "theme": theme if theme in ("light", "dark") else "", "in_project": in_project()}
    if not isinstance(user := request.user, User):
        return found
    worker = "holdshort serve --app FILE" if backend.is_sqlite() else "holdshort worker --app FILE"
    if in_project():
        worker = "python manage.py holdshort worker"
    why_not = {
        permission.name.lower(): str(permissions.check(user, permission) or "") for permission in permissions.Permission
    }
    return found | {
        "user": user,
        "layout": Layout(user, request.resolver_match),
        "why_not": why_not,
        "worker_command": worker,
        "has_socket": not in_project() or HAS_SOCKET in scope_of(request),
        "server_time": datetime.now(UTC).isoformat(),
        "csrf_cookie": settings.CSRF_COOKIE_NAME,
    }
