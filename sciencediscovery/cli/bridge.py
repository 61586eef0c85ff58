"""One actor's tools as an MCP server on the standard streams. Each call is one POST to the task backend."""

import asyncio
import contextlib
import hashlib
import json
import os
import re
import ssl
import sys
import uuid
from collections.abc import AsyncIterator
from typing import Any, cast
from urllib.parse import urlsplit

import httpx
from mcp import McpError, types
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

from apps.errors import Invalid
from apps.methods.contract import checking
from apps.methods.contract.terms import MAX_REPLY_BYTES, SCHEMA_VERSION, Method, Mode, Operation
from apps.schemas import storable, without_titles
from apps.version import __version__

URL, TOKEN, SCOPE = "SCIENCEEVOLVE_TASK_BACKEND_URL", "SCIENCEEVOLVE_TASK_BACKEND_TOKEN", "SCIENCEEVOLVE_TASK_SCOPE_ID"
SECONDS = 30
INSTRUCTIONS = (
    "Each write needs a new requestId, and the `revision` of the last reply as expectedRevision. After "
    "revision_conflict, send it again with the revision that it gives. After outcome_unknown, call get_request first. "
    "`blocked` means that something is not set up or not ready: report that, and never make a result up."
)


class Unclean(Exception):
    """No reply came that can be trusted."""

    def __init__(self, reason: str, **facts: Any) -> None:
        self.facts = {"reason": reason, **facts}


class Bridge:
    def __init__(self, method: Method, actor: str) -> None:
        if actor not in method.actors:
            raise Invalid("unknown_actor", f"The actors of {method.id} are: {', '.join(method.actors)}.")
        if TOKEN not in os.environ:
            raise Invalid("bad_setting", f"{TOKEN} must be defined, even if it is empty.")
        self.method, self.actor = method, actor
        self.url, self.token, self.scope = (os.environ.get(name, "").strip() for name in (URL, TOKEN, SCOPE))
        self.tools = {operation.name: operation for operation in method.operations_of(actor)}

    async def serve(self) -> None:
        server: Server[Any, Any] = Server(f"{self.method.id}-{self.actor}", __version__, INSTRUCTIONS)
        # Not by the decorators, which would turn an unknown tool into an ordinary result.
        server.request_handlers[types.ListToolsRequest] = self._list
        server.request_handlers[types.CallToolRequest] = self._call
        async with stdio_server(cast(Any, _incoming_lines())) as (incoming, outgoing):
            await server.run(incoming, outgoing, server.create_initialization_options())

    async def send(self, operation: Operation, arguments: dict[str, Any]) -> dict[str, Any]:
        checking.parse(operation, arguments)
        if not (self.url and self.scope):
            return {"status": "blocked", "reason": f"No task backend is set up: {URL} and {SCOPE} are needed."}
        self._check_settings()
        writing = operation.mode is Mode.WRITE
        echoed = {
            "schemaVersion": SCHEMA_VERSION,
            "method": self.method.id,
            "scopeId": self.scope,
            "operation": operation.name,
            "requestId": arguments["requestId"] if writing else str(uuid.uuid4()),
        }
        try:
            return _checked(await self._post({**echoed, "actor": self.actor, "arguments": arguments}), echoed, writing)
        except Unclean as unclean:
            status = "outcome_unknown" if writing else "unavailable"
            return {"status": status, "requestId": echoed["requestId"], "operation": operation.name, **unclean.facts}

    async def _list(self, request: object) -> types.ServerResult:
        tools = [
            types.Tool(
                name=name,
                description=operation.purpose,
                inputSchema=without_titles(operation.arguments.model_json_schema()),
                annotations=types.ToolAnnotations(readOnlyHint=operation.mode is Mode.READ),
            )
            for name, operation in self.tools.items()
        ]
        return types.ServerResult(types.ListToolsResult(tools=tools))

    async def _call(self, request: types.CallToolRequest) -> types.ServerResult:
        if (operation := self.tools.get(request.params.name)) is None:
            message = f"The actor {self.actor} has no such tool. It has: {', '.join(self.tools)}."
            raise McpError(types.ErrorData(code=types.INVALID_PARAMS, message=message))
        try:
            reply = await self.send(operation, request.params.arguments or {})
            text, failed = json.dumps(reply, ensure_ascii=False), reply["status"] != "ok"
        except Invalid as refusal:
            text, failed = refusal.message, True
        return types.ServerResult(
            types.CallToolResult(content=[types.TextContent(type="text", text=storable(text))], isError=failed)
        )

    def _check_settings(self) -> None:
        try:
            url = urlsplit(self.url)
            safe = url.scheme == "https" or (url.scheme == "http" and url.hostname in ("localhost", "127.0.0.1", "::1"))
            safe = (
                safe
                and bool(url.hostname)
                and url.port != 0
                and not re.search(r"[?#\s]", self.url)
                and "@" not in url.netloc
            )
        except ValueError:
            safe = False
        if not safe:
            raise Invalid("bad_setting", f"{URL} must be https, or http on loopback, with no user, query or fragment.")
        if not re.fullmatch("[!-~]*", self.token):
            raise Invalid("bad_setting", f"{TOKEN} holds characters that no token has.")

    async def _post(self, request: dict[str, Any]) -> bytes:
        headers = {"authorization": f"Bearer {self.token}"} if self.token else {}
        # Without trust_env, no .netrc and no proxy is used.
        tls = (
            ssl.create_default_context()
            if self.url.lower().startswith("https")
            else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        )
        try:
            async with (
                asyncio.timeout(SECONDS),
                httpx.AsyncClient(trust_env=False, verify=tls, timeout=None) as client,
                client.stream("POST", self.url, json=request, headers=headers) as response,
            ):
                if response.status_code == httpx.codes.UNAUTHORIZED:
                    raise Unclean(f"The backend refused {TOKEN}. An operator must give a valid one.", httpStatus=401)
                if not response.is_success:
                    raise Unclean("The backend did not answer with an envelope.", httpStatus=response.status_code)
                body = bytearray()
                async for chunk in response.aiter_bytes():
                    if len(body := body + chunk) > MAX_REPLY_BYTES:
                        raise Unclean("The reply is larger than 2 MiB.")
                return bytes(body)
        except (httpx.HTTPError, httpx.InvalidURL, TimeoutError) as error:
            raise Unclean(f"No whole reply came from the backend ({type(error).__name__}).") from None


async def _incoming_lines() -> AsyncIterator[str]:
    """Standard input. Version 2025-03-26 needs batches, which the SDK cannot read, so 2024-11-05 is agreed."""
    while line := (await asyncio.to_thread(sys.stdin.buffer.readline)).decode(errors="replace"):
        with contextlib.suppress(ValueError, LookupError, TypeError, RecursionError):
            message = json.loads(line)
            if message["method"] == "initialize" and message["params"]["protocolVersion"] == "2025-03-26":
                message["params"]["protocolVersion"] = "2024-11-05"
                line = json.dumps(message)
        yield line


def _checked(body: bytes, echoed: dict[str, Any], writing: bool) -> dict[str, Any]:
    try:
        reply = json.loads(body)
    except (ValueError, RecursionError):
        raise Unclean("The reply is not valid JSON.") from None
    if not isinstance(reply, dict) or any(repr(reply.get(name)) != repr(value) for name, value in echoed.items()):
        raise Unclean("The reply does not echo the request.")
    if reply.get("status") not in ("ok", "blocked", "failed", "unknown"):
        raise Unclean("The reply has no known status.")
    if not isinstance(entries := reply.get("evidence"), list) or not all(map(_is_evidence, entries)):
        raise Unclean("The reply's evidence is malformed.")
    if reply["status"] == "ok" and writing and not entries:
        raise Unclean("The reply to a write has no evidence.")
    if reply["status"] == "ok" and echoed["operation"] == "read_artifact":
        data = reply["data"] if isinstance(reply.get("data"), dict) else {}
        text = data.get("text")
        if not isinstance(text, str) or hashlib.sha256(text.encode(errors="replace")).hexdigest() != data.get("sha256"):
            raise Unclean("The artifact's text does not match its hash.")
    return reply


def _is_evidence(entry: object) -> bool:
    return (
        isinstance(entry, dict)
        and all(isinstance(entry.get(name), str) for name in ("id", "uri", "kind", "sha256"))
        and re.fullmatch("[0-9a-f]{64}", entry["sha256"]) is not None
    )
