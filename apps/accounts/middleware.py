from django.http import HttpRequest, HttpResponse, JsonResponse
from django.urls import reverse
from django.utils.deprecation import MiddlewareMixin

from apps.accounts import tokens


class AgentTokenMiddleware(MiddlewareMixin):
    """Only MCP accepts an agent token. Every other route would call it unknown, or redirect to the sign-in page."""

    def process_request(self, request: HttpRequest) -> HttpResponse | None:
        if not tokens.is_agent_header(request.headers.get("Authorization", "")):
            return None
        if request.path in (reverse("mcp"), reverse("mcp-experiments")):
            return None
        return JsonResponse(tokens.ONLY_FOR_MCP.document(), status=tokens.ONLY_FOR_MCP.http_status)
