"""Is anything wrong, and what needs a person?"""

import time
from collections.abc import Sequence
from decimal import Decimal
from functools import lru_cache
from typing import Any

from django.db import connection

from holdshort.approvals import trends
from holdshort.approvals.access import rights
from holdshort.approvals.access.sight import Sight
from holdshort.approvals.gates.listing import MOST_URGENT_FIRST
from holdshort.console.pages import inbox
from holdshort.console.screens import Request, Screen, page
from holdshort.console.showing.components import spelled
from holdshort.runs import listing, tallies
from holdshort.runs.clock import clock
from holdshort.runs.vocabulary import ENDED, Status
from holdshort.runs.workers import presence

_ROWS = 7
_SMALL = 1000  # runs. Up to here the charts are measured every two seconds; beyond, once a minute


@page()
def show(request: Request) -> Screen:
    gates, runs = inbox.open_gates(request.user), rights.runs(request.user)
    counts, workers = tallies.by_status(runs), list(presence.alive().order_by("started_at"))
    doing = {run: step for worker in workers for run, step in worker.doing.items()}
    held = tallies.by_worker()
    busy = list(runs.filter(worker__gt="").order_by(*listing.NEWEST_FIRST)[:_ROWS])
    resting = runs.filter(status=Status.WAITING).order_by(*listing.NEWEST_FIRST)[:_ROWS]
    total = sum(counts.values())
    context = {
        "gates": Sight(None).gates(gates.order_by(*MOST_URGENT_FIRST)[:_ROWS]),
        "open": gates.count(),
        "counts": counts,
        "total": total,
        "unfinished": total - sum(counts[status] for status in ENDED),
        "active": [(run, doing.get(run.id)) for run in [*busy, *resting][:_ROWS]],
        "failed": runs.filter(status=Status.FAILED).order_by(*listing.NEWEST_FIRST)[:4],
        "workers": [(worker, held.get(worker.id, 0)) for worker in workers],
        "now": clock.now(),
        **_charts(str(connection.settings_dict["NAME"]), time.monotonic() // (60 if total > _SMALL else 2)),
    }
    return Screen("overview.html", context, personal=False)


@lru_cache(maxsize=1)
def _charts(database: str, period: float) -> dict[str, Any]:
    """The arguments only say when to measure again."""
    found = trends.measure()
    waited = "None yet" if found.wait is None else spelled(found.wait)
    cost = format(sum(found.costs, Decimal()).normalize(), ",f")
    charts = [
        _chart("Runs ended", f"{sum(found.ended):,}", "in all", found.ended),
        _chart("Open gates", f"{found.open_gates[-1]:,}", "now", found.open_gates),
        _chart("Time to decision", waited, "median" if found.wait is not None else "", found.waits),
        _chart("Model cost", cost, "as reported" if found.all_costs else "or more", found.costs),
    ]
    return {"charts": charts, "span": found.span}


def _chart(title: str, figure: str, unit: str, series: Sequence[float | Decimal]) -> dict[str, Any]:
    heights = [max(round(40 * float(each) / float(max(series))), 2) if each else 0 for each in series]
    bars = [{"x": place * 10, "y": 40 - (height or 1), "height": height} for place, height in enumerate(heights)]
    return {"title": title, "figure": figure, "unit": unit, "bars": bars}
