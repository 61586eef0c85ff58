"""What MCP asks of JSON-RPC and the SDK leaves out: batches, and the codes of malformed and unknown requests."""

import json
from collections.abc import Callable, Collection
from typing import Any

from django.http import HttpResponse, JsonResponse
from mcp import types
from mcp.shared.version import SUPPORTED_PROTOCOL_VERSIONS
from rest_framework.request import Request

from apps import deadlines
from apps.errors import Invalid

BATCH_VERSION = "2025-03-26"  # the only one with batches, and the one to assume where a request names none
MAX_BATCH = 20
RESOURCE_NOT_FOUND = -32002


class Part:
    """An HTTP request, with one of its messages as its `data`."""

    def __init__(self, request: Request, message: Any) -> None:
        self._whole, self.data = request, message

    def __getattr__(self, name: str) -> Any:
        return getattr(self._whole, name)


def respond(request: Request, methods: Collection[str], serve: Callable[[Part], HttpResponse]) -> HttpResponse:
    """Answer a POST. `serve` is the SDK, which gets each well-formed message by itself."""
    version = request.headers.get("MCP-Protocol-Version", BATCH_VERSION)

    def answer(message: Any) -> HttpResponse:
        if not _is_well_formed(message):
            return _error(None, types.INVALID_REQUEST, "This is no JSON-RPC 2.0 message.", status=400)
        is_request = "method" in message and "id" in message
        if is_request and message["method"] not in methods and version in SUPPORTED_PROTOCOL_VERSIONS:
            return _error(message["id"], types.METHOD_NOT_FOUND, "Method not found")
        return serve(Part(request, message))

    try:
        body: Any = request.data
    except Invalid as refusal:
        return _error(None, types.PARSE_ERROR, refusal.message, status=400)
    if not isinstance(body, list):
        return answer(body)
    if problem := _batch_problem(body, version):
        return _error(None, types.INVALID_REQUEST, problem, status=400)
    with deadlines.one_call():  # its messages share one wait
        responses = [answer(message) for message in body]
    if all(response.status_code >= 400 for response in responses):
        return responses[0]
    replies = [json.loads(response.content) for response in responses if response.content]
    return JsonResponse(replies, safe=False) if replies else HttpResponse(status=202)


def _batch_problem(messages: list[Any], version: str) -> str:
    if version != BATCH_VERSION:
        return f"Only version {BATCH_VERSION} of MCP has batches. Send each message by itself."
    if not 0 < len(messages) <= MAX_BATCH:
        return f"A batch must hold 1 to {MAX_BATCH} messages."
    if any(isinstance(message, dict) and message.get("method") == "initialize" for message in messages):
        return "initialize cannot be part of a batch."
    return ""


def _is_well_formed(message: Any) -> bool:
    if not isinstance(message, dict) or message.get("jsonrpc") != "2.0" or type(message.get("id", 0)) not in (int, str):
        return False
    if "method" not in message:
        return "id" in message and ("result" in message or "error" in message)
    return isinstance(message["method"], str) and isinstance(message.get("params"), dict | None)


def _error(request_id: int | str | None, code: int, message: str, status: int = 200) -> JsonResponse:
    return JsonResponse(
        {"jsonrpc": "2.0", "id": request_id, "error": {"code": code, "message": message}}, status=status
    )
