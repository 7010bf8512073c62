"""Keeps a step's log lines with it: the first fifty and the last fifty, each cut to 500 characters."""

import logging

from holdshort.runs.sdk import context
from holdshort.runs.values import printable

_HALF = 50
_LINE = 500


class StepLog(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if here := context.inside():
            try:
                here.logs.append((record.levelname.lower(), printable(self.format(record), _LINE)))
            except Exception:
                self.handleError(record)
            if len(here.logs) > 2 * _HALF:
                del here.logs[_HALF]
                here.logs_dropped += 1


handler = StepLog()


class Discreet(logging.Formatter):
    """For a process's own log, which has no readers' rights: what a run with sensitive data logs is left out."""

    def format(self, record: logging.LogRecord) -> str:
        here = context.inside()
        if here and (here.labels or (here.recall and here.recall.history.life.masked)):
            said = {"msg": "Step %s logged a line, which is kept with its run.", "args": (here.name,)}
            record = logging.makeLogRecord(vars(record) | said | dict.fromkeys(("exc_info", "exc_text", "stack_info")))
        return super().format(record)


def kept(here: context.Inside) -> list[tuple[str, str]]:
    gap = [("info", f"… {here.logs_dropped:,} lines left out …")] if here.logs_dropped else []
    return [*here.logs[:_HALF], *gap, *here.logs[_HALF:]]
