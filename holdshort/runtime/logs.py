"""The process's log, as text or (`HOLDSHORT_LOG_FORMAT=json`) JSON lines. Each line names its run and step."""

import json
import logging
from datetime import UTC, datetime

from holdshort.runs.conf import environ, in_project
from holdshort.runs.engine import logs
from holdshort.runs.sdk import context
from holdshort.runs.values import Json
from holdshort.runtime.config import SetupError


def to_terminal(level: int = logging.INFO) -> None:
    """Sends the log to standard error, unless a project's LOGGING has a handler for it."""
    format = environ.get("HOLDSHORT_LOG_FORMAT", "").strip().lower() or "text"
    if format not in ("text", "json"):
        raise SetupError(f"HOLDSHORT_LOG_FORMAT must be text or json, not {format!r}.")
    if in_project() and any(handler is not logs.handler for handler in logging.getLogger().handlers):
        return  # the project's LOGGING says where lines go
    terminal = logging.StreamHandler()
    terminal.setLevel(level)
    terminal.setFormatter(_Formatter(as_json=format == "json"))
    logging.getLogger().addHandler(terminal)
    logging.getLogger().setLevel(logging.INFO)
    for name in ("celery", "kombu", "httpx", "uvicorn", "websockets"):
        _quieten(name, logging.WARNING)
    for name in ("django.request", "psycopg.pool"):  # 4xx errors go to the caller, and we log outages ourselves
        _quieten(name, logging.ERROR)


def _quieten(name: str, level: int) -> None:
    if not (in_project() and (name == "django.request" or logging.getLogger(name).level)):  # a project keeps its own
        logging.getLogger(name).setLevel(level)


class _Formatter(logging.Formatter):
    def __init__(self, *, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        where, masked = _current_place()
        where = where or ({"run": vars(record)["run"]} if "run" in vars(record) else {})
        # This log has no access control, so it leaves out what the code of a run with sensitive data logs.
        withheld = masked and not record.name.startswith("holdshort.runs")
        message = "(left out, as the run has sensitive data)" if withheld else super().format(record)
        at = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        if self._as_json:
            return json.dumps(
                {"at": at, "level": record.levelname.lower(), "logger": record.name, **where, "message": message}
            )
        place = "".join(f" {name}={value}" for name, value in where.items())
        return f"{at} {record.levelname} {record.name}{place}: {message}"


def _current_place() -> tuple[dict[str, Json], bool]:
    here = context.place.get()
    if here is None:
        return {}, False
    if not isinstance(here, context.StepContext):
        return {"run": here.history.run}, here.history.life.masked
    if here.recall is None:
        return {}, False
    history = here.recall.history
    masked = here.is_sensitive() or history.life.masked
    return {"run": history.run, "step": here.number, "step_name": here.name}, masked
