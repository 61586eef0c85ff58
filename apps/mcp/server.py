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
from rest_framework.permissions import BasePermission, IsAuthenticated
from rest_framework.request import Request
from rest_framework.views import APIView

from apps import outages, patience
from apps.accounts.users import Caller, caller_of
from apps.agents import keys
from apps.agents.harnesses.interface import EXPERIMENT_SERVER, TASK_SERVER
from apps.documents import Arguments, Document, without_titles
from apps.doors.origins import no_foreign_pages
from apps.errors import SERVER_ERROR, NotFound, Refusal
from apps.mcp import limits
from apps.mcp.masked_arguments import masked
from apps.version import __version__

Handler = TypeVar("Handler", bound=Callable[[Caller, Any], Document])

logger = logging.getLogger(__name__)


class Toolset(DjangoMCP):  # type: ignore[misc]
    def __init__(self, name: str, instructions: str, *, experiments: bool = False) -> None:
        super().__init__(name, instructions, stateless=True)
        self._mcp_server.version = __version__
        self._handlers: dict[str, tuple[Callable[[Caller, Any], Document], Callable[[Any], Any]]] = {}
        self._listing: dict[str, tuple[types.Tool, Callable[[Caller], bool]]] = {}
        self._experiments = experiments

    def offer(
        self,
        *,
        read_only: bool = False,
        schema: type[Arguments] | None = None,
        to: Callable[[Caller], bool] = lambda caller: True,
    ) -> Callable[[Handler], Handler]:
        """Publish `handler(caller, arguments)` under its own name. With a schema, it gets the arguments unchecked."""

        def publish(handler: Handler) -> Handler:
            kind = schema or get_type_hints(handler)["arguments"]
            described = kind.model_json_schema(by_alias=False)
            if schema:
                described.pop("required", None)
            self._handlers[handler.__name__] = (handler, dict if schema else kind.parse)
            tool = types.Tool(
                name=handler.__name__,
                description=inspect.getdoc(handler),
                inputSchema=without_titles(described),
                annotations=types.ToolAnnotations(readOnlyHint=read_only),
            )
            self._listing[tool.name] = (tool, to)
            return handler

        return publish

    async def list_tools(self) -> list[types.Tool]:
        request = django_request_ctx.get()
        if request.data.get("method") == "tools/list":  # the SDK also asks for itself, before a call
            await sync_to_async(keys.note_listing)(caller_of(request), experiments=self._experiments)
        return list(self._offered(caller_of(request)).values())

    async def call_tool(self, name: str, arguments: dict[str, Any]) -> types.CallToolResult:
        try:
            document, failed = await sync_to_async(self._call)(name, arguments), False
        except Exception as error:
            refusal = outages.recognise(error) or error
            if not isinstance(refusal, Refusal):
                logger.exception("The tool %s failed", name)
                refusal = SERVER_ERROR
            document, failed = refusal.document(), True
        text = types.TextContent(type="text", text=json.dumps(document, ensure_ascii=False))
        return types.CallToolResult(content=[text], structuredContent=document, isError=failed)

    def view(self) -> Callable[..., HttpResponse]:
        """POST only: the library answers a GET with a stream that never ends, and that hangs later calls too."""
        view = MCPServerStreamableHttpView.as_view(
            mcp_server=self,
            authentication_classes=[keys.AgentAuthentication],
            permission_classes=[IsAuthenticated, *[HasExperimentMcp] * self._experiments],
        )
        guarded: Any = require_POST(no_foreign_pages(view))
        del guarded.cls  # keeps it out of the OpenAPI schema
        return guarded  # type: ignore[no-any-return]

    def _call(self, name: str, arguments: dict[str, Any]) -> dict[str, Any]:
        caller = caller_of(django_request_ctx.get())
        if name not in (offered := self._offered(caller)):
            raise NotFound("tool_not_found", f"There is no such tool. These exist: {', '.join(offered)}.")
        handler, parse = self._handlers[name]
        with patience.one_call():
            parsed = parse(masked(caller, arguments))
            limits.check(caller, parsed)
            return handler(caller, parsed).plain()

    def _offered(self, caller: Caller) -> dict[str, types.Tool]:
        return {name: tool for name, (tool, to) in self._listing.items() if to(caller)}


class HasExperimentMcp(BasePermission):
    message = (
        "The experiment tools need experimentMcp: on the agent's profile, "
        "or by `token create --agent --experiment-mcp`."
    )

    def has_permission(self, request: Request, view: APIView) -> bool:
        return caller_of(request).experiment_mcp


def not_started_by_us(caller: Caller) -> bool:
    """Our own agents have their Task, their shell and a way to sleep."""
    return caller.bounds is None


tools = Toolset(
    TASK_SERVER,
    "Work is kept under a Task, which ends with finish_task. Campaigns optimise code under a frozen protocol. "
    "Read the resource sciencediscovery://guide first. Start a campaign, check it, submit rounds, then run the final. "
    "Every reply's next_action and message say what to do next. Only the final's verdict may be claimed as a gain.",
)
experiment_tools = Toolset(
    EXPERIMENT_SERVER,
    "Submit long work once, and never poll it: defer, end your turn, and be woken with the facts. "
    "sii_read_knowledge has the guides.",
    experiments=True,
)
