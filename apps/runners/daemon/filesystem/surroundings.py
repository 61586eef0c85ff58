"""Complete a copy of recorded code with links to the data that lay beside it."""

from __future__ import annotations

import contextlib
import fnmatch
import os
import stat

from ..wire import Surroundings
from . import safe_paths
from .paths import entries

MAX_LOOKED_AT = 20_000  # names in one folder's tree, for one that is newer
MAX_DEPTH = 8
NEVER = (".git", ".sciencediscovery", "__pycache__")


def link(source: str, copy: str, given: Surroundings) -> None:
    """What was written since the code was recorded gets no link: it may be a result, which the copy would overwrite."""
    with safe_paths.folder(copy, create=True):  # the code may have no files
        pass
    for name in given["folders"]:
        if not os.path.lexists(f"{source}/{name}") or _is_folder(f"{source}/{name}"):
            _complete(source, copy, name, given, is_wanted=True)
    for name, target in given["links"].items():
        _symlink(target, f"{copy}/{name}")
    for name in given["code_folders"]:
        _link_entries(source, copy, name, given)


def _link_entries(source: str, copy: str, folder: str, given: Surroundings) -> None:
    if folder in given["hidden"]:  # links would give away its names
        return
    listed = []
    with contextlib.suppress(FileNotFoundError, NotADirectoryError, PermissionError), safe_paths.folder(
        f"{source}/{folder}"
    ):
        listed = entries(f"{source}/{folder}")
    for entry in listed:
        name = f"{folder}/{entry.name}".lstrip("/")
        if entry.name in NEVER or name in given["code_folders"] or os.path.lexists(f"{copy}/{name}"):
            continue
        if entry.is_dir(follow_symlinks=False):
            _complete(source, copy, name, given)
        elif not _is_written(name, given) and not _is_newer(entry, given["recorded_at"]):
            _symlink(entry.path, f"{copy}/{name}")


def _complete(source: str, copy: str, name: str, given: Surroundings, *, is_wanted: bool = False) -> None:
    """Link a folder whole if nothing in it is newer, and otherwise its older parts."""
    path = f"{source}/{name}"
    may_be_written_in = any(_agree(name, pattern) for pattern in given["written"])
    if not may_be_written_in and _is_folder(path) and _is_only_data(source, name, given):
        _symlink(path, f"{copy}/{name}")
        return
    if is_wanted:
        with safe_paths.folder(f"{copy}/{name}", create=True):
            pass
    if not _is_written(name, given) and name.count("/") < MAX_DEPTH:
        _link_entries(source, copy, name, given)


def _is_written(name: str, given: Surroundings) -> bool:
    return any(fnmatch.fnmatchcase(name, pattern.replace("**/", "*")) for pattern in given["written"])


def _agree(folder: str, pattern: str) -> bool:
    """Whether a pattern begins with this folder. One that begins with ** says nothing about any."""
    return not pattern.startswith("**") and all(map(fnmatch.fnmatchcase, folder.split("/"), pattern.split("/")))


def _is_only_data(source: str, name: str, given: Surroundings) -> bool:
    folder = f"{source}/{name}"
    if os.path.exists(f"{folder}/pyvenv.cfg"):  # an environment works only whole
        return True
    pending, looked_at, has_files = [folder], 0, False
    while pending and looked_at < MAX_LOOKED_AT:
        for entry in entries(pending.pop()):
            looked_at += 1
            if _is_newer(entry, given["recorded_at"]) or _is_written(entry.path[len(source) + 1 :], given):
                return False
            pending += [entry.path] if entry.is_dir(follow_symlinks=False) else []
            has_files |= not entry.is_dir(follow_symlinks=False)
    return has_files  # an empty folder is there to be written in


def _is_newer(entry: os.DirEntry[str], since: float) -> bool:
    try:
        return entry.stat(follow_symlinks=False).st_mtime > since
    except FileNotFoundError:  # a running job has just removed it
        return True


def _is_folder(path: str) -> bool:
    return os.path.lexists(path) and stat.S_ISDIR(os.lstat(path).st_mode)


def _symlink(target: str, path: str) -> None:
    with safe_paths.folder(os.path.dirname(path), create=True) as parent, contextlib.suppress(FileExistsError):
        os.symlink(target, os.path.basename(path), dir_fd=parent)
