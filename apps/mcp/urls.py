from django.apps import apps
from django.urls import path

from apps.mcp import campaigns, experiments, runners, sessions, tasks  # noqa: F401 - importing them offers their tools
from apps.mcp.server import experiment_tools, tools

if apps.is_installed("apps.benchmarks"):
    from apps.mcp import benchmarks  # noqa: F401

urlpatterns = [path("mcp", tools.view(), name="mcp"), path("mcp/sii", experiment_tools.view(), name="mcp-experiments")]
