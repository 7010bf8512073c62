"""The Django app, which owns the objects that a whole process shares."""

from typing import TYPE_CHECKING, Any

from django.apps import AppConfig, apps
from django.db import router
from django.db.backends.signals import connection_created

if TYPE_CHECKING:
    from holdshort.runs.operations.gatekeeper import Gatekeeper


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
        from holdshort.runs.operations import maintenance, rates, timers
        from holdshort.runs.operations.attachments import AttachmentStore
        from holdshort.runs.queries.scope_search import ScopeSearch
        from holdshort.runs.sdk import attachments
        from holdshort.runs.workers.sweeper import Schedule

        self.database = router.db_for_write(self.get_model("Run"))  # the alias. All of Holdshort's tables must share it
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


def runs_app() -> RunsConfig:
    """Returns the app. Each step calls this several times, so it skips the checks of `get_app_config`."""
    return apps.app_configs.get("holdshort_runs") or apps.app_configs["runs"]  # type: ignore[return-value]


def in_project() -> bool:
    """Returns whether Holdshort is installed in another Django project, rather than stand-alone."""
    return "holdshort_runs" in apps.app_configs
