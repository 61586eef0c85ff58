"""Throwaway copies of declared files, kept exactly as they were sealed."""

from __future__ import annotations

import os
import shutil
import stat
from typing import Any

from .files import blob_path, hash_file, read_json, remove, write_json
from .wire import Tree, tree_path

KEPT = "kept"
_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


class Copy:
    """A seal maps each name to a file's stat signature, to the seal of a folder, or to KEPT."""

    def __init__(self, data_dir: str, stage: str, name: str) -> None:
        self.name = name
        self.root = tree_path(data_dir, stage, name)
        self._record_path = f"{self.root}.json"
        self._record: dict[str, Any] = read_json(self._record_path) if os.path.exists(self._record_path) else {}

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
        self._record = {"files": files, "keep": tree["keep"]}
        self.seal()

    def seal(self) -> None:
        self._record["seal"] = self._describe("")
        write_json(self._record_path, self._record)

    def check(self, *, remove_additions: bool) -> list[str]:
        """The sealed paths that changed. The change time gives away an edit that keeps size and modification time."""
        changed: list[str] = []
        self._check("", self._record["seal"], changed, remove_additions)
        return [self.name + path for path in changed]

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

    def _describe(self, folder: str) -> dict[str, Any]:
        seal: dict[str, Any] = {}
        with os.scandir(self.root + folder) as entries:
            for entry in entries:
                path = f"{folder}/{entry.name}"
                if path[1:] in self._record["keep"]:
                    seal[entry.name] = KEPT
                elif entry.is_dir(follow_symlinks=False):
                    seal[entry.name] = self._describe(path)
                else:
                    seal[entry.name] = _signature(entry.stat(follow_symlinks=False))
        return seal

    def _check(self, folder: str, seal: dict[str, Any], changed: list[str], remove_additions: bool) -> None:
        try:
            descriptor = os.open(self.root + folder, _FOLDER)
        except OSError:
            changed.append(folder or "/")
            return
        try:
            for name, sealed in seal.items():
                if type(sealed) is list:
                    try:
                        same = _signature(os.lstat(name, dir_fd=descriptor)) == sealed
                    except OSError:
                        same = False
                    if not same:
                        changed.append(f"{folder}/{name}")
                elif sealed != KEPT:
                    self._check(f"{folder}/{name}", sealed, changed, remove_additions)
            if remove_additions:
                for name in os.listdir(descriptor):
                    if name not in seal:
                        remove(f"{self.root}{folder}/{name}")
        finally:
            os.close(descriptor)


def _signature(status: os.stat_result) -> list[int]:
    return [status.st_ctime_ns, status.st_mtime_ns, status.st_size, status.st_mode, status.st_ino]
