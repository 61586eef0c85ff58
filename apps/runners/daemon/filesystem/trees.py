"""Throwaway copies of declared files, kept exactly as they were sealed.

A seal is each file's change time. No program can set that back, so it gives away an edit that keeps the size and the
modification time, or that was undone, however much later we look.
"""

from __future__ import annotations

import hashlib
import os
import shutil
import stat
import time
from typing import Any, Dict, Optional

from ..wire import Tree, tree_path
from .files import blob_path, hash_file, read_json, remove, write_json
from .paths import lineage

Changes = Dict[str, Optional[int]]  # tree/path, and its change time if it still exists
SETTLED_NS = 2 * 10**9  # longer than any file system's tick


class _Folder:
    def __init__(self, path: str, seal: dict[str, Any]) -> None:
        self.path = path
        self.names = {*seal["declared"], *seal["made"], *seal["folders"]}
        # As bytes, which saves a third of the time of each stat.
        self.declared = {os.fsencode(name): ctime for name, ctime in seal["declared"].items()}
        self.made = {os.fsencode(name): ctime for name, ctime in seal["made"].items()}
        self.listed_at = 0  # while its own change time is this, no name in it has come or gone


class Copy:
    def __init__(self, data_dir: str, stage: str, name: str) -> None:
        self.name = name
        self.root = tree_path(data_dir, stage, name)
        self._record_path = f"{self.root}.json"
        self._record: dict[str, Any] = read_json(self._record_path) if os.path.exists(self._record_path) else {}
        self._folders = [_Folder(path, seal) for path, seal in self._record.get("seal", {}).items()]

    def lay_out(self, tree: Tree, blob_dir: str) -> None:
        if self._record:
            return
        files = {**read_json(blob_path(blob_dir, tree["manifest"])), **tree["changes"]}
        files = {path: entry for path, entry in files.items() if entry}
        for folder in {os.path.dirname(path) for path in files} | {"", *tree["keep"]}:
            os.makedirs(f"{self.root}/{folder}", exist_ok=True)
        for folder in tree.get("folders", []):
            if not any(path[1:] in files for path in lineage(f"/{folder}")):
                os.makedirs(f"{self.root}/{folder}", exist_ok=True)
        now = time.time()
        for path, entry in files.items():
            _place(blob_path(blob_dir, entry[0]), f"{self.root}/{path}", entry[1], now)
            if not _matches(f"{self.root}/{path}", entry):
                raise OSError(f"the stored bytes of {path} no longer match their hash {entry[0]}")
        fixed = list(read_json(blob_path(blob_dir, tree["fixed"]))) if "fixed" in tree else None
        self._record = {"files": files, "keep": tree["keep"], "fixed": fixed}
        self.seal()

    def release_rebuilt(self, changed: Changes) -> Changes:
        """Count the declared files that a build has rewritten as its output, but for the fixed ones. Gives the rest."""
        if self._record.get("fixed") is None:
            return changed
        fixed = {f"{self.name}/{path}" for path in self._record["fixed"]}
        for path in changed.keys() - fixed:
            self._record["files"].pop(path.partition("/")[2], None)
        return {path: ctime for path, ctime in changed.items() if path in fixed}

    def back_up(self) -> None:
        """Copy what the build has made to where no step can reach it, for `restore`."""
        if os.path.isdir(backup := f"{self.root}.built"):
            return
        os.mkdir(backup)
        for folder in self._folders:
            os.makedirs(f"{backup}/{folder.path}", exist_ok=True)
            for name in map(os.fsdecode, folder.made):
                _copy(f"{self.root}/{folder.path}{name}", f"{backup}/{folder.path}{name}")

    def restore(self, began: int) -> None:
        """Put back what a step has changed or removed of the build's output, as `make test` and `cargo run` do.

        A change from before the step `began` is another's doing, and is left to be found.
        """
        restored = False
        for folder in self._folders:  # parents first, so nothing is ever written by way of a link
            path, seal = f"{self.root}/{folder.path}"[:-1], self._record["seal"][folder.path]
            if os.path.islink(path) or not os.path.isdir(path):
                remove(path)
                os.mkdir(path)
            differing = _differing(path, folder.made) if folder.made else {}
            for name in (os.fsdecode(name) for name, ctime in differing.items() if (ctime or began) >= began):
                remove(f"{path}/{name}")
                _copy(f"{self.root}.built/{folder.path}{name}", f"{path}/{name}")
                folder.made[os.fsencode(name)] = seal["made"][name] = os.lstat(f"{path}/{name}").st_ctime_ns
                restored = True
        if restored:
            write_json(self._record_path, self._record)

    def seal(self) -> None:
        seals: dict[str, Any] = {}
        pending = [""]
        while pending:
            folder = pending.pop()
            seal = seals[folder] = {"declared": {}, "made": {}, "folders": []}
            for name in os.listdir(f"{self.root}/{folder}"):
                status, path = os.lstat(f"{self.root}/{folder}{name}"), folder + name
                if path in self._record["keep"]:
                    seal["folders"].append(name)
                elif stat.S_ISDIR(status.st_mode):
                    seal["folders"].append(name)
                    pending.append(f"{path}/")
                else:
                    seal["declared" if path in self._record["files"] else "made"][name] = status.st_ctime_ns
        self._record["seal"] = seals
        self._folders = [_Folder(path, seal) for path, seal in seals.items()]
        write_json(self._record_path, self._record)

    def remove_additions(self) -> Changes:
        """Remove what was added, and name what was removed."""
        settled = time.time_ns() - SETTLED_NS
        for folder in self._folders:  # parents first, so nothing is ever removed by way of a link
            path = f"{self.root}/{folder.path}"[:-1]
            try:
                status = os.lstat(path)
                if status.st_ctime_ns == folder.listed_at:
                    continue
                if not stat.S_ISDIR(status.st_mode):
                    raise NotADirectoryError(path)
                names = set(os.listdir(path))
                for name in names - folder.names:
                    remove(f"{path}/{name}")
                for attribute in _attributes(path):
                    os.removexattr(path, attribute)
            except OSError:
                return {f"{self.name}/{folder.path}": None}
            if gone := [n for n in folder.names - names if folder.path + n not in self._record["keep"]]:
                return {f"{self.name}/{folder.path}{name}": None for name in gone}
            folder.listed_at = status.st_ctime_ns if status.st_ctime_ns < settled else 0
        return {}

    def changes(self, *, made_too: bool) -> Changes:
        """Find changes to the declared files, and with `made_too` to the files that a build made."""
        changed: Changes = {}
        for folder in self._folders:
            if sealed := {**folder.declared, **folder.made} if made_too else folder.declared:
                for name, ctime in _differing(f"{self.root}/{folder.path}", sealed).items():
                    changed[f"{self.name}/{folder.path}{os.fsdecode(name)}"] = ctime
        return changed

    def verify(self) -> list[str]:
        """The declared files whose bytes or permissions differ from the manifest."""
        files = self._record.get("files", {})
        return [f"{self.name}/{path}" for path, entry in files.items() if not _matches(f"{self.root}/{path}", entry)]


def _place(blob: str, path: str, mode: int, now: float) -> None:
    if mode == stat.S_IFLNK:
        with open(blob, "rb") as file:
            os.symlink(file.read(), path)
        return
    shutil.copyfile(blob, path)
    with open(path, "rb") as file:
        # A snapshot has no times. To `make`, sources must all be of one age, and a stale object file older.
        os.utime(file.fileno(), (now, now - 3600 if b"\0" in file.read(1024) else now))
    os.chmod(path, mode)


def _matches(path: str, entry: list[Any]) -> bool:
    sha256, mode = str(entry[0]), int(entry[1])
    try:
        if mode == stat.S_IFLNK:
            return hashlib.sha256(os.fsencode(os.readlink(path))).hexdigest() == sha256
        return os.lstat(path).st_mode == stat.S_IFREG | mode and hash_file(path) == sha256
    except OSError:
        return False


def _copy(source: str, target: str) -> None:
    """Copy a file or a link with its times. A socket or a pipe that a build left has no contents to keep."""
    if os.path.islink(source) or os.path.isfile(source):
        shutil.copy2(source, target, follow_symlinks=False)


def _attributes(folder: str) -> list[str]:
    """The extended attributes in which a step could leave something for the next."""
    try:
        return [name for name in os.listxattr(folder) if name.startswith("user.")]
    except OSError:  # not every file system has them
        return []


def _differing(folder: str, sealed: dict[bytes, int]) -> dict[bytes, int | None]:
    try:
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    except OSError:
        return dict.fromkeys(sealed)
    differing: dict[bytes, int | None] = {}
    for name, ctime in sealed.items():
        try:
            if (now := os.lstat(name, dir_fd=descriptor).st_ctime_ns) != ctime:
                differing[name] = now
        except OSError:
            differing[name] = None
    os.close(descriptor)
    return differing
