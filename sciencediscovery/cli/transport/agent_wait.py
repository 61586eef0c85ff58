"""`sciencediscovery wait` with an agent token, which REST refuses. It calls the MCP tool of the same name."""

from collections.abc import Callable
from typing import Any

from sciencediscovery.cli.transport.base import Reply


def wait(tool: Callable[..., Reply], wanted: dict[str, Any]) -> Reply:
    """The same reply as that of POST /api/wait. The tool's own holds only a few results, so it is called again."""
    ids, wake_on = list(dict.fromkeys(wanted["ids"])), "any" if wanted["any"] else "all"
    page = tool("wait", ids=ids, timeout_seconds=wanted["wait_seconds"], wake_on=wake_on)
    done, found = page["done"], dict[str, Reply]()
    while True:
        found |= {result["id"]: result for result in page["results"]}
        pending = [one for one in ids if one not in found]
        if not page["not_shown_count"]:
            return {"done": done, "results": [found[one] for one in ids if one in found], "pending": pending}
        page = tool("wait", ids=pending, timeout_seconds=0)
