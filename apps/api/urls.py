from django.urls import include, path

from apps.api import operations, pages, rest
from apps.api.mcp.server import experiment_tools, tools

urlpatterns = [
    *rest.routes(operations.every()),
    path("", include((pages.routes(operations.every()), "do"))),
    path("mcp", tools.view(), name="mcp"),
    path("mcp/sii", experiment_tools.view(), name="mcp-experiments"),
]
