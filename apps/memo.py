"""Read a thing once for all the rows of one pass, such as a poll of a hundred jobs."""

import contextlib
import functools
import time
from collections.abc import Callable, Hashable, Iterator
from contextvars import ContextVar
from typing import Any, ParamSpec, TypeVar

MAX_AGE_SECONDS = 1
P = ParamSpec("P")
R = TypeVar("R")

_kept: ContextVar[dict[Hashable, tuple[float, Any]] | None] = ContextVar("kept", default=None)


@contextlib.contextmanager
def one_pass() -> Iterator[None]:
    """Enter this after the rows are loaded, so that nothing which it keeps is older than they are."""
    token = _kept.set({})
    try:
        yield
    finally:
        _kept.reset(token)


def in_a_pass(read: Callable[P, R]) -> Callable[P, R]:
    """Within `one_pass`, the same arguments give the same result for up to a second. Callers must not change it."""

    @functools.wraps(read)
    def remembered(*args: P.args, **kwargs: P.kwargs) -> R:
        if (kept := _kept.get()) is None:
            return read(*args, **kwargs)
        key, now = (read, args, *kwargs.items()), time.monotonic()
        if key not in kept or now - kept[key][0] > MAX_AGE_SECONDS:
            kept[key] = now, read(*args, **kwargs)
        result: R = kept[key][1]
        return result

    return remembered
