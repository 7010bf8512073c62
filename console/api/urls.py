"""Assembles the API: its routers, token authentication and OpenAPI document."""

from typing import Any

from django.http import HttpRequest, HttpResponse
from django.urls import path, re_path
from django.views.decorators.csrf import csrf_exempt
from ninja import NinjaAPI
from ninja.errors import AuthenticationError, HttpError, ValidationError
from ninja.openapi.schema import OpenAPISchema
from ninja.operation import Operation
from ninja.parser import Parser
from ninja.security import HttpBearer

from holdshort.approvals.access import tokens
from holdshort.approvals.access.models import User
from holdshort.console.api import (
    alerts,
    attachments,
    audit,
    channels,
    gates,
    insights,
    maintenance,
    memory,
    operations,
    outside,
    policies,
    problems,
    runs,
    schedules,
)
from holdshort.runs.errors import Invalid
from holdshort.runs.values import printable, read_json


class Token(HttpBearer):
    def authenticate(self, request: HttpRequest, token: str) -> User | None:
        # The command line reads the local database by calling the API in its own process. No header maps to this key.
        local: User | None = request.META.get("holdshort.user")
        return local or tokens.bearer(token)


class _ExactJson(Parser):
    """Parses JSON so that numbers keep their digits, and an amount is never rounded."""

    def parse_body(self, request: HttpRequest) -> dict[str, Any]:
        body = read_json(request.body, field="body")
        if not isinstance(body, dict):
            raise Invalid("must be a JSON object.", field="body")
        return body


class _Api(NinjaAPI):
    def get_openapi_operation_id(self, operation: Operation) -> str:
        return operation.view_func.__name__

    def get_openapi_schema(self, **options: Any) -> OpenAPISchema:
        schema = super().get_openapi_schema(**options)
        schema["components"]["schemas"]["Problem"] = problems.Problem.model_json_schema()
        content = {problems.MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}}
        for route in schema["paths"].values():
            for operation in route.values():
                for status, description in (("4XX", "Refused"), (503, "The database cannot be used")):
                    operation["responses"][status] = {"description": description, "content": content}
        return schema


# No documentation page: Swagger's would load its scripts from another host.
api = _Api(
    title="Holdshort", version="1", urls_namespace="holdshort:api", auth=Token(), parser=_ExactJson(), docs_url=None
)
for _kind in (Exception, HttpError, AuthenticationError, ValidationError):
    api.add_exception_handler(_kind, problems.handle)
for _module in (
    runs,
    operations,
    memory,
    gates,
    outside,
    policies,
    schedules,
    maintenance,
    alerts,
    channels,
    audit,
    insights,
    attachments,
):
    api.add_router("", _module.router, tags=[_module.__name__.rpartition(".")[2]])


@csrf_exempt
def _no_such_route(request: HttpRequest) -> HttpResponse:
    return problems.respond(404, f"There is no route {printable(request.path, 200)}. See /api/v1/openapi.json.")


urlpatterns = [re_path(r"^$", _no_such_route), path("", api.urls), re_path(r"", _no_such_route)]
