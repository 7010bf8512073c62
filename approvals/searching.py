"""The tables whose rows the search index holds."""

from holdshort.approvals.gates import listing as gates
from holdshort.runs import listing as runs

SOURCES = (runs.SEARCHED, gates.SEARCHED)
