"""An Execution's records outlast a full disk: room is set aside for them, and if that is taken they wait for more."""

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
    """What only this process knows would be lost with it, so it stays until that is written."""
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
