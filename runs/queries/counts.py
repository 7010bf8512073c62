"""Counts runs by status."""

from django.db.models import Count, QuerySet, Value

from holdshort.runs.enums import Status
from holdshort.runs.models import Run


def by_status(runs: QuerySet[Run] | None = None) -> dict[Status, int]:
    """Counts these runs, or all runs, by status."""
    runs = (Run.objects.all() if runs is None else runs).order_by()
    done = Status.COMPLETED.value  # nearly all runs are completed, and they are far quicker to count ungrouped
    others = runs.filter(status__in=[status.value for status in Status if status != done]).values_list("status")
    completed = runs.filter(status=done).values_list(Value(done))
    found = dict(others.annotate(count=Count("*")).union(completed.annotate(count=Count("*")), all=True))
    return {status: found.get(status, 0) for status in Status}
