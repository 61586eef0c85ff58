"""The web process with one more MCP tool, which does nothing: the yardstick for the others."""

from sciencediscovery.asgi import application

# isort: split
from apps.api.declare import operation, operation_of
from apps.api.mcp.server import experiment_tools
from apps.api.mcp.tools import Tool
from apps.schemas import Arguments, Document

__all__ = ["application"]


@operation(tool="experiments/empty", role="user", read_only=True)
class Empty(Arguments):
    """Do nothing."""


def empty(call: object) -> Document:
    return Document()


experiment_tools.tools["empty"] = tool = Tool(operation_of(Empty))
experiment_tools._all_listed.append(tool.listed(for_our_agent=False))
