"""What other parts of oversight may want to act on. Each is sent inside the transaction that made the change."""

from django.dispatch import Signal

opened = Signal()
"""With `gate`. Sent again when an edit has brought more policies to bear."""

escalated = Signal()
"""With `gate`, and the `demand` whose deadline passed."""

alarmed = Signal()
"""With `run` and `message`: the engine met something that a person must hear of."""
