"""The REST API of the server that SCIENCEDISCOVERY_URL names, with replies and refusals as the local lab gives them."""

import contextlib
import os
import re
import time
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote

import httpx

from apps.accounts.prefixes import AGENT_PREFIX
from apps.errors import Forbidden, Invalid, Refusal, Unavailable
from sciencediscovery.cli.flags import sent
from sciencediscovery.cli.lab import Reply

SILENT_SECONDS = 600  # freezing a large snapshot takes a while
PATIENCE_SECONDS = 300  # for a server that has answered before, and may be restarting
# Their keys are a user's own.
_VERBATIM = {"details", "facts", "files", "metrics", "params", "environment", "memories"}


class Client:
    def __init__(self, url: str) -> None:
        self.url, token = url.strip().rstrip("/"), os.environ.get("SCIENCEDISCOVERY_TOKEN", "").strip()
        if not re.fullmatch(r"https?://[!-~]+", self.url):
            raise Invalid("bad_setting", "SCIENCEDISCOVERY_URL must be a URL that starts with http:// or https://.")
        if not re.fullmatch(r"[!-~]+", token):
            raise Forbidden(
                "not_authenticated",
                f"SCIENCEDISCOVERY_URL is set, so set SCIENCEDISCOVERY_TOKEN too. {self.url}/account makes a token.",
            )
        headers = {"Authorization": f"Bearer {token}"}
        self._http = httpx.Client(headers=headers, timeout=httpx.Timeout(SILENT_SECONDS, connect=10))
        self._has_answered = False
        self.has_agent_token = token.startswith(AGENT_PREFIX)

    def get(self, path: str, /, **query: Any) -> Reply:
        return self._repeatable("GET", path, params=sent(**query))

    def post(self, path: str, body: Any = None, *, repeatable: bool = False) -> Reply:
        if repeatable:
            return self._repeatable("POST", path, json=body or {})
        return self.once("POST", path, json=body or {})

    def tool(self, name: str, **arguments: Any) -> Reply:
        """Call an MCP tool that is safe to repeat."""
        call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": name, "arguments": arguments}}
        accept = {"Accept": "application/json, text/event-stream"}
        result = self._repeatable("POST", "/mcp", json=call, headers=accept)["result"]
        document = dict(result["structured_content"])
        if result["is_error"]:
            raise Refusal(document["code"], document["error"], **document["details"])
        return document

    def rows(self, path: str, most: int | None = None, **query: Any) -> tuple[int, list[Reply]]:
        """How many a list has, and the first of them."""
        rows: list[Reply] = []
        while True:
            page = self.get(path, page=len(rows) // 200 + 1, pageSize=200, **query)
            rows += page["results"]
            if not page["next"] or (most and len(rows) >= most):
                return page["count"], rows[:most]

    def once(self, method: str, path: str, **options: Any) -> Reply:
        with self.stream(method, path, **options) as response:
            response.read()
        try:
            return dict(_snake(response.json()))
        except ValueError:
            raise Unavailable("server_unavailable", f"What answers at {self.url} is not a lab server.") from None

    def text(self, path: str, **query: Any) -> str:
        with self.stream("GET", path, params=sent(**query)) as response:
            return response.read().decode()

    def session(self, named: str | None) -> Reply:
        return self.get(f"sessions/{part(named)}") if named else self.post("default-session", repeatable=True)

    def project_route(self, named: str | None) -> str:
        return f"projects/{part(named or self.session(None)['project_id'])}"

    @contextlib.contextmanager
    def stream(self, method: str, path: str, **options: Any) -> Iterator[httpx.Response]:
        route = path if path.startswith("/") else f"/api/{path}"
        try:
            with self._http.stream(method, f"{self.url}{route}", **options) as response:
                if not response.is_success:
                    raise self._refusal(response)
                self._has_answered = True
                yield response
        except (httpx.TransportError, httpx.InvalidURL) as error:
            raise Unavailable("server_unavailable", f"The server at {self.url} cannot be reached: {error}") from error

    def _repeatable(self, method: str, path: str, **options: Any) -> Reply:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while True:
            try:
                return self.once(method, path, **options)
            except Refusal as refusal:
                if refusal.code != "server_unavailable" or not self._has_answered or time.monotonic() > deadline:
                    raise
            time.sleep(1)

    def _refusal(self, response: httpx.Response) -> Refusal:
        response.read()
        with contextlib.suppress(ValueError, LookupError, TypeError):
            document = response.json()
            return Refusal(document["code"], document["error"], **document["details"])
        moved = f", and points to {response.headers['Location']}" if response.has_redirect_location else ""
        return Unavailable("server_unavailable", f"{self.url} answered with the status {response.status_code}{moved}.")


def part(text: str) -> str:
    """Of a route."""
    return quote(text, safe="").replace(".", "%2E")


def _is_verbatim(key: str, value: Any) -> bool:
    """An experiment's metrics have the user's keys. A verdict's are a list of our own rows."""
    return key in _VERBATIM and not (key == "metrics" and isinstance(value, list))


def _snake(value: Any) -> Any:
    if isinstance(value, dict):
        return {
            re.sub("[A-Z]", lambda capital: f"_{capital[0].lower()}", key): item
            if _is_verbatim(key, item)
            else _snake(item)
            for key, item in value.items()
        }
    return [_snake(item) for item in value] if isinstance(value, list) else value
