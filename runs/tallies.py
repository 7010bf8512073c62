"""How many runs there are, by state and by worker."""

from django.db.models import Count, QuerySet

from holdshort.runs.models import Run
from holdshort.runs.vocabulary import Status


def by_status(runs: QuerySet[Run]) -> dict[Status, int]:
    found = dict(runs.order_by().values_list("status").annotate(count=Count("*")))
    return {status: found.get(status, 0) for status in Status}


def by_worker() -> dict[str, int]:
    """The runs that each worker holds."""
    return dict(Run.objects.filter(worker__gt="").values_list("worker").annotate(count=Count("*")))
