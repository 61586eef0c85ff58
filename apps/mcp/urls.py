from django.urls import path

from apps.mcp import campaigns, sessions  # noqa: F401 - importing them offers their tools
from apps.mcp.server import tools

urlpatterns = [path("mcp", tools.view(), name="mcp")]
