"""A stateless MCP server whose tools share their typed arguments and refusals with every other door."""

import inspect
import json
import logging
from collections.abc import Callable
from typing import Any, TypeVar, get_type_hints

from asgiref.sync import sync_to_async
from django.http import HttpResponse
from django.views.decorators.http import require_POST
from mcp import types
from mcp_server.djangomcp import DjangoMCP, django_request_ctx
from mcp_server.views import MCPServerStreamableHttpView

from apps.accounts.authentication import BearerAuthentication
from apps.accounts.users import Caller, caller_of
from apps.documents import Arguments, Document
from apps.errors import SERVER_ERROR, NotFound, Refusal
from apps.version import __version__

Handler = TypeVar("Handler", bound=Callable[[Caller, Any], Document])

logger = logging.getLogger(__name__)


class Toolset(DjangoMCP):  # type: ignore[misc]
    def __init__(self, name: str, instructions: str) -> None:
        super().__init__(name, instructions, stateless=True)
        self._mcp_server.version = __version__
        self._handlers: dict[str, tuple[Callable[[Caller, Any], Document], Callable[[Any], Any]]] = {}
        self._listing: list[types.Tool] = []

    def offer(self, *, read_only: bool = False, schema: type[Arguments] | None = None) -> Callable[[Handler], Handler]:
        """Publish `handler(caller, arguments)` under its own name. With a schema, it gets the arguments unchecked."""

        def publish(handler: Handler) -> Handler:
            kind = schema or get_type_hints(handler)["arguments"]
            described = kind.model_json_schema(by_alias=False)
            if schema:
                described.pop("required", None)
            self._handlers[handler.__name__] = (handler, dict if schema else kind.parse)
            self._listing.append(
                types.Tool(
                    name=handler.__name__,
                    description=inspect.getdoc(handler),
                    inputSchema=_without_titles(described),
                    annotations=types.ToolAnnotations(readOnlyHint=read_only),
                )
            )
            return handler

        return publish

    async def list_tools(self) -> list[types.Tool]:
        return self._listing

    async def call_tool(self, name: str, arguments: dict[str, Any]) -> types.CallToolResult:
        try:
            document, failed = await sync_to_async(self._call)(name, arguments), False
        except Refusal as refusal:
            document, failed = refusal.document(), True
        except Exception:
            logger.exception("The tool %s failed", name)
            document, failed = SERVER_ERROR.document(), True
        text = types.TextContent(type="text", text=json.dumps(document, ensure_ascii=False))
        return types.CallToolResult(content=[text], structuredContent=document, isError=failed)

    def view(self) -> Callable[..., HttpResponse]:
        """POST only: the library answers a GET with a stream that never ends, and that hangs later calls too."""
        view = MCPServerStreamableHttpView.as_view(mcp_server=self, authentication_classes=[BearerAuthentication])
        guarded: Any = require_POST(view)
        del guarded.cls  # keeps it out of the OpenAPI schema
        return guarded  # type: ignore[no-any-return]

    def _call(self, name: str, arguments: dict[str, Any]) -> dict[str, Any]:
        if name not in self._handlers:
            raise NotFound("tool_not_found", f"There is no such tool. These exist: {', '.join(self._handlers)}.")
        handler, parse = self._handlers[name]
        return handler(caller_of(django_request_ctx.get()), parse(arguments)).plain()


def _without_titles(schema: Any) -> Any:
    """They repeat the names, and every token of a schema is paid for in each of an agent's turns."""
    if isinstance(schema, dict):
        return {key: _without_titles(value) for key, value in schema.items() if (key, type(value)) != ("title", str)}
    return [_without_titles(item) for item in schema] if isinstance(schema, list) else schema


tools = Toolset(
    "sciencediscovery",
    "Optimise code under a frozen protocol. Start a campaign, check it, submit rounds, then run the final. "
    "Every reply's next_action and message say what to do next. Only the final's verdict may be claimed as a gain.",
)
