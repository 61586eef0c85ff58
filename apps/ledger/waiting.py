"""The one way in which a request waits for a change."""

import contextlib
import time
from collections.abc import Callable, Collection, Iterator
from contextvars import ContextVar

from apps import deadlines
from apps.ledger import pubsub

PAUSE_SECONDS = 0.1  # the least between two checks: it merges a burst of events, and is the period without Redis
RECHECK_SECONDS = 3.0  # the most between two checks, since an event may be lost
_serverless_step: ContextVar[Callable[[], object] | None] = ContextVar("serverless_step", default=None)


def until(is_over: Callable[[], bool], seconds: float, subjects: Collection[str]) -> bool:
    """Wait for `is_over`, and say whether it came true in time. It is checked now, and on each subject's event."""
    deadline, step = deadlines.deadline(seconds), _serverless_step.get()
    with contextlib.closing(pubsub.Subscription(subjects if seconds > 0 and step is None else ())) as events:
        while True:
            if step:
                with standing_in(lambda: None):  # a wait within the step must not call it again
                    step()
            if (over := is_over()) or (left := deadline - time.monotonic()) <= 0:
                return over
            time.sleep(min(left, PAUSE_SECONDS))
            events.wait(max(0, min(left, RECHECK_SECONDS) - PAUSE_SECONDS))


@contextlib.contextmanager
def standing_in(step: Callable[[], object]) -> Iterator[None]:
    """Work without a server: every wait in the block polls, and first calls `step` to do the server's work."""
    token = _serverless_step.set(step)
    try:
        yield
    finally:
        _serverless_step.reset(token)
