from apps.agents.waking import receipts
from apps.agents.waking.results import Mint
from apps.api.calls import Call
from apps.schemas import Arguments


def markers_for(call: Call[Arguments]) -> Mint:
    """Over MCP, a finished result carries a fresh receipt marker, made for the very tool call that reads it."""
    tool = call.tool
    return lambda awaited: receipts.mint(awaited, call.caller.turn_id, tool.name, tool.id) if tool else None
