"""A stateless MCP server for some groups of tools."""

import json
import logging
from collections.abc import Callable, Collection
from typing import Any, get_args

from asgiref.sync import sync_to_async
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.views.decorators.csrf import csrf_exempt
from django.views.decorators.http import require_POST
from mcp import McpError, types
from mcp_server.djangomcp import DjangoMCP, django_request_ctx
from mcp_server.views import MCPServerStreamableHttpView
from rest_framework.permissions import BasePermission, IsAuthenticated
from rest_framework.request import Request
from rest_framework.views import APIView

from apps import deadlines, outages
from apps.accounts.users import caller_of
from apps.agents.harnesses.interface import EXPERIMENT_SERVER, TASK_SERVER
from apps.agents.running import keys
from apps.api import operations
from apps.api.mcp import jsonrpc, rate_limit
from apps.api.mcp.masked_arguments import masked
from apps.api.mcp.tools import Tool
from apps.campaigns import guide
from apps.errors import SERVER_ERROR, Invalid, NotFound, Refusal
from apps.schemas import storable
from apps.version import __version__
from apps.web.origins import no_foreign_pages

EXPERIMENTS = "experiments"  # the group that /mcp/sii serves. /mcp serves the others
CALL_IDS = ("claudecode/toolUseId", "callId")  # where Claude Code and Codex put theirs
SHARED_ARGUMENTS = (
    "Send a request_id of your own, and sending the call again starts nothing new. wait_seconds is at most 20. "
    "session is by default your default Session, and task_id your newest open Task. offset is a reply's next_offset."
)

logger = logging.getLogger(__name__)


class Endpoint(DjangoMCP):  # type: ignore[misc]
    def __init__(self, name: str, instructions: str, *, experiments: bool = False) -> None:
        super().__init__(name, f"{instructions} {SHARED_ARGUMENTS}", stateless=True)
        self._mcp_server.version = __version__
        self._experiments = experiments
        every = (Tool(operation) for operation in operations.every() if "tool" in operation.options)
        self.tools = {tool.name: tool for tool in every if (tool.group == EXPERIMENTS) == experiments}
        self._all_listed = [tool.listed(for_our_agent=False) for tool in self.tools.values()]
        self.groups = sorted({tool.group for tool in self.tools.values()})
        handlers = self._mcp_server.request_handlers
        self._methods = {"initialize", *(get_args(kind.model_fields["method"].annotation)[0] for kind in handlers)}
        # The SDK's own handler would turn an unknown tool into an ordinary result.
        self._call_known_tool, handlers[types.CallToolRequest] = handlers[types.CallToolRequest], self._check_tool

    def handle_django_request(self, request: Request) -> HttpResponse:
        return jsonrpc.respond(request, self._methods, super().handle_django_request)

    async def read_resource(self, uri: Any) -> Any:
        if uri not in [resource.uri for resource in await self.list_resources()]:
            raise _protocol_error(jsonrpc.RESOURCE_NOT_FOUND, "Resource not found", {"uri": str(uri)})
        return await super().read_resource(uri)

    async def get_prompt(self, name: str, arguments: dict[str, Any] | None = None) -> types.GetPromptResult:
        raise _protocol_error(types.INVALID_PARAMS, "This server has no prompts.")

    async def list_tools(self) -> list[types.Tool]:
        request = django_request_ctx.get()
        if request.data.get("method") != "tools/list":  # the SDK also asks for itself, before a call
            return self._all_listed
        caller, groups = caller_of(request), _groups_in(request) or self.groups
        await sync_to_async(keys.note_listing)(caller, experiments=self._experiments)
        barred = ("run_command",) if caller.experiments_barred and not caller.experiment_mcp else ()
        return [
            tool.listed(for_our_agent=caller.bounds is not None)
            for tool in self.tools.values()
            if tool.group in groups and tool.is_for(caller) and tool.name not in barred
        ]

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
        serve = MCPServerStreamableHttpView.as_view(
            mcp_server=self,
            authentication_classes=[keys.AgentAuthentication],
            permission_classes=[IsAuthenticated, HasExperimentMcp] if self._experiments else [IsAuthenticated],
        )

        def view(request: HttpRequest) -> HttpResponse:
            if set(_groups_in(request)) - set(self.groups):
                refusal = Invalid("unknown_group", f"?tools= takes one or more of: {', '.join(self.groups)}.")
                return JsonResponse(refusal.document(), status=refusal.http_status)
            return serve(request)  # type: ignore[no-any-return]

        view.login_required = False  # type: ignore[attr-defined]
        return csrf_exempt(require_POST(no_foreign_pages(view)))

    async def _check_tool(self, request: types.CallToolRequest) -> Any:
        caller, tool = caller_of(django_request_ctx.get()), self.tools.get(request.params.name)
        if tool is None or not tool.is_for(caller):
            offered = ", ".join(one.name for one in self.tools.values() if one.is_for(caller))
            refusal = NotFound("tool_not_found", f"There is no such tool. These exist: {offered}.")
            raise _protocol_error(types.INVALID_PARAMS, refusal.message, {"code": refusal.code})
        return await self._call_known_tool(request)

    def _call(self, name: str, arguments: dict[str, Any]) -> dict[str, Any]:
        request = django_request_ctx.get()
        caller, meta = caller_of(request), request.data["params"].get("_meta") or {}
        rate_limit.count_call(request.headers.get("Authorization", ""))
        call_id = storable(str(next(filter(None, map(meta.get, CALL_IDS)), "")))[:200]
        with deadlines.one_call():
            return self.tools[name].call(caller, masked(caller, arguments), call_id)


class HasExperimentMcp(BasePermission):
    message = "The experiment tools need experimentMcp, on the profile or by `token create --agent --experiment-mcp`."

    def has_permission(self, request: Request, view: APIView) -> bool:
        return caller_of(request).experiment_mcp


def _protocol_error(code: int, message: str, data: dict[str, str] | None = None) -> McpError:
    return McpError(types.ErrorData(code=code, message=message, data=data))


def _groups_in(request: HttpRequest) -> Collection[str]:
    return [group.strip().lower() for given in request.GET.getlist("tools") for group in given.split(",") if group]


tools = Endpoint(
    TASK_SERVER,
    "Work is kept under a Task, which ends with finish_task. Campaigns optimise code under a frozen protocol. "
    "Read the resource sciencediscovery://guide first. Start a campaign, check it, submit rounds, then run the final. "
    "Every reply's next_action and message say what to do next. Only the final's verdict may be claimed as a gain.",
)
experiment_tools = Endpoint(
    EXPERIMENT_SERVER,
    "Submit long work once, and never poll it: defer, end your turn, and be woken with the facts. "
    "sii_read_knowledge has the guides.",
    experiments=True,
)


@tools.resource("sciencediscovery://guide", name="guide", mime_type="text/markdown")  # type: ignore[untyped-decorator]
def entry_guide() -> str:
    """How to turn "make this faster without losing quality" into a protocol, check it, iterate and report."""
    return guide.text()
