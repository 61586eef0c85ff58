"""The limit on tool calls, which MCP requires. Each web process counts for itself, in memory."""

import time

from django.conf import settings
from django.core.cache import cache

from apps.accounts import tokens
from apps.errors import TooMany


def count_call(credential: str) -> None:
    minute, second = divmod(_now(), 60)
    key = f"mcp-calls:{tokens.digest(credential)}:{minute}"
    cache.add(key, 0, timeout=120)
    if cache.incr(key) > settings.MCP_CALLS_PER_MINUTE:
        message = (
            f"A token may make {settings.MCP_CALLS_PER_MINUTE:,} tool calls a minute. Try again in {60 - second} s."
        )
        raise TooMany("rate_limited", message, retry_after=60 - second)


def _now() -> int:
    return int(time.monotonic())
