"""Holdshort."""
