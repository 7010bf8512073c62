"""Where Django looks for this app's tables. Each is defined in its own subpackage."""

from holdshort.approvals.access.models import Token, User
from holdshort.approvals.alerts.models import Alert, AlertRule
from holdshort.approvals.gates.models import Decision, Gate
from holdshort.approvals.notifications.models import Channel, Delivery
from holdshort.approvals.policies.models import Policy

__all__ = ["Alert", "AlertRule", "Channel", "Decision", "Delivery", "Gate", "Policy", "Token", "User"]
