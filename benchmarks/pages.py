"""The console's pages over a large database: 100,000 runs, 2,000,000 entries, 10,000 open gates and 13,000 alerts."""

import html
import re
import sys
import time
from collections.abc import Iterator
from statistics import median, quantiles

import httpx
import psycopg

from benchmarks import crowd
from benchmarks.figures import Figure, show
from benchmarks.systems.holdshort_cluster import Cluster
from tests.support.deployment import Deployment
from tests.support.waits import until

LOOKS = 40
NEXT = " (next page)"
FOR_ADMINS = ("/settings/user/", "/settings/channels/new/")
ORDER = crowd.FIRST_ORDER + crowd.FAILED + 1234  # of one run that ended three months ago
SEARCHES = {"nothing": "nowhere", "one run": str(ORDER), "most": "order", "only old runs": "warranty"}
_AUDIT_FILTERS = [
    *("actor=operator", "actor=nobody", "actor=worker:none", "kind=failed", "kind=rewound"),
    *("action=refund", "action=nothing", "verdict=approve", "verdict=skip", "run=finished", "run=long"),
    *("since=1+hour+ago", "until=80+days+ago", "since=60+days+ago&until=59+days+ago", "since=2099-01-01"),
    *(f"q={query}" for query in (*SEARCHES.values(), "zq")),
    f"q={ORDER}&actor=operator&action=refund&verdict=approve&since=100+days+ago",
]
_POLICY = {"about": "action", "effect": "hold", "match.action": "refund"}
_REVIEW = {"about": "review", "effect": "hold", "match.confidence_below": "0.95"}

Forms = dict[str, tuple[str, dict[str, str]]]
FORMS: Forms = {
    "preview of a policy on actions": ("/policies/preview/", _POLICY),
    "preview of a policy on confidence": ("/policies/preview/", _REVIEW),
    **{
        f"preview of an alert rule, {condition}": ("/alerts/rules/preview/", {"condition": condition, "after": "1 min"})
        for condition in ("paused", "gate_open", "running", "queued", "failed", "no_worker")
    },
    "plan of a retry": ("/runs/failed/retry/plan/", {"step": "1"}),
}


def addresses(gate: str, settled: str) -> list[str]:
    def searched(*lists: str) -> list[str]:
        return [f"{start}q={query}" for start in lists for query in SEARCHES.values()]

    lists = ["/gates/", "/gates/?tab=all", "/gates/?tab=settled", "/runs/", "/runs/?status=failed", "/runs/?q=order"]
    lists += ["/audit/", "/audit/?all=1", "/audit/?all=1&q=order", "/alerts/"]
    return [
        *("/", *lists, *(f"{each}{NEXT}" for each in lists)),
        *("/gates/?kind=action", "/gates/?kind=question", "/gates/?tab=settled&kind=question"),
        *(f"/gates/{gate}/", f"/gates/{settled}/", f"/gates/{gate}/whole/", f"/selected/gates/?id={gate}"),
        *("/runs/?status=waiting", "/runs/?status=paused", "/runs/?workflow=claim", "/runs/?parent=long", "/start/"),
        *searched("/search/?", "/runs/?", "/gates/?", "/gates/?tab=settled&"),
        *("/search/?q=harbour", "/search/?q=kettle", "/search/?q=zq", "/search/?q=12", "/search/?q=東京"),
        *(f"/audit/?{scope}{each}" for each in _AUDIT_FILTERS for scope in ("", "all=1&")),
        *("/runs/finished/", "/runs/finished/?step=11", "/runs/finished/whole/", "/runs/finished/memory/"),
        *("/runs/failed/retry/", "/runs/finished/rollback/?step=1"),
        *("/runs/long/", "/runs/long/?from=1", "/runs/long/?step=10000", "/runs/long/whole/?step=10000"),
        *(f"/runs/long/memory/{query}" for query in ("", "?at=10000", "?since=10000", "?q=fact+7", "10000.0/")),
        *("/runs/long/retry/?step=10000", "/runs/long/rollback/?step=10000"),
        *("/alerts/?status=acknowledged", "/alerts/?status=resolved", "/alerts/?rule=Failed+runs"),
        *("/alerts/rules/new/", "/alerts/rules/1/", "/policies/", "/policies/new/", "/policies/1/"),
        *("/workers/", "/maintenance/", "/settings/user/?name=ada", "/settings/channels/new/"),
        *(f"/settings/{each}/" for each in ("users", "groups", "tokens", "password", "channels")),
    ]


def measure(deployment: Deployment) -> Iterator[Figure]:
    cluster = Cluster(deployment)
    from holdshort.approvals.access.models import Role, User
    from holdshort.approvals.alerts.models import Alert
    from holdshort.approvals.audit import job
    from holdshort.approvals.gates.models import Gate
    from holdshort.approvals.policies import store
    from holdshort.runs.journal.store import last_entry
    from holdshort.runs.models import JournalEntry, Run
    from holdshort.runs.search import indexer

    admin, browser = cluster.sign_in("ada"), cluster.sign_in("bob")  # an operator's queries also filter by team
    User.objects.filter(name="ada").update(role=Role.ADMIN)
    store.add(User.objects.get(name="ada"), {"name": "refunds", "match": {"action": "refund"}, "effect": "hold"})
    until(job.latest)  # the server's first verification: the copies that follow have no sound chains
    deployment.server.terminate()
    crowd.fill(cluster)

    def serve() -> None:
        deployment.serve(env={"HOLDSHORT_SEAL_SECONDS": 3600})

    serve()
    began = time.perf_counter()
    until(lambda: last_entry() - indexer.last_indexed() < indexer.ENTRIES, timeout=1800)
    yield Figure("for a server to index all of it for searches", time.perf_counter() - began, "s")
    until(lambda: Alert.objects.count() >= crowd.FAILED + crowd.PARKED, timeout=300)
    with psycopg.connect(cluster.database_url, autocommit=True) as connection:
        connection.execute("VACUUM ANALYZE")  # as autovacuum would have, over the months
    for table in (Run, JournalEntry, Gate, Alert):
        yield Figure(f"rows of {table.__name__}", table.objects.count(), "")

    deployment.server.terminate()
    serve()
    cluster.worker(4)
    yield from first_openings(browser)
    yield from every_page(browser, admin, *(Gate.objects.get(run=run).id for run in ("parked", "finished")))
    unserved = [timed(browser, "/search/?q=z") for _ in range(LOOKS)]
    yield Figure("p95 of a search for one letter, which no index serves", quantiles(unserved, n=20)[-1], "ms")


def first_openings(browser: httpx.Client) -> Iterator[Figure]:
    """Measures the first opening of runs' pages, in a server that has shown no run yet."""
    for run, what in (
        ("failed", "any run, which loads the templates"),
        ("finished", "a run of 12 steps"),
    ):
        yield Figure(f"first opening of {what}", timed(browser, f"/runs/{run}/"), "ms")
    yield Figure(f"first opening of a run of {crowd.LONG:,} steps", timed(browser, "/runs/long/"), "ms", at_most=100)
    yield Figure("its size", len(browser.get("/runs/long/").content) / 1000, "KB", at_most=500)
    yield Figure("first opening of its memory, which folds it whole", timed(browser, "/runs/long/memory/"), "ms")


def every_page(operator: httpx.Client, admin: httpx.Client, gate: str, settled: str) -> Iterator[Figure]:
    asked = {page: (_followed(operator, page), None) for page in addresses(gate, settled)} | FORMS
    highs, firsts = [], []
    for name, (address, fields) in asked.items():
        browser = admin if address.startswith(FOR_ADMINS) else operator
        looks = [timed(browser, address, fields) for _ in range(LOOKS)]
        highs.append(quantiles(looks, n=20)[-1])
        firsts.append(looks[0])
        yield Figure(f"p95 {name.replace(gate, 'OPEN').replace(settled, 'SETTLED')}"[:61], highs[-1], "ms", at_most=100)
    yield Figure(f"p95 of the median page, of {len(highs)}", median(highs), "ms")
    yield Figure("first look at the median page, with no row or answer kept", median(firsts), "ms")
    yield Figure("first look at the slowest page", max(firsts), "ms")
    yield Figure("p95 of the slowest page", max(highs), "ms", at_most=100)


def _followed(browser: httpx.Client, page: str) -> str:
    if not page.endswith(NEXT):
        return page
    first = page.removesuffix(NEXT)
    link = re.search(r'rel="next" href="([^"]+)"', browser.get(first).text)
    assert link, f"{first} has no next page"
    return first.partition("?")[0] + html.unescape(link[1])


def timed(browser: httpx.Client, address: str, fields: dict[str, str] | None = None) -> float:
    token = {"csrfmiddlewaretoken": browser.cookies["holdshort_csrf"]}
    began = time.perf_counter()
    (browser.get(address) if fields is None else browser.post(address, data=fields | token)).raise_for_status()
    return (time.perf_counter() - began) * 1000


if __name__ == "__main__":
    with crowd.deployed() as deployment:
        status = show("pages", measure(deployment))
    sys.exit(status)
