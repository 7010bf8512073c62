"""A server's job that opens and closes connections as Slack channels are added, changed and deleted."""

import importlib.util
import logging
from typing import TYPE_CHECKING

from holdshort.approvals.notifications.senders import slack

if TYPE_CHECKING:
    from holdshort.approvals.slack.connection import Connection

logger = logging.getLogger(__name__)


class Listener:
    def __init__(self) -> None:
        self._connections: dict[tuple[str, str], Connection | None] = {}

    def __call__(self) -> bool:
        self._keep({(target.api, target.app_token): target for target in slack.targets()})
        return False

    def close(self) -> None:
        self._keep({})

    def _keep(self, wanted: dict[tuple[str, str], slack.Target]) -> None:
        for app in self._connections.keys() - wanted.keys():
            if connection := self._connections.pop(app):
                connection.close()
        for app in wanted.keys() - self._connections.keys():
            self._connections[app] = _connect(wanted[app])


def _connect(target: slack.Target) -> "Connection | None":
    if importlib.util.find_spec("slack_sdk") is None:
        logger.error("This server cannot answer Slack's buttons. Install Holdshort with the extra `slack`.")
        return None
    from holdshort.approvals.slack.connection import Connection

    return Connection(target)
