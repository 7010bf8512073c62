"""Pages, forms, websocket consumers and the HTTP API. They hold no rule: they call `approvals` and `runs`."""
