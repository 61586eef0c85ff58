"""The REST API of the server that SCIENCEDISCOVERY_URL names."""

import contextlib
import itertools
import json
import os
import re
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import quote

import httpx
from pydantic_core import to_jsonable_python

from apps.api.declare import CLI_HEADER
from apps.errors import Forbidden, Invalid, Refusal, Unavailable
from apps.ids import AGENT_PREFIX, new_id
from sciencediscovery.cli.transport import agent_wait, links
from sciencediscovery.cli.transport.base import Reply, Request, Transport

SILENT_SECONDS = 600  # freezing a large snapshot takes a while
RETRY_SECONDS = 300  # for a server that has answered before, and may be restarting
PAGE_SIZE = 200


class HttpTransport(Transport):
    def __init__(self, url: str) -> None:
        self.url, self._token = url.rstrip("/"), os.environ.get("SCIENCEDISCOVERY_TOKEN", "").strip()
        if not re.fullmatch(r"https?://[!-~]+", self.url):
            raise Invalid("bad_setting", "SCIENCEDISCOVERY_URL must be a URL that starts with http:// or https://.")
        if not re.fullmatch(r"[!-~]+", self._token):
            raise Forbidden(
                "not_authenticated",
                f"SCIENCEDISCOVERY_URL is set, so set SCIENCEDISCOVERY_TOKEN too. {self.url}/account makes a token.",
            )
        headers = {"Authorization": f"Bearer {self._token}", CLI_HEADER: "1"}
        self._http = httpx.Client(headers=headers, timeout=httpx.Timeout(SILENT_SECONDS, connect=10))
        self._has_answered = False

    def call(self, request: Request) -> Reply:
        operation, (path, options) = request.operation, _encode(request)
        if operation.name == "wait" and self._token.startswith(AGENT_PREFIX):
            return agent_wait.wait(self._tool, dict(request.arguments))
        safe = operation.read_only or "idempotent" in operation.options or "request_id" in options.get("json", {})
        reply = self._fetch(operation.method, path, options, repeatable=safe)
        if reply.keys() != {"count", "next", "previous", "results"}:
            return reply
        rows = reply["results"]
        while reply["next"] and len(rows) < (request.max_rows or reply["count"]):
            options["params"]["page"] = len(rows) // PAGE_SIZE + 1
            rows += (reply := self._fetch("GET", path, options, repeatable=True))["results"]
        return {"count": reply["count"], operation.collection: rows[: request.max_rows]}

    def download(self, request: Request) -> Iterator[bytes]:
        with self._stream(request.operation.method, *_encode(request)) as response:
            yield from response.iter_bytes()

    def campaign_in(self, directory: Path) -> str:
        return links.read(directory).id

    def campaign_of_repo(self, folder: Path) -> str | None:
        return link.id if (link := links.of_repo(folder)) else None

    def _tool(self, name: str, **arguments: Any) -> Reply:
        """Call an MCP tool that is safe to repeat."""
        body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": name, "arguments": arguments}}
        options = {"json": body, "headers": {"Accept": "application/json, text/event-stream"}}
        result = self._fetch("POST", "/mcp", options, repeatable=True)["result"]
        document = dict(result["structuredContent"])
        if result["isError"]:
            raise Refusal(document["code"], document["error"], **document["details"])
        return document

    def _fetch(self, method: str, path: str, options: dict[str, Any], *, repeatable: bool) -> Reply:
        deadline = time.monotonic() + RETRY_SECONDS
        while True:
            try:
                with self._stream(method, path, options) as response:
                    return dict(json.loads(response.read() or "{}"))
            except Refusal as refusal:
                may_be_back = refusal.code == "server_unavailable" and self._has_answered
                if not (repeatable and may_be_back and time.monotonic() < deadline):
                    raise
            time.sleep(1)

    @contextlib.contextmanager
    def _stream(self, method: str, path: str, options: dict[str, Any]) -> Iterator[httpx.Response]:
        try:
            with self._http.stream(method, f"{self.url}{path}", **options) as response:
                if not response.is_success:
                    raise self._refusal(response)
                if path.startswith("/api/") and CLI_HEADER not in response.headers:
                    message = f"What answers at {self.url} is not a lab server, or is older than this program."
                    raise Unavailable("server_unavailable", message)
                self._has_answered = True
                yield response
        except (httpx.TransportError, httpx.InvalidURL) as error:
            raise Unavailable("server_unavailable", f"The server at {self.url} cannot be reached: {error}") from error

    def _refusal(self, response: httpx.Response) -> Refusal:
        response.read()
        with contextlib.suppress(ValueError, LookupError, TypeError):
            document = response.json()
            return Refusal(document["code"], document["error"], **document["details"])
        moved = f", and points to {response.headers['Location']}" if response.has_redirect_location else ""
        return Unavailable("server_unavailable", f"{self.url} answered with the status {response.status_code}{moved}.")


def _encode(request: Request) -> tuple[str, dict[str, Any]]:
    """Its path, and the rest as httpx takes it."""
    operation, given, file = request.operation, request.arguments, request.file
    ids = {name: quote(str(value), safe="").replace(".", "%2E") for name, value in request.ids.items()}
    path = re.sub(r"<(\w+)>", lambda name: ids[name[1]], operation.route)
    data = to_jsonable_python(given) if isinstance(given, dict) else given.model_dump(mode="json", exclude_unset=True)
    options: dict[str, Any] = {"params": {"waitSeconds": request.wait_seconds} if request.wait_seconds else {}}
    if operation.method in ("GET", "DELETE"):
        options["params"] |= {name: value for name, value in data.items() if value is not None}
        options["params"]["pageSize"] = PAGE_SIZE
    elif file and operation.options["upload"] == "form":
        options |= {"data": data, "files": {"file": ("document", b"".join(file.chunks))}}
    elif file:
        line = json.dumps(data).encode() + b"\n"
        headers = {"Content-Type": "application/octet-stream", "Content-Length": str(len(line) + file.size)}
        options |= {"content": itertools.chain([line], file.chunks), "headers": headers}
    else:
        if "request_id" in operation.arguments.model_fields and not data.get("request_id"):
            data["request_id"] = new_id("req")  # so that a lost reply can be asked for again
        options["json"] = data
    if operation.name == "accept_platform":  # which has time limits of its own
        options["timeout"] = None
    return f"/api/{path}", options
