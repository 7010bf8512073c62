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

    USERNAME_FIELD = "name"
    objects = BaseUserManager["User"]()


class Token(models.Model):
    user = models.ForeignKey(User, models.PROTECT, related_name="tokens")
    digest = models.TextField(unique=True)  # the token itself is shown once, and not kept
    created_at = models.DateTimeField()


class Reveal(models.Model):
    """While it lasts, this user sees the sensitive values of one tree of runs."""

    user = models.ForeignKey(User, models.PROTECT, related_name="+")
    root = models.TextField()
    until = models.DateTimeField()
