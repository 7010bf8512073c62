"""The forms for signing in, and for users, tokens and passwords."""

from datetime import timedelta
from typing import Any

from holdshort.approvals.access.models import Role
from holdshort.console.forms.base import Checkbox, Choice, Form, Text, VersionForm
from holdshort.runs.values.durations import parse_duration


class SignInForm(Form):
    username = Text(strip=False)
    password = Text(strip=False)


class UserForm(VersionForm):
    """Adds the user `name`, or changes the user `existing`."""

    name = Text()
    existing = Text()
    role = Choice(Role)
    groups = Text()
    active = Checkbox()
    slack_id = Text()
    password = Text(strip=False, empty_value=None)
    restore_tokens = Checkbox()

    def clean_role(self) -> Role:
        return self.cleaned_data["role"] or Role.VIEWER

    def clean_groups(self) -> list[str]:
        return [group for group in self.cleaned_data["groups"].replace(";", ",").split(",") if group.strip()]

    def clean(self) -> dict[str, Any]:
        """Sets the fields that were left as the page showed them to None, so as not to undo someone else's change."""
        for field in ("role", "groups", "active"):
            if self.cleaned_data["existing"] and self.data.get(field, "") == self.data.get(f"opened_{field}"):
                self.cleaned_data[field] = None
        if self.data.get("slack_id") == self.data.get("opened_slack_id"):
            self.cleaned_data["slack_id"] = None
        return self.cleaned_data


class TokenForm(Form):
    user = Text()
    label = Text()
    lasts = Text()

    def clean_lasts(self) -> timedelta | None:
        return parse_duration(text, field="lasts") if (text := self.cleaned_data["lasts"]) else None


class PasswordForm(Form):
    old = Text(strip=False)
    password = Text(strip=False)
    again = Text(strip=False)

    def clean(self) -> None:
        if self.cleaned_data["password"] != self.cleaned_data["again"]:
            self.add_error("again", "is not the same as the new password.")
