"""Pages, forms, websocket consumers and the HTTP API. They hold no rule: they call `approvals` and `runs`.

`docs/contributing-console.md` says how to add a page.
"""
