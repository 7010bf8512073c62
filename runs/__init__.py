"""Durable runs: the journal, its fold, values, memory, the engine and the workers.

This package imports nothing else of Holdshort.
"""
