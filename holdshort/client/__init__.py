"""A Python client for the HTTP API, which needs no Django. Each module adds one topic's calls to `Connection`."""

from holdshort.client.alerts import AlertCalls
from holdshort.client.attachments import AttachmentCalls
from holdshort.client.connection import Record
from holdshort.client.errors import ServerError, Unauthorized, Unavailable
from holdshort.client.gated import GatedCalls
from holdshort.client.memory import MemoryCalls
from holdshort.client.policies import PolicyCalls
from holdshort.client.schedules import ScheduleCalls
from holdshort.runs.errors import Conflict, Forbidden, Invalid, NotFound, RequestError, TooLarge

__all__ = [
    "Client",
    "Conflict",
    "Forbidden",
    "Invalid",
    "NotFound",
    "Record",
    "Refusal",
    "RequestError",
    "ServerError",
    "TooLarge",
    "Unauthorized",
    "Unavailable",
]

Refusal = RequestError  # deprecated: its earlier name


class Client(GatedCalls, MemoryCalls, PolicyCalls, AlertCalls, AttachmentCalls, ScheduleCalls):
    """A client that calls a server as one user. Threads may share it.

    `url` and `token` default to HOLDSHORT_URL and HOLDSHORT_TOKEN. Lists are fetched whole, unless `limit` is given.
    """
