"""Open paths in folders that other running code can change. No link is followed, in any part of the path."""

from __future__ import annotations

import contextlib
import errno
import os
import stat
from typing import IO, Iterator

from ..wire import Peek

MAX_PEEKED = 20_000
_PASS_THROUGH = getattr(os, "O_PATH", os.O_RDONLY)  # the CLI uses this on macOS too


@contextlib.contextmanager
def folder(path: str, *, create: bool = False) -> Iterator[int]:
    descriptor = os.open("/", _PASS_THROUGH)
    try:
        for name in filter(None, path.split("/")):
            if create:
                with contextlib.suppress(FileExistsError):
                    os.mkdir(name, dir_fd=descriptor)
            try:
                inner = os.open(name, _PASS_THROUGH | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=descriptor)
            except NotADirectoryError:
                raise OSError(errno.ENOTDIR, f"{name} is a link or a file, and not a folder", path) from None
            os.close(descriptor)
            descriptor = inner
        yield descriptor
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def anything(path: str) -> Iterator[int]:
    """Open a file or a folder, as a descriptor to mount."""
    with folder(os.path.dirname(path)) as parent:
        descriptor = os.open(os.path.basename(path) or ".", _PASS_THROUGH | os.O_NOFOLLOW, dir_fd=parent)
    try:
        if stat.S_ISLNK(os.fstat(descriptor).st_mode):
            raise OSError(errno.ELOOP, "it is a link", path)
        yield descriptor
    finally:
        os.close(descriptor)


def file(path: str, *, write: bool = False) -> IO[bytes]:
    """Open a regular file. A pipe is refused without waiting for its other end."""
    with folder(os.path.dirname(path), create=write) as parent:
        return file_in(parent, os.path.basename(path), write=write)


def file_in(parent: int, name: str, *, write: bool = False) -> IO[bytes]:
    """Like `file`, in a folder that is open already."""
    flags = (os.O_WRONLY | os.O_CREAT if write else os.O_RDONLY) | os.O_NOFOLLOW | os.O_NONBLOCK
    descriptor = os.open(name, flags, 0o666, dir_fd=parent)
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise OSError(errno.EINVAL, "it is not a regular file", name)
    if write:
        os.ftruncate(descriptor, 0)
    return open(descriptor, "wb" if write else "rb")


def peek(path: str, limit: int) -> Peek:
    try:
        with file(path) as opened:
            if os.fstat(opened.fileno()).st_nlink > 1:
                return Peek(found="unusable", text="it is a hard link")
            content = opened.read(limit + 1)
    except FileNotFoundError:
        return Peek(found="nothing", text="")
    except OSError as error:
        return Peek(found="unusable", text="it is a link" if error.errno == errno.ELOOP else str(error.strerror))
    if len(content) > limit:
        return Peek(found="unusable", text=f"it is larger than {limit // 1024} KiB")
    return Peek(found="text", text=content.decode("utf-8-sig", errors="replace"))


def peek_folder(path: str, limit: int) -> dict[str, str]:
    try:
        names = os.listdir(path)[:MAX_PEEKED]
    except (FileNotFoundError, NotADirectoryError):
        return {}
    peeks = {name: peek(f"{path}/{name}", limit) for name in names}
    return {name: found["text"] for name, found in peeks.items() if found["found"] == "text"}
