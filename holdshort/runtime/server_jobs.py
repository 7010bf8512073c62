"""Starts the jobs of a server. In another Django project, whose web servers run none, workers start them too."""

from holdshort.approvals.audit.job import AuditJob
from holdshort.approvals.gates.filters import SOURCES
from holdshort.approvals.slack.listener import Listener
from holdshort.runs.db import backend
from holdshort.runs.search.indexer import Indexer
from holdshort.runs.workers import sweeper


def start() -> None:
    if not backend.is_sqlite():
        sweeper.Loop("indexer", [Indexer(SOURCES)], interval=1).start()
    sweeper.Loop("audit", [AuditJob()]).start()
    sweeper.Loop("slack", [Listener()], interval=1).start()
