"""The demo's way in: a link that signs someone in once. Unless this process has made one, there is none."""

import secrets
import threading

from holdshort.console.screens import Request

_links: dict[str, str] = {}  # by token: whom it signs in
offered = threading.Event()


def link(user_name: str) -> str:
    """The path of a new link. From now on, this process also shows newcomers a short guide."""
    token = secrets.token_urlsafe(24)
    _links[token] = user_name
    offered.set()
    return f"/welcome/{token}/"


def redeem(token: str) -> str | None:
    return _links.pop(token, None)


def guides(request: Request) -> bool:
    return offered.is_set() and not request.live and not request.session.get("guide_dismissed")


def watches_first_run(request: Request) -> bool:
    """A newcomer's first decision leads to its run, as the guide says, and not on to the next gate."""
    first = guides(request) and not request.session.get("guide_decided")
    if first:
        request.session["guide_decided"] = True
    return first
