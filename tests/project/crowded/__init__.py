"""Additions to the shop of `examples/`, with every name and setting that could get in Holdshort's way."""
