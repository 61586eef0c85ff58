"""How Django REST framework reads a body, and renders an error."""

from collections.abc import Mapping
from typing import IO, Any

import pydantic_core
from django.conf import settings
from django.http import Http404
from rest_framework import exceptions, parsers, views
from rest_framework.response import Response

from apps import outages
from apps.errors import Invalid, Refusal, TooLarge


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
