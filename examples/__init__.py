"""Workflows to read and to run."""
