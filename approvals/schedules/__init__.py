"""Schedules, which start a workflow's runs at set times."""
