"""A hard deadline for blocking calls. A socket's timeout restarts with every byte, and a DNS look-up has none."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")


def within(deadline: float, work: Callable[[], T]) -> T:
    """Run `work` in a thread, and raise TimeoutError at the deadline. It is not stopped, so it needs its own limit."""
    outcome: Future[T] = Future()

    def run() -> None:
        try:
            outcome.set_result(work())
        except Exception as error:
            outcome.set_exception(error)

    if time.monotonic() >= deadline:
        raise TimeoutError
    threading.Thread(target=run, name="literature", daemon=True).start()
    return outcome.result(max(0, deadline - time.monotonic()))
