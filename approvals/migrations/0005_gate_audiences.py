from django.apps.registry import Apps
from django.db import migrations
from django.db.backends.base.schema import BaseDatabaseSchemaEditor

from holdshort.approvals.gates.requirements import Approver, audience
from holdshort.runs.labels import APPROVALS


def update_audiences(apps: Apps, editor: BaseDatabaseSchemaEditor) -> None:
    """Works out again whose inbox each open gate is in. The columns are derived, so today's rule is the one to use."""
    users = apps.get_model(APPROVALS, "User").objects.filter(is_active=True, role__in=("operator", "admin"))
    now = {user.name: Approver(user.name, user.groups) for user in users}
    gates = apps.get_model(APPROVALS, "Gate").objects.filter(status="open")
    slim = gates.only("demands", "starter", "assignee", "version", "wanted_from", "not_from")
    for gate in slim.prefetch_related("decisions").iterator(500):
        given = [
            Approver(decision.by, [group for group in decision.groups if group in now[decision.by].groups])
            for decision in gate.decisions.all()
            if decision.version == gate.version and decision.verdict in ("approve", "edit") and decision.by in now
        ]
        wanted_from, not_from = audience(gate.demands, given, starter=gate.starter, assignee=gate.assignee, now=now)
        if (wanted_from, not_from) != (gate.wanted_from, gate.not_from):
            gates.filter(id=gate.id).update(wanted_from=wanted_from, not_from=not_from)


class Migration(migrations.Migration):
    dependencies = [(APPROVALS, "0004_void_approvals")]
    operations = [migrations.RunPython(update_audiences, migrations.RunPython.noop)]
