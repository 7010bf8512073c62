from enum import StrEnum

from django.contrib.auth.base_user import AbstractBaseUser, BaseUserManager
from django.core.exceptions import ValidationError
from django.db import models

from holdshort.runs.db.clock import clock
from holdshort.runs.db.fields import JsonText
from holdshort.runs.enums import SYSTEM
from holdshort.runs.errors import RequestError
from holdshort.runs.labels import APPROVALS


class Role(StrEnum):
    AGENT = "agent"
    VIEWER = "viewer"
    OPERATOR = "operator"
    ADMIN = "admin"


class UserManager(BaseUserManager["User"]):
    def create_superuser(self, name: str, password: str | None = None) -> "User":
        """Adds an admin, for Django's `createsuperuser` command."""
        from holdshort.approvals.access import accounts  # which imports this module

        try:
            return accounts.add_user(name, role=Role.ADMIN, password=password, actor=SYSTEM)
        except RequestError as error:
            raise ValidationError(str(error)) from None


class User(AbstractBaseUser):
    """A person or an agent. Journals refer to a user by name, so one is disabled, never renamed or deleted."""

    name = models.CharField(max_length=150, unique=True)
    role = models.TextField()
    groups = JsonText(default=list)
    is_active = models.BooleanField(default=True)
    # the user's id at the single sign-on provider
    subject = models.CharField(max_length=1000, null=True, blank=True, unique=True)
    slack_id = models.CharField(max_length=70, null=True, blank=True, unique=True)  # WORKSPACE/MEMBER
    failures = models.IntegerField(default=0)  # wrong passwords in a row
    locked_until = models.DateTimeField(null=True)
    version = models.IntegerField(default=1, db_default=1)  # rises with each change
    session_epoch = models.IntegerField(default=0, db_default=0)  # raised to end all of the user's sign-ins

    reads_database = False  # true for the unsaved viewer that a command with no token uses. It sees all teams

    USERNAME_FIELD = "name"
    objects = UserManager()

    def get_session_auth_hash(self) -> str:
        """Returns what a session must hold to stay valid. It changes with the password, and with `session_epoch`."""
        return super().get_session_auth_hash() + (f":{self.session_epoch}" if self.session_epoch else "")


class Token(models.Model):
    user = models.ForeignKey(User, models.PROTECT, related_name="tokens")
    digest = models.TextField(unique=True)  # a hash: the token itself is shown once, and not stored
    label = models.TextField(default="")
    created_at = models.DateTimeField()
    expires_at = models.DateTimeField(null=True)
    revoked_at = models.DateTimeField(null=True)
    used_at = models.DateTimeField(null=True)  # to the minute

    @property
    def status(self) -> str:
        """Is `live` if the token works, and otherwise `revoked`, `expired`, or `disabled` while its user is."""
        if self.revoked_at:
            return "revoked"
        if self.expires_at and self.expires_at <= clock.now():
            return "expired"
        return "live" if self.user.is_active else "disabled"


class Reveal(models.Model):
    """Lets one user see the sensitive values of one tree of runs, or of one scope, until a set time."""

    user = models.ForeignKey(User, models.PROTECT, related_name="+")
    root = models.TextField()  # a run's id, or a scope's journal
    until = models.DateTimeField()


class ThrottleCounter(models.Model):
    """Counts how often one user has caused one kind of entry within an hour."""

    key = models.TextField(primary_key=True)
    since = models.DateTimeField()
    count = models.BigIntegerField(default=0)

    class Meta:
        db_table = f"{APPROVALS}_tally"
