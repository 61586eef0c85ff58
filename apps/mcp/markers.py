"""A read of a finished result carries a fresh marker, made for the very tool call that reads it."""

from mcp_server.djangomcp import django_request_ctx

from apps.accounts.users import Caller
from apps.agents import receipts
from apps.agents.results import Mint
from apps.documents import storable

CALL_IDS = ("claudecode/toolUseId", "callId")  # where Claude Code and Codex put theirs


def for_this_call(caller: Caller) -> Mint:
    params = django_request_ctx.get().data["params"]
    call_id = next(filter(None, map((params.get("_meta") or {}).get, CALL_IDS)), "")
    return lambda awaited: receipts.mint(awaited, caller.turn_id, params["name"], storable(str(call_id))[:200])
