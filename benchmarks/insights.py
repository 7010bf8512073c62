"""The Insights page over the database of `pages`: 100,000 runs, of which 87,000 have a decided gate."""

import sys
from collections.abc import Iterator
from statistics import median, quantiles

import psycopg

from benchmarks import crowd
from benchmarks.figures import Figure, show
from benchmarks.pages import LOOKS, timed
from benchmarks.systems.holdshort_cluster import Cluster
from tests.support.deployment import Deployment
from tests.support.waits import until


def measure(deployment: Deployment) -> Iterator[Figure]:
    cluster = Cluster(deployment)
    from holdshort.approvals.alerts.models import Alert
    from holdshort.approvals.audit import job
    from holdshort.runs.journal.store import last_entry
    from holdshort.runs.models import SearchSegment
    from holdshort.runs.search import indexer

    browser = cluster.sign_in("ada")
    until(job.latest)  # the server's first verification: the copies that follow have no sound chains
    deployment.server.terminate()
    crowd.fill(cluster)
    # The page does not search, so an empty segment spares the server five minutes of indexing.
    SearchSegment.objects.create(first=indexer.last_indexed() + 1, last=last_entry())
    deployment.serve(env={"HOLDSHORT_SEAL_SECONDS": 3600})
    until(lambda: Alert.objects.count() >= crowd.FAILED + crowd.PARKED, timeout=300)
    until(lambda: not Alert.objects.filter(tell_at__isnull=False).exists(), timeout=60)
    with psycopg.connect(cluster.database_url, autocommit=True) as connection:
        connection.execute("VACUUM ANALYZE")  # as in `pages`
    for period, query in (("30 days", ""), ("all runs", "?since=2000-01-01")):
        looks = [timed(browser, f"/insights/{query}") for _ in range(LOOKS)]
        yield Figure(f"{period}, median", median(looks), "ms")
        yield Figure(f"{period}, 95th percentile", quantiles(looks, n=20)[-1], "ms", at_most=300)


if __name__ == "__main__":
    with crowd.deployed() as deployment:
        status = show("insights", measure(deployment))
    sys.exit(status)
