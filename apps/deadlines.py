"""How long a reply may be held back for work that has not ended."""

import contextlib
import math
import time
from collections.abc import Iterator
from contextvars import ContextVar

MAX_WAIT_SECONDS = 20
GRACE_SECONDS = 4  # after the longest wait, and before an MCP client gives up
_call_ends = ContextVar("call_ends", default=math.inf)


def deadline(seconds: float = MAX_WAIT_SECONDS) -> float:
    """On the monotonic clock."""
    return min(time.monotonic() + min(seconds, MAX_WAIT_SECONDS), _call_ends.get())


def is_limited() -> bool:
    """Whether this is part of `one_call`."""
    return _call_ends.get() < math.inf


def is_overdue() -> bool:
    """Whether any more work would make the reply come too late."""
    return time.monotonic() > _call_ends.get() + GRACE_SECONDS


@contextlib.contextmanager
def one_call() -> Iterator[None]:
    """What the call does before it waits is taken off the wait, since MCP clients give up after 25 s or so."""
    token = _call_ends.set(deadline())
    try:
        yield
    finally:
        _call_ends.reset(token)
