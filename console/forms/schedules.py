"""The form of a schedule. Its input comes from `ui.schema_form`."""

from holdshort.console.forms.base import Text, VersionForm


class ScheduleForm(VersionForm):
    key = Text()
    name = Text()
    workflow = Text()
    cron = Text(empty_value=None)
    every = Text(empty_value=None)
    timezone = Text(empty_value=None)
    overlap = Text(empty_value=None)
    catch_up = Text(empty_value=None)
