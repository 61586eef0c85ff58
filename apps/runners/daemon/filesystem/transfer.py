"""Move files between two folders, wherever they are: list one, compare the other, then send and receive.

Code may be running in either folder, so no link is followed.
"""

from __future__ import annotations

import contextlib
import errno
import hashlib
import os
import stat
import time
from typing import IO, Any, Callable, Iterable, Iterator

from ..wire import Comparison, Files, Listing, Parcel
from . import safe_paths

CHUNK = 2**18
MAX_FILES = 100_000
DRAFT = ".sciencediscovery-draft-"
ABANDONED_SECONDS = 3600


def listing(root: str, path: str = ".", without: str = "") -> Listing:
    """List a file, or all that a folder holds, with names relative to `root`."""
    sizes, skipped = walk(root, path, without.__eq__)
    return Listing(files=describe(root, sizes), skipped=skipped)


def walk(root: str, path: str, leave_out: Callable[[str], bool] = lambda _: False) -> tuple[dict[str, int], list[str]]:
    """The sizes of the regular files, and the names of what else there is."""
    sizes, skipped, pending = {}, [], [os.path.normpath(path)]
    while pending:
        name = pending.pop()
        if leave_out(name):
            continue
        full = os.path.normpath(os.path.join(root, name))
        try:
            with safe_paths.folder(os.path.dirname(full)) as parent:
                status = os.lstat(os.path.basename(full) or ".", dir_fd=parent)
        except FileNotFoundError:
            if name == os.path.normpath(path):
                raise
            continue
        if stat.S_ISDIR(status.st_mode):
            children = [child for child in os.listdir(full) if not child.startswith(DRAFT)]
            pending += [os.path.normpath(f"{name}/{child}") for child in children]
        elif stat.S_ISREG(status.st_mode) and _is_utf8(name):
            sizes[name] = status.st_size
        else:
            skipped.append(os.fsencode(name).decode(errors="replace"))
        if len(sizes) + len(pending) > MAX_FILES:
            raise OSError(errno.E2BIG, f"it holds more than {MAX_FILES:,} files")
    return sizes, sorted(skipped)


def describe(root: str, names: Iterable[str]) -> Files:
    files = {}
    for name in sorted(names):
        with contextlib.suppress(FileNotFoundError), safe_paths.file(f"{root}/{name}") as file:
            files[name] = describe_open(file)
    return files


def compare(root: str, files: Files) -> Comparison:
    found = Comparison(missing=[], different=[], other_mode=[], obstructed=[])
    for name, (sha256, mode, size) in files.items():
        try:
            with safe_paths.file(_inside(root, name)) as file:
                status = os.fstat(file.fileno())
                if status.st_size != size or describe_open(file)[0] != sha256:
                    found["different"].append(name)
                elif (status.st_mode ^ mode) & stat.S_IXUSR:
                    found["other_mode"].append(name)
        except FileNotFoundError:
            found["missing"].append(name)
        except OSError:
            found["obstructed"].append(name)
    return found


def send(root: str, files: Files) -> Parcel:
    """Stream the files. One that changed since it was listed is cut or padded to size, and `receive` rejects it."""

    def chunks() -> Iterator[bytes]:
        for name, (_, _, left) in files.items():
            with contextlib.suppress(OSError), safe_paths.file(_inside(root, name)) as file:
                while left and (chunk := file.read(min(left, CHUNK))):
                    left -= len(chunk)
                    yield chunk
            for done in range(0, left, CHUNK):
                yield bytes(min(CHUNK, left - done))

    return Parcel(sum(size for _, _, size in files.values()), chunks())


def receive(root: str, files: Files, parcel: Parcel, keep: Iterable[str] = ()) -> list[str]:
    """Write the files of a Parcel, each atomically.

    Returns the rejected names: those whose bytes had another hash, and those in `keep` that exist with other content.
    """
    stream, rejected, kept = ChunkReader(parcel.chunks), [], set(keep)
    for folder in {os.path.dirname(_inside(root, name)) for name in files}:
        _remove_old_drafts(folder)
    for name, (sha256, mode, size) in files.items():
        folder, base = os.path.split(_inside(root, name))
        draft, seen = DRAFT + os.urandom(8).hex(), hashlib.sha256()
        with safe_paths.folder(folder, create=True) as parent:
            try:
                flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
                with open(os.open(draft, flags, 0o600, dir_fd=parent), "wb") as file:
                    for chunk in stream.take(size):
                        seen.update(chunk)
                        file.write(chunk)
                    os.fchmod(file.fileno(), mode & 0o777 | 0o400)
                is_intact = seen.hexdigest() == sha256
                if is_intact and not (name in kept and compare(root, {name: files[name]})["different"]):
                    os.replace(draft, base, src_dir_fd=parent, dst_dir_fd=parent)
                else:
                    rejected.append(name)
            finally:
                with contextlib.suppress(FileNotFoundError):
                    os.unlink(draft, dir_fd=parent)
    for _ in parcel.chunks:  # its sender learns here that it is over
        pass
    return rejected


class ChunkReader:
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks, self._held = chunks, memoryview(b"")

    def take(self, size: int) -> Iterator[memoryview]:
        while size:
            if not self._held:
                chunk = next(self._chunks, None)
                if chunk is None:
                    raise OSError(errno.EPIPE, "the transfer was cut short")
                self._held = memoryview(chunk)
            piece, self._held = self._held[:size], self._held[size:]
            size -= len(piece)
            yield piece


def _remove_old_drafts(folder: str) -> None:
    """Remove the temporary files that a killed process left."""
    with contextlib.suppress(OSError), safe_paths.folder(folder) as held:
        for name in (name for name in os.listdir(folder) if name.startswith(DRAFT)):
            if os.lstat(name, dir_fd=held).st_mtime < time.time() - ABANDONED_SECONDS:
                os.unlink(name, dir_fd=held)


def describe_open(file: IO[bytes]) -> list[Any]:
    sha256 = hashlib.sha256()
    while chunk := file.read(CHUNK):
        sha256.update(chunk)
    return [sha256.hexdigest(), os.fstat(file.fileno()).st_mode & 0o777, file.tell()]


def _inside(root: str, name: str) -> str:
    """Join a name to the root, after checking it: names come from the other side of the transfer."""
    if "\0" in name or {"", ".", ".."} & set(name.split("/")):
        raise OSError(errno.EINVAL, f"{name!r} is not a plain relative path")
    return f"{root}/{name}"


def _is_utf8(name: str) -> bool:
    return name.encode(errors="replace").decode() == name
