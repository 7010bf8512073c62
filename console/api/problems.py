"""Turns errors into RFC 9457 problem documents."""

import json
import logging
from http import HTTPStatus
from typing import Any

from django.core.exceptions import RequestDataTooBig, SuspiciousOperation
from django.http import HttpRequest, HttpResponse
from ninja.errors import AuthenticationError, HttpError, ValidationError
from pydantic import BaseModel

from holdshort.console.http import errors
from holdshort.runs.conf import in_project, tuning
from holdshort.runs.db import backend
from holdshort.runs.errors import Invalid, RequestError, TooLarge
from holdshort.runs.values import printable

logger = logging.getLogger(__name__)

MEDIA_TYPE = "application/problem+json"

_WORDS = {"missing": "is required.", "extra_forbidden": "is not a field of this request."}


class Problem(BaseModel):
    type: str = "about:blank"
    title: str
    status: int
    detail: str
    field: str | None = None  # 413 and 422: the dotted path of the invalid field
    state: str | None = None  # 409: the current state
    by: str | None = None  # 409: who changed it


def document(status: int, detail: str, **more: str) -> bytes:
    said = {"type": "about:blank", "title": HTTPStatus(status).phrase, "status": status, "detail": detail}
    return json.dumps(said | {name: value for name, value in more.items() if value}).encode()


def respond(status: int, detail: str, **more: str) -> HttpResponse:
    response = HttpResponse(document(status, detail, **more), status=status, content_type=MEDIA_TYPE)
    if status == 401:
        response["WWW-Authenticate"] = "Bearer"
    if status == 503:
        response["Retry-After"] = "1"
    return response


def too_large() -> TooLarge:
    return TooLarge(f"The request is larger than {tuning().max_request_bytes:,} bytes (HOLDSHORT_MAX_REQUEST_BYTES).")


def handle(request: HttpRequest, error: Any) -> HttpResponse:
    match _cause(error):
        case RequestError() as refused:
            more = {name: getattr(refused, name, "") for name in ("field", "state", "by")}
            return respond(errors.status_of(refused, otherwise=400), str(refused), **more)
        case AuthenticationError():
            return respond(401, "Send a valid token as `Authorization: Bearer TOKEN`. `holdshort token add` makes one.")
        case HttpError() | SuspiciousOperation():
            return respond(getattr(error, "status_code", 400), str(error))
        case outage if isinstance(outage, backend.UNAVAILABLE):
            backend.recover()
            return respond(503, f"The database cannot be used ({backend.explain(outage)}). Send this again shortly.")
        case _:
            logger.error("%s %s failed.", request.method, printable(request.path, 200), exc_info=error)
            return respond(500, "The server had an internal error. Its log has the details.")


def _cause(error: Exception) -> Exception:
    if isinstance(error, HttpError) and isinstance(error.__cause__, RequestError):  # from the parser
        return error.__cause__
    if isinstance(error, RequestDataTooBig):
        return TooLarge("The request is larger than DATA_UPLOAD_MAX_MEMORY_SIZE.") if in_project() else too_large()
    if isinstance(error, ValidationError):
        first = error.errors[0]
        place = first["loc"][2:] or ["body"] if first["loc"][0] == "body" else first["loc"][1:]
        said = _WORDS.get(first["type"]) or f"{first['msg'].removeprefix('Value error, ').removeprefix('Input ')}."
        return Invalid(said, field=printable(".".join(map(str, place)), 200))
    return error
