"""Ending a wait on time. A socket's timeout starts again with every byte, and a name look-up has none."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")


def within(deadline: float, work: Callable[[], T]) -> T:
    """Raises TimeoutError at the deadline. The work is then left behind, so it needs a limit of its own."""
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
