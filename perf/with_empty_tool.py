"""The web process with one more MCP tool, which does nothing: the yardstick for the others."""

from sciencediscovery.asgi import application

# isort: split
from apps.mcp.server import experiment_tools

from apps.accounts.users import Caller
from apps.documents import Arguments, Document

__all__ = ["application"]


@experiment_tools.offer()
def empty(caller: Caller, arguments: Arguments) -> Document:
    return Document()
