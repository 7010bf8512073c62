"""Imports the models of the subpackages, so that Django finds them."""

import holdshort.approvals.access.models
import holdshort.approvals.alerts.models
import holdshort.approvals.audit.models
import holdshort.approvals.gates.models
import holdshort.approvals.notifications.models
import holdshort.approvals.policies.models
import holdshort.approvals.schedules.models  # noqa: F401
