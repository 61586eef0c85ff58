"""Throwaway copies of declared files, kept exactly as they were sealed.

A seal is each file's change time. No program can set that back, so it gives away an edit that keeps the size and the
modification time, or that was undone, however much later we look.
"""

from __future__ import annotations

import os
import shutil
import stat
import time
from typing import Any, Dict, Optional

from ..wire import Tree, tree_path
from .files import blob_path, hash_file, read_json, remove, write_json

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
        for path, (sha256, mode, _) in files.items():
            shutil.copyfile(blob_path(blob_dir, sha256), f"{self.root}/{path}")
            os.chmod(f"{self.root}/{path}", mode)
            if hash_file(f"{self.root}/{path}") != sha256:
                raise OSError(f"the stored bytes of {path} no longer match their hash {sha256}")
            # A snapshot has no times. Dated now, a stale object file would pass with `make` for a fresh one.
            with open(f"{self.root}/{path}", "rb") as file:
                if b"\0" in file.read(1024):
                    os.utime(file.fileno(), (time.time(), time.time() - 3600))
        self._record = {"files": files, "keep": tree["keep"]}
        self.seal()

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
        changed = []
        for path, (sha256, mode, _) in self._record.get("files", {}).items():
            try:
                same = os.lstat(f"{self.root}/{path}").st_mode == stat.S_IFREG | mode
                same = same and hash_file(f"{self.root}/{path}") == sha256
            except OSError:
                same = False
            if not same:
                changed.append(f"{self.name}/{path}")
        return changed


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
