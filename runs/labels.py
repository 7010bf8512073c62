"""The labels of Holdshort's apps, which also begin the names of their tables. Migrations and SQL must use these.

In another Django project they have a prefix, since that project may have a `runs` or an `approvals` of its own.
"""

from django.conf import settings

_PREFIX = "holdshort_" if "holdshort.django" in settings.INSTALLED_APPS else ""

RUNS = f"{_PREFIX}runs"
APPROVALS = f"{_PREFIX}approvals"
