"""Alerts: rules about what has waited too long, and the alerts that they raise."""
