"""Hash files in folders that jobs can change. No link is followed, and an unchanged file is read once in a process."""

from __future__ import annotations

import contextlib
import errno
import hashlib
import json
import os
import stat
import time
from typing import Any, Iterable

from ..wire import Files, InputPrint
from . import safe_paths, transfer
from .trees import SETTLED_NS

MAX_REMEMBERED = 200_000
MAX_HASHED_BYTES, MAX_HASHED_FILES = 2**30, 10_000  # of an input
MAX_LISTED = 200_000  # names of an input

_remembered: dict[tuple[int, ...], list[Any]] = {}


def describe(root: str, names: Iterable[str], max_size: int) -> Files:
    """Those of the names that are readable regular files, of at most that size."""
    files = {}
    for name in names:
        with contextlib.suppress(OSError):
            if (status := os.lstat(f"{root}/{name}")).st_size <= max_size:
                files[name] = _entry(f"{root}/{name}", status)
    return files


def changed(root: str, files: Files, seconds: float) -> dict[str, float | None]:
    """The files that have changed in the last `seconds`, with the time of that. A removed one has no time."""
    since, found = time.time() - seconds - SETTLED_NS / 1e9, {}
    for name, (sha256, _, size) in files.items():
        changed_at = None
        with contextlib.suppress(OSError):
            changed_at = (status := os.lstat(f"{root}/{name}")).st_ctime
            if changed_at < since or (status.st_size == size and _entry(f"{root}/{name}", status)[0] == sha256):
                continue
        found[name] = changed_at
    return found


def of_input(path: str) -> InputPrint:
    """A hash of a file's or a folder's contents. Of a large one, it is a hash of the names, sizes and times."""
    found: dict[str, os.stat_result] = {}
    pending = [""]
    while pending and len(found) < MAX_LISTED:
        status = os.lstat(path + (name := pending.pop()))
        if stat.S_ISDIR(status.st_mode):
            with safe_paths.folder(path + name):
                pending += [f"{name}/{inner}" for inner in sorted(os.listdir(path + name))]
        else:
            found[name] = status
    size = sum(status.st_size for status in found.values())
    if pending:
        raise OSError(errno.E2BIG, f"it holds more than {MAX_LISTED:,} files")
    is_small = size <= MAX_HASHED_BYTES and len(found) <= MAX_HASHED_FILES
    prints = {}
    for name, status in sorted(found.items()):
        if stat.S_ISLNK(status.st_mode):  # a model cache links to files that are named by their hashes
            prints[name[1:]] = f"-> {os.readlink(path + name)}"
        else:
            prints[name[1:]] = _entry(path + name, status)[0] if is_small else f"{status.st_size} {status.st_mtime_ns}"
    whole = prints[""] if is_small and "" in prints else hashlib.sha256(json.dumps(prints).encode()).hexdigest()
    return InputPrint(sha256=whole, of="contents" if is_small else "listing", files=len(found), bytes=size)


def _entry(path: str, status: os.stat_result) -> list[Any]:
    if (entry := _remembered.get(_stamp(status))) is None:
        began = time.time_ns()
        with safe_paths.file(path) as file:
            entry, status = transfer.describe_open(file), os.fstat(file.fileno())
        if len(_remembered) >= MAX_REMEMBERED:
            _remembered.clear()
        if status.st_ctime_ns < began - SETTLED_NS:  # or it could change again within the same tick
            _remembered[_stamp(status)] = entry
    return entry


def _stamp(status: os.stat_result) -> tuple[int, ...]:
    return status.st_dev, status.st_ino, status.st_size, status.st_ctime_ns
