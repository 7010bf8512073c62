from django.apps import AppConfig
from django.conf import settings
from django.db.models.signals import post_delete

from holdshort.runs.labels import APPROVALS


class ApprovalsConfig(AppConfig):
    name = "holdshort.approvals"
    label = APPROVALS
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        from holdshort.approvals.access.accounts import user_changed
        from holdshort.approvals.alerts import alarms
        from holdshort.approvals.alerts import evaluator as alert_evaluator
        from holdshort.approvals.alerts import notices as alert_notices
        from holdshort.approvals.gates import deadlines, eligibility, signals
        from holdshort.approvals.gates import notices as gate_notices
        from holdshort.approvals.gates.gatekeeper import PolicyGatekeeper
        from holdshort.approvals.notifications import delivery
        from holdshort.approvals.schedules import firing
        from holdshort.approvals.schedules import operations as schedules
        from holdshort.approvals.slack import messages as slack_messages
        from holdshort.runs.apps import runs_app
        from holdshort.runs.db import backend, zones
        from holdshort.runs.models import MaintenanceWindow

        models = [*self.get_models(), *runs_app().get_models()]
        backend.fold_case_in(models)
        if not settings.USE_TZ:
            zones.keep_time_zones(models)
        runs_app().gatekeeper = PolicyGatekeeper()
        sweeper = runs_app().sweeper
        sweeper.add(deadlines.enforce_due, due=deadlines.next_due)
        sweeper.add(firing.sweep, due=firing.next_due)
        sweeper.add(alert_evaluator.AlertEvaluator())
        sweeper.add(alert_notices.announce_due)
        sweeper.add(delivery.Dispatcher())
        post_delete.connect(deadlines.window_deleted, sender=MaintenanceWindow)
        user_changed.connect(eligibility.update_gates)
        user_changed.connect(schedules.follow_user)
        signals.opened.connect(gate_notices.opened)
        signals.escalated.connect(gate_notices.escalated)
        signals.changed.connect(slack_messages.changed)
        signals.alarmed.connect(alarms.alarmed)
