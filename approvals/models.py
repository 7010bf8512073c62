"""Where Django looks for this app's tables. Each is defined in its own subpackage."""

from holdshort.approvals.access.models import Token, User
from holdshort.approvals.gates.models import Decision, Gate
from holdshort.approvals.policies.models import Policy

__all__ = ["Decision", "Gate", "Policy", "Token", "User"]
