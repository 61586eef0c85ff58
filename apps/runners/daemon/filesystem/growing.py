"""Find and read the files that a job is still appending to. No link is followed, since the job could make one."""

from __future__ import annotations

import collections
import contextlib
import errno
import itertools
import os
import stat
import time

from . import safe_paths

MAX_IN_FOLDER = 5000
MAX_SEARCHED = 50_000  # names, in one search for event files
MAX_DEPTH = 6
EVENT_FILE = "events.out.tfevents."
NOT_SEARCHED = {"__pycache__", "node_modules", "site-packages"}


def sizes(paths: list[str]) -> dict[str, int]:
    """The size of each of these files, and of each file in these folders. What is missing is left out."""
    found = {}
    for path in paths:
        with contextlib.suppress(OSError), safe_paths.anything(path) as opened:
            status = os.fstat(opened)
            if stat.S_ISREG(status.st_mode):
                found[path] = status.st_size
                continue
            for entry in _entries(path):
                with contextlib.suppress(FileNotFoundError):
                    if entry.is_file(follow_symlinks=False):
                        found[entry.path] = entry.stat(follow_symlinks=False).st_size
    return found


def idle_seconds(paths: list[str]) -> float | None:
    """How long ago the newest of these files was written. None if there is none."""
    written = []
    for path in paths:
        with contextlib.suppress(OSError), safe_paths.file(path) as file:
            written.append(os.fstat(file.fileno()).st_mtime)
    return time.time() - max(written) if written else None


def read(path: str, offset: int, size: int) -> bytes:
    with safe_paths.file(path) as file:
        if os.fstat(file.fileno()).st_nlink > 1:
            raise OSError(errno.EMLINK, "it is a hard link", path)
        file.seek(offset)
        return file.read(size)


def event_files(directory: str) -> list[str]:
    """TensorBoard's files below a folder. The search goes level by level, so its limit cuts off the deepest folders."""
    found, pending, searched = [], collections.deque([(directory, 0)]), 0
    while pending and searched < MAX_SEARCHED:
        folder, depth = pending.popleft()
        entries = _entries(folder)
        searched += len(entries)
        for entry in entries:
            if entry.name.startswith(EVENT_FILE) and entry.is_file(follow_symlinks=False):
                found.append(entry.path)
            elif depth < MAX_DEPTH and _is_searched(entry):
                pending.append((entry.path, depth + 1))
    return found


def _is_searched(entry: os.DirEntry[str]) -> bool:
    return entry.is_dir(follow_symlinks=False) and not entry.name.startswith(".") and entry.name not in NOT_SEARCHED


def _entries(folder: str) -> list[os.DirEntry[str]]:
    with contextlib.suppress(OSError), os.scandir(folder) as listing:
        return list(itertools.islice(listing, MAX_IN_FOLDER))
    return []
