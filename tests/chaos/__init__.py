"""A cluster under faults, with scripted operators, judged by a ledger that the product cannot see: `scripts/chaos`."""
