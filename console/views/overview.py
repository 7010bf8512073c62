"""The overview page: urgent gates, active and failed runs, workers and trends."""

from holdshort.approvals import run_queries
from holdshort.approvals.access.models import User
from holdshort.approvals.gates import queries as gate_queries
from holdshort.approvals.reports import trends
from holdshort.console.http.decorators import SAME_FOR_ROLE, PageResponse, Request, once, page
from holdshort.console.ui.charts import Chart, chart
from holdshort.console.ui.components import duration
from holdshort.console.views import inbox, runs
from holdshort.runs.db.clock import clock
from holdshort.runs.enums import GateStatus, Status
from holdshort.runs.models import Run
from holdshort.runs.operations.budgets import format_cost
from holdshort.runs.workers import heartbeat

_ROWS = 7
_SMALL = 1000  # up to this many runs, the charts are measured at each refresh; above, at every fourth


@page()
def show(request: Request) -> PageResponse:
    user, counts, workers = request.user, runs.count_all(request), heartbeat.alive()
    doing = {run: step for worker in workers for run, step in worker.doing.items()}
    loads = heartbeat.loads(workers)
    held = counts[Status.RUNNING] or counts[Status.UNDOING] or any(load.threads or load.async_runs for load in loads)
    active = [*(run_queries.running(user, _ROWS) if held else []), *_newest(user, Status.WAITING, _ROWS)]
    total, open_now = sum(counts.values()), sum(inbox.audiences(request).values())
    period = request.period // (4 if total > _SMALL else 1)
    context = {
        "gates": gate_queries.page(user, gate_queries.Filter(status=GateStatus.OPEN), limit=_ROWS, mask_all=True).items,
        "open": open_now,
        "counts": counts,
        "total": total,
        "active": [(run, doing.get(run.id)) for run in active[:_ROWS]],
        "failed": _newest(user, Status.FAILED, 3) if counts[Status.FAILED] else [],
        "workers": loads,
        "now": clock.now(),
        "charts": _charts(once(request, ("trends", period), lambda: trends.measure(user), keep=True), open_now),
    }
    return PageResponse("overview.html", context, cache_key=SAME_FOR_ROLE)


def _newest(user: User, status: Status, limit: int) -> list[Run]:
    return run_queries.search(user, status=status).page(limit=limit).items


def _charts(found: trends.Trends, open_now: int) -> list[Chart]:
    axis = f"{duration(found.span)} ago", "now"
    waited = "None yet" if found.wait is None else duration(found.wait)
    cost = format_cost(float(sum(found.costs)))
    return [
        chart("Runs ended", f"{sum(found.ended):,}", "in all", found.ended, axis),
        chart("Open gates", f"{open_now:,}", "now", found.open_gates, axis),
        chart("Time to decision", waited, "median" if found.wait is not None else "", found.waits, axis),
        chart("Model cost", cost, "as reported" if found.all_costs else "or more", found.costs, axis),
    ]
