import contextlib
import fcntl
from collections.abc import Iterator
from pathlib import Path

from django.conf import settings


@contextlib.contextmanager
def one_at_a_time() -> Iterator[None]:
    """A clean-up during a backup could remove what the backup's copy of the database still has rows for."""
    with Path(settings.HOME, "upkeep.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield
