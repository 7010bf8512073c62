"""Keeps a connection to a Slack app in Socket Mode, and acknowledges what Slack sends there in time.

Slack sends an envelope to any one of an app's connections, and may send it again. Nothing here looks for a repeat: a
gate takes one decision from each user, on one version.
"""

import logging
import threading
from collections.abc import Callable
from typing import Self

from slack_sdk.socket_mode import SocketModeClient
from slack_sdk.socket_mode.client import BaseSocketModeClient
from slack_sdk.socket_mode.request import SocketModeRequest

from holdshort.approvals.notifications.senders import failures, slack
from holdshort.approvals.notifications.senders.slack import Target
from holdshort.approvals.slack import interactions
from holdshort.approvals.slack.interactions import Payload, State
from holdshort.runs.db import backend
from holdshort.runs.errors import Conflict, RequestError
from holdshort.runs.values import printable

logger = logging.getLogger(__name__)

ACKNOWLEDGE_SECONDS = 2.5  # Slack waits for 3
_CHECK_SECONDS, _MAX_BACKOFF = 0.5, 60
_OVERLAP_SECONDS = 15  # Slack warns about 10 before it disconnects
_SLOW = "This is taking a while. You will be told in the channel how it went."


class Socket(SocketModeClient):
    """One websocket. It is replaced by another rather than reconnected, and answers until Slack closes it.

    The library's own reconnection first waits for the old socket, and for those seconds acknowledges nothing.
    """

    expiring = False

    @classmethod
    def open(cls, target: Target, receive: Callable[[BaseSocketModeClient, SocketModeRequest], None]) -> Self:
        url = str(slack.call(target, "apps.connections.open")["url"])
        silent = logging.Logger("slack_sdk", logging.CRITICAL + 1)  # the library logs secret addresses, and payloads
        socket = cls(target.app_token, silent, auto_reconnect_enabled=False)
        socket.socket_mode_request_listeners.append(receive)
        socket.wss_uri = url
        if target.api.startswith("http:"):  # which is on loopback, and the library does not read NO_PROXY
            socket.proxy = None
        socket.connect()
        if not socket.is_connected():
            socket.close()
            raise failures.Undelivered("Slack's websocket could not be opened.")
        return socket

    def connect_to_new_endpoint(self, force: bool = False) -> None:
        """Notes that Slack will disconnect, which is when the library calls this."""
        self.expiring = True

    def close_later(self) -> None:
        timer = threading.Timer(_OVERLAP_SECONDS, self.close)
        timer.daemon = True
        timer.start()


class Connection:
    """One app's connection. It opens a new socket when Slack asks for that, and when the socket is lost."""

    def __init__(self, target: Target) -> None:
        self._target, self._closed = target, threading.Event()
        threading.Thread(target=self._run, name="holdshort-slack", daemon=True).start()

    def close(self) -> None:
        self._closed.set()

    def _run(self) -> None:
        socket, failed = None, 0
        while not self._closed.is_set():
            if not (socket and socket.is_connected() and not socket.expiring):
                try:
                    socket, old, failed = Socket.open(self._target, self._receive), socket, 0
                    if old:
                        old.close_later()
                except Exception as error:
                    self._back_off(error, failed := failed + 1)
            self._closed.wait(_CHECK_SECONDS)
        if socket:
            socket.close()

    def _back_off(self, error: Exception, failed: int) -> None:
        failure = error if isinstance(error, failures.Undelivered) else failures.Undelivered(failures.explain(error))
        if failed == 1:
            logger.warning("Buttons in Slack's channel %s may not work. %s", self._target.conversation, failure)
        backoff = min(_CHECK_SECONDS * 2 ** min(failed, 10), _MAX_BACKOFF)
        self._closed.wait(max(backoff, failure.retry_after.total_seconds()))

    def _receive(self, client: BaseSocketModeClient, request: SocketModeRequest) -> None:
        unanswered = threading.Lock()

        def acknowledge(response: Payload | None = None) -> bool:
            """Acknowledges the envelope, and returns False if that had been done."""
            if first := unanswered.acquire(blocking=False):
                answer = {"envelope_id": request.envelope_id, **({"payload": response} if response else {})}
                client.send_socket_mode_response(answer)
            return first

        try:
            if request.payload.get("type") == "view_submission":
                self._submit(request.payload, acknowledge)
            elif acknowledge() and request.payload.get("type") == "block_actions":
                self._click(request.payload)
        except failures.Undelivered as failure:
            logger.warning("A user in Slack could not be answered. %s", failure)
        except Exception:
            logger.exception("An interaction from Slack failed.")
        finally:
            backend.disconnect()

    def _click(self, payload: Payload) -> None:
        state, target = State.of(payload), self._target
        try:
            target = self._target_of(state)
            if dialog := interactions.click(payload, state):
                slack.call(target, "views.open", trigger_id=payload["trigger_id"], view=dialog)
        except (RequestError, failures.Undelivered, *backend.UNAVAILABLE) as error:
            repeated = isinstance(error, slack.Refused) and error.code == "exchanged_trigger_id"  # the dialog is open
            if not repeated:
                _tell(target, payload, state, _sentence(error))

    def _submit(self, payload: Payload, acknowledge: Callable[[Payload], bool]) -> None:
        state, target = State.of(payload), self._target
        timer = threading.Timer(ACKNOWLEDGE_SECONDS, acknowledge, [interactions.told(_SLOW)])
        timer.start()
        try:
            target = self._target_of(state)
            response = interactions.submit(payload, state)
            recorded = response["response_action"] == "clear"
            sentence = "Your decision is recorded." if recorded else "Nothing was decided. Try again."
        except (RequestError, *backend.UNAVAILABLE) as error:
            response = interactions.told(sentence := _sentence(error))
        finally:
            timer.cancel()
        if not acknowledge(response):
            _tell(target, payload, state, sentence)

    def _target_of(self, state: State) -> Target:
        """Returns the current target of the conversation. Channels that share an app share its connections."""
        for target in sorted(slack.targets(), key=lambda target: target.app_token != self._target.app_token):
            if (target.api, target.conversation) == (self._target.api, state.conversation):
                return target
        raise Conflict("Holdshort no longer takes decisions from this channel. Use the console.")


def _sentence(error: Exception) -> str:
    if isinstance(error, failures.Undelivered):
        return f"The dialog could not be opened. {error} Try again."
    if isinstance(error, RequestError):
        return printable(str(error), 500)
    backend.recover()
    return "Holdshort cannot use its database. Try again: a decision is never taken twice."


def _tell(target: Target, payload: Payload, state: State, sentence: str) -> None:
    """Shows the sentence in the channel, to this user alone."""
    said = {"text": slack.escaped(sentence), "blocks": [slack.paragraph(sentence)], "parse": "none"}
    slack.call(target, "chat.postEphemeral", channel=state.conversation, user=payload["user"]["id"], **said)
