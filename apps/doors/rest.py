"""The REST conventions: camelCase documents, paged lists and one shape of error."""

import functools
from collections.abc import Callable, Iterable, Mapping
from typing import IO, Any, TypeVar

import pydantic
import pydantic_core
from django.conf import settings
from django.db.models import Model, QuerySet
from django.http import Http404
from drf_spectacular.utils import OpenApiParameter, extend_schema
from pydantic.alias_generators import to_camel
from rest_framework import exceptions, pagination, parsers, views
from rest_framework.request import Request
from rest_framework.response import Response

from apps import outages
from apps.documents import Arguments, Document
from apps.errors import Invalid, Refusal, TooLarge

A = TypeVar("A", bound=Arguments)
M = TypeVar("M", bound=Model)
F = TypeVar("F", bound=Callable[..., Any])


class Error(Document):
    error: str
    code: str
    details: dict[str, Any]


class Waiting(Arguments, extra="ignore"):
    wait_seconds: float = pydantic.Field(0, ge=0)


class BoundedJSONParser(parsers.BaseParser):
    """DRF's own parser has no limit on size, and fails on deep nesting with a RecursionError."""

    media_type = "application/json"

    def parse(
        self, stream: IO[bytes], media_type: str | None = None, parser_context: Mapping[str, Any] | None = None
    ) -> Any:
        limit = settings.DATA_UPLOAD_MAX_MEMORY_SIZE
        body = stream.read(limit + 1)
        if len(body) > limit:
            raise TooLarge("request_too_large", f"A request may hold at most {limit // 2**20} MiB.")
        try:
            return pydantic_core.from_json(body.decode("utf-8-sig"), allow_inf_nan=False)
        except ValueError as error:
            raise Invalid("invalid_json", f"The request body is not valid JSON: {error}.") from error


class Pages(pagination.PageNumberPagination):
    page_size = 50
    page_size_query_param = "pageSize"
    max_page_size = 200


def arguments(request: Request, kind: type[A]) -> A:
    return kind.parse(request.data, spell=to_camel)


def wait_seconds(request: Request) -> float:
    return Waiting.parse(request.query_params.dict(), spell=to_camel).wait_seconds


def reply(document: Document, status: int = 200) -> Response:
    return Response(document.camel(), status=status)


def paged(request: Request, rows: QuerySet[M], describe: Callable[[M], Document]) -> Response:
    return paged_together(request, rows, lambda page: map(describe, page))


def paged_together(request: Request, rows: Any, describe: Callable[[list[Any]], Iterable[Document]] = list) -> Response:
    """`describe` gets the whole page, so that it can make its queries once. Documents need none."""
    pages = Pages()
    return pages.get_paginated_response([one.camel() for one in describe(pages.paginate_queryset(rows, request) or [])])


def operation(
    name: str,
    returns: Any = None,
    *,
    takes: type[Arguments] | None = None,
    status: int = 200,
    query: Mapping[str, type] | None = None,
) -> Callable[[F], F]:
    """Describe a view's method in the OpenAPI schema."""
    return extend_schema(
        operation_id=name,
        request=takes,
        responses={status: returns, "4XX": Error},
        parameters=[OpenApiParameter(key, kind) for key, kind in (query or {}).items()],
    )


def listing(name: str, item: type[Document], **query: type) -> Callable[[F], F]:
    return operation(name, _page_of(item), query={"page": int, "pageSize": int, **query})


@functools.cache
def _page_of(item: Any) -> type[Document]:
    link: Any = (str | None, ...)
    return pydantic.create_model(
        f"{item.__name__}Page", __base__=Document, count=int, next=link, previous=link, results=list[item]
    )


def render_error(error: Exception, context: dict[str, Any]) -> Response | None:
    error = outages.recognise(error) or error
    if isinstance(error, Refusal):
        return Response(error.document(), status=error.http_status)
    if isinstance(error, Http404):
        error = exceptions.NotFound()
    response = views.exception_handler(error, context)
    if response is not None and isinstance(error, exceptions.APIException):
        response.data = {"error": str(error.detail), "code": error.default_code, "details": {}}
    return response
