"""One request of the task backend, from its envelope to its reply."""

import json
import logging
from collections.abc import Callable
from typing import Any

from django.utils.module_loading import import_string

from apps import outages
from apps.errors import SERVER_ERROR, Forbidden, Invalid, NotFound, Refusal, Unavailable
from apps.methods.contract import checking
from apps.methods.contract.checking import invalid
from apps.methods.contract.terms import MAX_REPLY_BYTES, SCHEMA_VERSION, Mode, Operation, Write
from apps.methods.models import ActorToken, Artifact
from apps.methods.protocol import writes
from apps.methods.protocol.call import Call
from apps.schemas import Document, storable

ECHOED = ("schemaVersion", "method", "scopeId", "operation", "requestId")
FIELDS = (*ECHOED, "actor", "arguments")

logger = logging.getLogger(__name__)


def read(body: bytes) -> dict[str, Any]:
    """Parse a request. It is refused only if it lacks the fields that the reply's envelope must echo."""
    try:
        request = json.loads(body)
    except (ValueError, RecursionError) as error:
        raise Invalid("invalid_json", f"The request body is not valid JSON: {error}.") from None
    for name in ECHOED:
        value = request.get(name) if isinstance(request, dict) else None
        if not isinstance(value, str | int) or len(str(value)) > 4000:
            raise Invalid("invalid_envelope", f"{name}: missing, or not a short string or a whole number.")
    return dict(request)


def answer(token: ActorToken, request: dict[str, Any]) -> bytes:
    operation = token.scope.contract.operation(request["operation"])
    writing = operation is not None and operation.mode is Mode.WRITE
    try:
        data, evidence = _perform(token, operation, request)
        reply = _encoded(request, "ok", data, evidence)
        if len(reply) > MAX_REPLY_BYTES and not writing:
            raise Invalid("reply_too_large", "The reply would be larger than 2 MiB. Ask for less.")
        return reply
    except Refusal as refusal:
        status = "blocked" if isinstance(refusal, Unavailable) else "failed"
        data = {"code": refusal.code, "message": storable(refusal.message), **refusal.details}
    except Exception as error:
        logger.exception("The operation %s failed", operation and operation.name)
        # The fault may have struck during the commit.
        status, advice = ("unknown", " Ask get_request before you go on.") if writing else ("failed", "")
        fault = outages.recognise(error) or SERVER_ERROR
        data = {"code": fault.code, "message": fault.message + advice}
    if request["scopeId"] == token.scope.name:
        data.setdefault("revision", token.scope.revision)
    return _encoded(request, status, data, [])


def handler_of(operation: Operation) -> Callable[[Call, Any], Document]:
    return import_string(f"apps.methods.{operation.module}.{operation.name}")  # type: ignore[no-any-return]


def _perform(token: ActorToken, operation: Operation | None, request: dict[str, Any]) -> writes.Answer:
    _check_envelope(request)
    scope, actor = token.scope, request["actor"]
    if (request["method"], request["scopeId"]) != (scope.method, scope.name):
        field = "scopeId" if request["method"] == scope.method else "method"
        raise Forbidden("forbidden_scope", f"{field}: this token is for another.")
    if actor not in token.actors:
        raise Forbidden("forbidden_actor", f"actor: this token cannot act as {actor[:100]!r}.")
    if operation is None:
        names = ", ".join(known.name for known in scope.contract.operations_of(actor))
        raise NotFound("unknown_operation", f"operation: {scope.method} has no such one. Yours are: {names}.")
    if not operation.allows(actor):
        raise Forbidden("forbidden_operation", f"operation: {operation.name} is not for the actor {actor}.")
    arguments, call = checking.parse(operation, request["arguments"]), Call(scope, actor)
    if not isinstance(arguments, Write):
        # The revision is from before the read, so that a write based on this reply cannot miss a change.
        return {**handler_of(operation)(call, arguments).camel(), "revision": scope.revision}, [*call.evidence.values()]
    if arguments.request_id != request["requestId"]:
        raise invalid("requestId", "must be the same in the envelope and in the arguments")
    return writes.apply(call, operation, request["arguments"], lambda: handler_of(operation)(call, arguments))


def _check_envelope(request: dict[str, Any]) -> None:
    if request["schemaVersion"] != SCHEMA_VERSION or request["schemaVersion"] is True:
        raise invalid("schemaVersion", f"must be the number {SCHEMA_VERSION}")
    for name in FIELDS[1:]:
        if name not in request:
            raise invalid(name, "required")
        if name != "arguments" and not (isinstance(request[name], str) and request[name]):
            raise invalid(name, "must be a string, and not empty")
    if unknown := request.keys() - FIELDS:
        raise invalid(storable(min(unknown))[:100], "not a field of the envelope")


def _encoded(request: dict[str, Any], status: str, data: dict[str, Any], evidence: list[Artifact]) -> bytes:
    entries = [{"id": one.id, "uri": one.uri, "kind": one.kind, "sha256": one.content_id} for one in evidence]
    reply = {**{name: request[name] for name in ECHOED}, "status": status, "data": data, "evidence": entries}
    text = json.dumps(reply, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
    return text.encode(errors="backslashreplace")  # escapes a lone surrogate in an echoed field, as JSON would
