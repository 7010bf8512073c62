from enum import StrEnum

from django.contrib.auth.base_user import AbstractBaseUser, BaseUserManager
from django.db import models

from holdshort.runs.fields import JsonText


class Role(StrEnum):
    AGENT = "agent"
    VIEWER = "viewer"
    OPERATOR = "operator"
    ADMIN = "admin"


class User(AbstractBaseUser):
    """Journals know a user by name, so a user is disabled, and never renamed or deleted."""

    name = models.CharField(max_length=150, unique=True)
    role = models.TextField()
    groups = JsonText(default=list)
    is_active = models.BooleanField(default=True)
    subject = models.CharField(max_length=1000, null=True, blank=True, unique=True)  # at the sign-on provider
    failures = models.IntegerField(default=0)  # of the password, in a row
    locked_until = models.DateTimeField(null=True)

    USERNAME_FIELD = "name"
    objects = BaseUserManager["User"]()


class Token(models.Model):
    user = models.ForeignKey(User, models.PROTECT, related_name="tokens")
    digest = models.TextField(unique=True)  # the token itself is shown once, and not kept
    label = models.TextField(default="")
    created_at = models.DateTimeField()
    expires_at = models.DateTimeField(null=True)
    revoked_at = models.DateTimeField(null=True)
    used_at = models.DateTimeField(null=True)  # to the minute


class Reveal(models.Model):
    """While it lasts, this user sees the sensitive values of one tree of runs."""

    user = models.ForeignKey(User, models.PROTECT, related_name="+")
    root = models.TextField()
    until = models.DateTimeField()
