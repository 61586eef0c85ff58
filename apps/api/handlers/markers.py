from apps.agents import receipts
from apps.agents.results import Mint
from apps.api.calls import Call
from apps.documents import Arguments


def markers_for(call: Call[Arguments]) -> Mint:
    """Over MCP, a finished result carries a fresh receipt marker, made for the very tool call that reads it."""
    tool = call.tool
    return lambda awaited: receipts.mint(awaited, call.caller.turn_id, tool.name, tool.id) if tool else None
