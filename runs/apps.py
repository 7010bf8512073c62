"""The Django app, which owns the objects that a whole process shares."""

from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from django.apps import AppConfig, apps
from django.conf import settings
from django.core import checks
from django.db import router
from django.db.backends.signals import connection_created

if TYPE_CHECKING:
    from holdshort.runs.operations.gatekeeper import Gatekeeper

joined: ContextVar[bool] = ContextVar("holdshort_joined", default=False)  # true while in a project's own transaction


class RunsConfig(AppConfig):
    name = "holdshort.runs"
    default_auto_field = "django.db.models.BigAutoField"

    gatekeeper: "Gatekeeper"  # set by `ApprovalsConfig.ready()`

    def __init__(self, *args: Any) -> None:
        from holdshort.runs.labels import RUNS  # which reads the settings

        self.label = RUNS
        super().__init__(*args)

    def ready(self) -> None:
        from holdshort.runs.db import backend
        from holdshort.runs.engine.host import Tracing
        from holdshort.runs.journal.hooks import CommitHooks
        from holdshort.runs.journal.reader import HistoryReader
        from holdshort.runs.operations import maintenance, rates, start, timers
        from holdshort.runs.operations.attachments import AttachmentStore
        from holdshort.runs.queries.scope_search import ScopeSearch
        from holdshort.runs.sdk import attachments
        from holdshort.runs.sdk.starts import Start
        from holdshort.runs.workers.sweeper import Schedule

        # Two aliases of the one database that has all of Holdshort's tables. They differ only in a worker or a server
        # inside another project, where the engine has connections of its own.
        self.own_database = self.project_database = router.db_for_write(self.get_model("Run"))
        self.hooks = CommitHooks()
        self.tracing = Tracing()
        self.histories = HistoryReader(max_bytes=128 * 2**20)
        self.scope_search = ScopeSearch()
        self.sweeper = Schedule()
        self.sweeper.add(timers.fire_due, due=timers.next_due)
        self.sweeper.add(maintenance.enforce)
        self.sweeper.add(rates.sweep)
        attachments.store = AttachmentStore()
        connection_created.connect(backend.on_connection)
        Start.insert = start.start_from_code
        checks.register(_check_project_app, "holdshort")

    @property
    def database(self) -> str:
        """The alias to use now."""
        return self.project_database if joined.get() else self.own_database


def _check_project_app(**_: Any) -> list[checks.CheckMessage]:
    """Reports a project that lacks `holdshort.django`, which is the app that has all the other checks."""
    is_stand_alone = settings.AUTH_USER_MODEL == "approvals.User"
    if is_stand_alone or apps.is_installed("holdshort.django"):
        return []
    hint = "Add it. `INSTALLED_APPS += holdshort.django.APPS` adds Holdshort's own."
    return [checks.Error("INSTALLED_APPS lacks 'holdshort.django'.", hint, id="holdshort.E001")]


def runs_app() -> RunsConfig:
    """Returns the app. Each step calls this several times, so it skips the checks of `get_app_config`."""
    return apps.app_configs.get("holdshort_runs") or apps.app_configs["runs"]  # type: ignore[return-value]
