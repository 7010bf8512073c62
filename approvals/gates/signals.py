"""Signals about gates. Each is sent inside the transaction that made the change."""

from django.dispatch import Signal

opened = Signal()
"""Sent with `gate` when it opens, and again when an edit makes more policies match."""

changed = Signal()
"""Sent with `gate` when it opens, and after each decision, deadline, withdrawal or loss of an approval."""

escalated = Signal()
"""Sent with `gate`, and the `requirement` whose deadline passed."""

alarmed = Signal()
"""Sent with `run` and `message` when the engine meets something that a person must know of."""
