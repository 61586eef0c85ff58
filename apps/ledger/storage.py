"""Atomic file writes. Needs no Django."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO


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
