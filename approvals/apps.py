from django.apps import AppConfig


class ApprovalsConfig(AppConfig):
    name = "holdshort.approvals"
    label = "approvals"

    def ready(self) -> None:
        from holdshort.approvals.gates import deadlines
        from holdshort.approvals.gates.keeper import Keeper
        from holdshort.runs.gatekeeper import post
        from holdshort.runs.workers import sweeper

        post.keeper = Keeper()
        sweeper.register(deadlines.enforce_due, due=deadlines.next_due)
