"""The REST view and the OpenAPI entry of each operation."""

import functools
import io
import itertools
from collections.abc import Iterable
from difflib import get_close_matches
from types import NoneType
from typing import Any, get_args, get_origin

import pydantic
from django.conf import settings
from django.http import HttpResponseBase
from django.urls import URLPattern, path
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import OpenApiParameter, extend_schema
from pydantic.alias_generators import to_camel
from rest_framework import pagination
from rest_framework.parsers import MultiPartParser
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from apps.accounts.users import caller_of
from apps.api.calls import Call, Page, perform, result_type
from apps.api.declare import CLI_HEADER, Operation
from apps.api.files import File
from apps.runners.daemon.filesystem.transfer import CHUNK
from apps.schemas import Arguments, Document, without_titles
from apps.web import streams
from apps.web.pages import form_values
from apps.web.rest import BoundedJSONParser

BYTES = "application/octet-stream"
IN_QUERY = ("GET", "DELETE")


class Error(Document):
    error: str
    code: str
    details: dict[str, Any]


class Waiting(Arguments, extra="ignore"):
    wait_seconds: float = pydantic.Field(0, ge=0)


class Pages(pagination.PageNumberPagination):
    page_size = 50
    page_size_query_param = "pageSize"
    max_page_size = 200


class OperationView(APIView):
    def perform_content_negotiation(self, request: Request, force: bool = False) -> Any:
        """A file is sent whatever the caller accepts, and so is a refusal."""
        return super().perform_content_negotiation(request, force=True)

    def serve(self, operation: Operation, request: Request, ids: Iterable[Any]) -> HttpResponseBase:
        from_cli = CLI_HEADER in request.headers
        self.headers[CLI_HEADER] = "1"
        spell, dump = (operation.flag, Document.plain) if from_cli else (to_camel, Document.camel)
        data, file = _sent(operation, request)
        call = Call(operation.arguments, caller_of(request), data, spell, file=file)
        if "waits" in operation.options:
            call.wait_seconds = Waiting.parse(request.query_params.dict(), spell).wait_seconds
        result, status = perform(call, dict(zip(operation.subjects, ids, strict=True))), _status(operation)
        if isinstance(result, File):
            return sent_file(operation, result)
        if isinstance(result, Page):
            rows = (pages := Pages()).paginate_queryset(result.rows, request) or []
            return pages.get_paginated_response(list(map(dump, result.documents(rows))))
        return Response(result and dump(result), status=200 if status == 202 and result.has_outcome() else status)


def sent_file(operation: Operation, file: File) -> HttpResponseBase:
    return streams.download(file.size, file.chunks, name=file.name, text=operation.options.get("media_type"))


def routes(operations: Iterable[Operation]) -> list[URLPattern]:
    """Each is named after its operation. Those with one path share a view, and a fixed word goes before an id."""
    patterns = []
    ordered = sorted((one for one in operations if one.route), key=lambda one: (one.route.count("<"), pattern_of(one)))
    for pattern, group in itertools.groupby(ordered, pattern_of):
        alike = list(group)
        methods: dict[str, Any] = {one.method.lower(): _method(one) for one in alike}
        if any(one.options.get("upload") == "form" for one in alike):
            methods["parser_classes"] = [MultiPartParser]
        view = type(alike[0].arguments.__name__, (OperationView,), methods).as_view()  # type: ignore[attr-defined]
        patterns += [path(f"api/{pattern}", view, name=one.name) for one in alike]
    return patterns


def pattern_of(operation: Operation) -> str:
    """For Django. The first row's parameter is `id`, as the OpenAPI document has always called it."""
    pattern = operation.route
    for index, (name, subject) in enumerate(operation.subjects.items()):
        pattern = pattern.replace(f"<{name}>", f"<{subject.converter}:{'id' if subject.load and not index else name}>")
    return pattern


def _sent(operation: Operation, request: Request) -> tuple[Any, File | None]:
    fields = operation.arguments.model_fields
    if operation.options.get("upload") == "form":
        files = [File(one.name or "", one.size or 0, one.chunks()) for one in request.FILES.getlist("file")]
        return form_values(request), files[0] if len(files) == 1 else None
    if operation.options.get("upload") == "stream":  # one line of JSON, and then the bytes
        line = io.BytesIO(request._request.readline(settings.DATA_UPLOAD_MAX_MEMORY_SIZE + 1))
        return BoundedJSONParser().parse(line), File("", 0, iter(functools.partial(request._request.read, CHUNK), b""))
    if operation.method in IN_QUERY:
        known = {*fields, *map(to_camel, fields)}
        # Others are ignored, but for a near miss: a misspelt filter would silently give the wrong rows.
        given = request.query_params.dict().items()
        return {name: value for name, value in given if value and get_close_matches(name, known, cutoff=0.85)}, None
    return request.data if fields else {}, None


def _method(operation: Operation) -> Any:
    def method(self: OperationView, request: Request, **ids: Any) -> HttpResponseBase:
        return self.serve(operation, request, ids.values())

    result, status, query = result_type(operation), _status(operation), dict[str, Any]()
    if operation.method in IN_QUERY:
        query = {to_camel(name): field.annotation for name, field in operation.arguments.model_fields.items()}
    if "waits" in operation.options:
        query["waitSeconds"] = float
    if get_origin(result) is Page:
        result, query = _page_of(get_args(result)[0]), query | {"page": int, "pageSize": int}
    responses: dict[Any, Any] = {status: None if result is NoneType else result}
    if result is File:
        responses = {(status, operation.options.get("media_type", BYTES)): OpenApiTypes.BINARY}
    elif status == 202 and result.has_outcome is not Document.has_outcome:
        responses[200] = result
    return extend_schema(
        operation_id=to_camel(operation.name),
        description=operation.description("REST"),
        request=_body(operation),
        responses={**responses, "4XX": Error},
        parameters=[
            OpenApiParameter(name, without_titles(pydantic.TypeAdapter(kind).json_schema()))
            for name, kind in query.items()
        ],
    )(method)


def _status(operation: Operation) -> int:
    return operation.options.get("status", 200)


def _body(operation: Operation) -> Any:
    if operation.options.get("upload") == "form":
        fields = {name: {"type": "string"} for name in operation.arguments.model_fields}
        form = {"file": {"type": "string", "format": "binary"}, **fields}
        return {"multipart/form-data": {"type": "object", "properties": form, "required": ["file"]}}
    if operation.options.get("upload") == "stream":
        return {BYTES: OpenApiTypes.BINARY}
    return operation.arguments if operation.arguments.model_fields and operation.method not in IN_QUERY else None


@functools.cache
def _page_of(item: Any) -> type[Document]:
    link: Any = (str | None, ...)
    return pydantic.create_model(
        f"{item.__name__}Page", __base__=Document, count=int, next=link, previous=link, results=list[item]
    )
