"""Atomic file writes. Needs no Django."""

import contextlib
import ctypes
import os
import tempfile
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import IO

MAX_FLUSHED_SINGLY = 100


@contextlib.contextmanager
def atomic_write(target: Path, *, draft_prefix: str) -> Iterator[IO[bytes]]:
    """Open a temporary file that only its owner can read, which replaces `target` once it is whole and on the disk."""
    descriptor, draft = tempfile.mkstemp(dir=target.parent, prefix=draft_prefix)
    try:
        with os.fdopen(descriptor, "wb") as file:
            yield file
            file.flush()
            os.fsync(descriptor)
        Path(draft).replace(target)
    finally:
        Path(draft).unlink(missing_ok=True)


def flush(paths: Collection[str]) -> None:
    """Wait until these files of one file system are on the disk. For many, it is quicker to flush all of it."""
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            if len(paths) > MAX_FLUSHED_SINGLY and ctypes.CDLL(None).syncfs(descriptor) == 0:
                return
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
