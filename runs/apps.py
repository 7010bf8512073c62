from django.apps import AppConfig


class RunsConfig(AppConfig):
    name = "holdshort.runs"
    label = "runs"

    def ready(self) -> None:
        from holdshort.runs.operations import maintenance, timers
        from holdshort.runs.workers import sweeper

        sweeper.register(timers.fire_due, due=timers.next_due)
        sweeper.register(maintenance.enforce)
