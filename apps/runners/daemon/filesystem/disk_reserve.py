"""Reserve disk space for an Execution's records, so that they can be written even when the disk is full."""

from __future__ import annotations

import errno
import os
import time
from typing import Callable, TypeVar

from .files import remove

T = TypeVar("T")

RESERVE_BYTES = 96 * 1024  # a job's kept log, its journal and its exit record
RETRY_SECONDS = 0.5


def reserve(folder: str) -> None:
    with open(f"{folder}/reserve", "ab") as file:
        os.posix_fallocate(file.fileno(), 0, RESERVE_BYTES)


def release(folder: str) -> None:
    remove(f"{folder}/reserve")


def retry_if_full(folder: str, write: Callable[[], T]) -> T:
    """Call `write` until it succeeds. On a full disk, free the reserve, then wait: exiting would lose the record."""
    while True:
        try:
            return write()
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
        if os.path.exists(f"{folder}/reserve"):
            release(folder)
        else:
            time.sleep(RETRY_SECONDS)
