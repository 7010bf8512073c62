"""The Policies, Alerts and Settings pages."""
