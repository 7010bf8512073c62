"""How many runs there are, by state and by worker."""

from django.db.models import Count, QuerySet

from holdshort.runs.models import Run
from holdshort.runs.vocabulary import Status


def by_status(runs: QuerySet[Run]) -> dict[Status, int]:
    others = runs.filter(status__in=[status for status in Status if status != Status.COMPLETED])
    found = dict(others.order_by().values_list("status").annotate(count=Count("*")))
    found[Status.COMPLETED] = runs.filter(status=Status.COMPLETED).count()  # nearly all, and far quicker ungrouped
    return {status: found.get(status, 0) for status in Status}


def by_worker() -> dict[str, int]:
    """The runs that each worker holds."""
    return dict(Run.objects.filter(worker__gt="").values_list("worker").annotate(count=Count("*")))
