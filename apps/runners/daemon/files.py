from __future__ import annotations

import contextlib
import hashlib
import json
import os
import shutil
import stat
from typing import Any


def write_json(path: str, value: Any) -> None:
    """Whole or not at all, and on the disk before it is seen."""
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


def hash_file(path: str) -> str:
    sha256 = hashlib.sha256()
    with open(path, "rb") as file:
        while chunk := file.read(2**16):
            sha256.update(chunk)
    return sha256.hexdigest()


def blob_path(blob_dir: str, sha256: str) -> str:
    return f"{blob_dir}/{sha256[:2]}/{sha256}"


def size_of(path: str) -> int:
    """Of a file, or of all below a folder that can be read. Links are not followed."""
    size, ahead = 0, [path]
    while ahead:
        with contextlib.suppress(OSError):
            status = os.lstat(path := ahead.pop())
            if stat.S_ISDIR(status.st_mode):
                ahead += [f"{path}/{name}" for name in os.listdir(path)]
            else:
                size += status.st_size
    return size


def remove(path: str) -> None:
    """Remove whatever is there without following links, even if a step took our permissions away."""
    with contextlib.suppress(FileNotFoundError):
        if not stat.S_ISDIR(os.lstat(path).st_mode):
            os.unlink(path)
            return
        try:
            shutil.rmtree(path)
        except PermissionError:
            os.chmod(path, 0o700)
            for name in os.listdir(path):
                remove(f"{path}/{name}")
            os.rmdir(path)
