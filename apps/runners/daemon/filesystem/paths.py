"""Compare and follow full paths. They are plain strings, since a sandbox handles hundreds of them for each step."""

from __future__ import annotations

import os
from typing import Callable, Container, Iterable, Iterator

MAX_LINKS = 40  # as in the kernel


def lineage(path: str) -> Iterator[str]:
    """The path itself, and then each folder above it."""
    while path.strip("/"):
        yield path
        path = os.path.dirname(path)
    yield "/"


def lies_in(path: str, folders: Container[str]) -> bool:
    """Whether a path is one of the folders, or below one."""
    return any(folder in folders for folder in lineage(path))


def outermost(paths: Iterable[str]) -> list[str]:
    """The paths that lie below none of the others."""
    distinct = set(paths)
    return sorted(path for path in distinct if path == "/" or not lies_in(os.path.dirname(path), distinct))


def route(path: str, may_follow: Callable[[str], bool] = bool) -> list[str]:
    """Each link on the way to a path, and last the real path. A sandbox needs all of them to reach it by that name."""
    links: list[str] = []
    real, pending = "/", path.split("/")[::-1]
    while pending:
        name = pending.pop()
        step = os.path.dirname(real) if name == ".." else real if name in ("", ".") else os.path.join(real, name)
        if len(links) < MAX_LINKS and may_follow(step) and os.path.islink(step):
            links.append(step)
            target = os.readlink(step)
            real = "/" if target.startswith("/") else real
            pending += target.split("/")[::-1]
        else:
            real = step
    return [*links, real]


def account_home() -> str:
    return os.path.realpath(os.path.expanduser("~"))


def entries(folder: str) -> list[os.DirEntry[str]]:
    """A folder's entries, or an empty list if it cannot be listed."""
    try:
        with os.scandir(folder) as listing:
            return list(listing)
    except OSError:
        return []
