import contextlib
import fcntl
from collections.abc import Iterator
from pathlib import Path

from django.conf import settings


@contextlib.contextmanager
def one_at_a_time() -> Iterator[None]:
    """Lock out other upkeep. A clean-up during a backup could remove files that the backup's rows still cite."""
    with Path(settings.HOME, "upkeep.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield
