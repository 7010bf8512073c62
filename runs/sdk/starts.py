"""`workflow.start(...)` and `workflow.using(...)`, by which an application starts a run from its own code."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Any, ClassVar, Generic, ParamSpec

from holdshort.runs.sdk import context
from holdshort.runs.sdk.outcomes import UsageError

if TYPE_CHECKING:
    from holdshort.runs.sdk.definitions import Workflow

P = ParamSpec("P")


@dataclass(frozen=True)
class StartedRun:
    id: str


@dataclass(frozen=True, kw_only=True)
class Start(Generic[P]):
    """A workflow, and the options to start it with."""

    insert: ClassVar[Callable[["Start[...]", dict[str, Any]], str] | None] = None  # set once Django is ready

    workflow: "Workflow[P, Any]"
    id: str | None = None
    start_at: datetime | None = None
    memory: Mapping[str, Any] | None = None
    by: object = None  # a user's name, or one of a project's users

    def start(self, /, *args: P.args, **kwargs: P.kwargs) -> StartedRun:
        """Starts a run with these arguments, in the caller's transaction."""
        name = self.workflow.name
        if context.place.get() and not context.inside():
            raise UsageError(f"{name}.start() was called in a workflow's body, which is replayed. Use hs.spawn.")
        if Start.insert is None:
            raise UsageError(
                f"{name}.start() needs a Django project that has holdshort.django.APPS in INSTALLED_APPS. "
                "From any other program, use holdshort.Client().start(...)."
            )
        return StartedRun(Start.insert(self, self.workflow.signature.bind(args, kwargs)))
