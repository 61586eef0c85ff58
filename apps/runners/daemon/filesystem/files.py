from __future__ import annotations

import contextlib
import hashlib
import json
import os
import stat
import tempfile
from typing import Any, Iterator

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


def write_json(path: str, value: Any) -> None:
    """Write atomically: the file is whole, and on the disk, before it can be seen."""
    draft = f"{path}.{os.urandom(4).hex()}"
    try:
        with open(draft, "w") as file:
            file.write(json.dumps(value))
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, path)
    except OSError:
        remove(draft)
        raise


def read_json(path: str) -> Any:
    with open(path) as file:
        return json.load(file)


def read_text(path: str) -> str:
    """The first MiB of a text file, or an empty string if it cannot be read."""
    with contextlib.suppress(OSError), open(path, errors="replace") as file:
        return file.read(2**20)
    return ""


def hash_file(path: str) -> str:
    sha256 = hashlib.sha256()
    with open(path, "rb") as file:
        while chunk := file.read(2**16):
            sha256.update(chunk)
    return sha256.hexdigest()


def blob_path(blob_dir: str, sha256: str) -> str:
    return f"{blob_dir}/{sha256[:2]}/{sha256}"


def size_of(path: str) -> int:
    """The bytes in a file, or in all that can be read below a folder. Links are not followed."""
    size, pending = 0, [path]
    while pending:
        with contextlib.suppress(OSError):
            status = os.lstat(path := pending.pop())
            if stat.S_ISDIR(status.st_mode):
                pending += [f"{path}/{name}" for name in os.listdir(path)]
            else:
                size += status.st_size
    return size


def remove(path: str) -> None:
    """Remove whatever is there without following links, even if a step took our permissions away."""
    with contextlib.suppress(FileNotFoundError):
        if not stat.S_ISDIR(os.lstat(path).st_mode):
            os.unlink(path)
            return
        os.chmod(path, 0o700)
        top = os.open(path, _FOLDER)
        try:
            while names := os.listdir(top):
                for name in names:
                    _remove_entry(top, name)
        finally:
            os.close(top)
        os.rmdir(path)


@contextlib.contextmanager
def short_tmp() -> Iterator[str]:
    """A TMPDIR for a command with no sandbox. In the data directory, a socket's path would pass its 108 bytes."""
    folder = tempfile.mkdtemp(prefix="sd-", dir="/tmp")
    try:
        yield folder
    finally:
        remove(folder)


def _remove_entry(top: int, name: str) -> None:
    """Remove one entry of `top`. Its subfolders are moved up to `top` for later, so any depth of nesting works."""
    with contextlib.suppress(FileNotFoundError):
        if not _unlock_if_folder(top, name):
            os.unlink(name, dir_fd=top)
            return
        folder = os.open(name, _FOLDER, dir_fd=top)
        try:
            for inner in os.listdir(folder):
                if _unlock_if_folder(folder, inner):
                    os.rename(inner, os.urandom(8).hex(), src_dir_fd=folder, dst_dir_fd=top)
                else:
                    os.unlink(inner, dir_fd=folder)
        finally:
            os.close(folder)
        os.rmdir(name, dir_fd=top)


def _unlock_if_folder(parent: int, name: str) -> bool:
    mode = os.lstat(name, dir_fd=parent).st_mode
    if stat.S_ISDIR(mode) and mode & 0o700 != 0o700:
        os.chmod(name, 0o700, dir_fd=parent)
    return stat.S_ISDIR(mode)
