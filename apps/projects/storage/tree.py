"""Find the files that a snapshot takes from a folder: those that Git would commit. It needs no Django."""

import hashlib
import itertools
import os
import stat
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, NamedTuple

from apps.errors import Invalid
from apps.projects.git.client import Git, ScratchGit
from apps.projects.git.ignoring import View
from apps.projects.storage import snapshot_rules as rules
from apps.projects.storage.snapshot_rules import Selection
from apps.runners.daemon.filesystem import safe_paths

MAX_FOLDERS = 2000  # that hold no file
MAX_LEFT_OUT = 30  # that are named


@dataclass
class Tree:
    root: Path
    files: dict[str, int] = field(default_factory=dict)  # with their permission bits
    links: dict[str, str] = field(default_factory=dict)  # with their targets
    folders: list[str] = field(default_factory=list)  # that hold no file
    left_out: list[str] = field(default_factory=list)  # the uppermost of what is ignored or excluded

    def opened(self) -> Iterator[tuple[str, IO[bytes]]]:
        """Each file in turn. No link is followed, since running code may have put one in its place."""
        path = "."
        try:
            for folder, paths in itertools.groupby(sorted(self.files), lambda name: name.rpartition("/")[0]):
                with safe_paths.folder(f"{self.root}/{folder}") as parent:
                    for path in paths:
                        with safe_paths.file_in(parent, path.rpartition("/")[2]) as file:
                            yield path, file
        except OSError as error:
            raise _unreadable(self.root / path, error) from error

    def hashes(self) -> dict[str, str]:
        files = {path: hashlib.file_digest(file, "sha256") for path, file in self.opened()}  # type: ignore[call-overload]
        links = {path: hashlib.sha256(os.fsencode(target)) for path, target in self.links.items()}
        return {path: digest.hexdigest() for path, digest in (files | links).items()}


def scan(root: Path, selection: Selection, git: Git | None, private: Iterable[str] = ()) -> Tree:
    """List a folder, and read no file. With no `git`, nothing counts as ignored. A `private` path is refused."""
    return _Scan(root, selection, git, tuple(f"{path}/" for path in private)).run()


class _Scope(NamedTuple):
    """A work tree within the folder, with all that it holds. The paths start at the scanned folder."""

    view: View
    prefix: str
    paths: set[str]
    entries: set[str]


class _Scan:
    def __init__(self, root: Path, selection: Selection, git: Git | None, private: tuple[str, ...]) -> None:
        self.root, self.selection, self.git, self.private = root, selection, git, private
        self.tree, self.size, self.seen = Tree(root), 0, 0
        self.is_excluded, self.tracked = rules.matcher(selection.exclude), with_parents(selection.tracked)
        self.folders: set[str] = set()

    def run(self) -> Tree:
        named = {name: self._status(name) for name in self.selection.include}
        for name, status in named.items():
            real = self.root / name if not stat.S_ISLNK(status.st_mode) else (self.root / name).parent
            if os.path.realpath(real) != str(real):
                raise Invalid("link_refused", f"{self.root / name} lies behind a symbolic link. Name its real path.")
        folders = [name for name, status in named.items() if stat.S_ISDIR(status.st_mode)]
        has_rules = self.git and folders and (self.selection.ignore_rules or self._is_governed(self.root, self.git))
        scope = self._scope(".", folders) if has_rules else None
        for name, status in named.items():
            # A named folder in which Git sees nothing is an ignored one, and is wanted all the same.
            self._walk(name, status, scope if scope and (name == "." or name in scope.paths) else None)
        occupied = with_parents([*self.tree.files, *self.tree.links])
        self.tree.folders = sorted(self.folders - occupied - {"."})[:MAX_FOLDERS]
        self.tree.left_out = sorted(self.tree.left_out, key=lambda path: (path.count("/"), path))[:MAX_LEFT_OUT]
        return self.tree

    def _walk(self, top: str, top_status: os.stat_result, top_scope: _Scope | None) -> None:
        level = [(top, top_status, top_scope)]
        while level:
            deeper = []
            for path, status, scope in level:
                if not self._is_wanted(path, stat.S_ISDIR(status.st_mode), is_named=path == top):
                    continue
                if stat.S_ISDIR(status.st_mode):
                    deeper += self._children(path, scope, is_named=path == top)
                else:
                    self._take(path, status)
            level = self._not_ignored(deeper)

    def _is_wanted(self, path: str, is_folder: bool, *, is_named: bool) -> bool:
        if rules.is_litter(path.rpartition("/")[2]) or path in self.selection.skip:
            return False
        if is_folder and not is_named and self._is_environment(path):
            return False
        if path != "." and self.is_excluded(f"{path}/" if is_folder else path):
            self.tree.left_out.append(path)
            return False
        if f"{self.root}/{path}/".startswith(self.private):
            message = f"{self.root / path} is of the server's data directory or keys. Declare less of {self.root}."
            raise Invalid("invalid_path", message)
        try:
            path.encode()
        except UnicodeEncodeError as error:
            raise Invalid("invalid_path", f"The name {path!a} in {self.root} is not UTF-8.") from error
        self.seen += 1
        rules.check_size(self.root, self.seen // 2, 0)
        return True

    def _children(
        self, folder: str, scope: _Scope | None, *, is_named: bool
    ) -> list[tuple[str, os.stat_result, _Scope | None]]:
        try:
            names = os.listdir(f"{self.root}/{folder}")  # noqa: PTH208 - Path objects would double the time of a walk
        except OSError as error:
            raise _unreadable(self.root / folder, error) from error
        if folder != ".":
            rules.relative_path(folder)
        is_nested = folder in scope.entries if scope else not is_named and {".git", ".gitignore"} & {*names}
        if self.git and is_nested and names:
            scope = self._scope(folder, ["."])
        self.folders.add(folder)
        paths = names if folder == "." else [f"{folder}/{name}" for name in names]
        return [(path, self._status(path), scope) for path in paths]

    def _not_ignored(
        self, found: list[tuple[str, os.stat_result, _Scope | None]]
    ) -> list[tuple[str, os.stat_result, _Scope | None]]:
        """Git lists only files, so it is asked about the folders that hold none of them, a level at a time."""
        kept, unlisted = [], dict[str, tuple[_Scope, dict[str, os.stat_result]]]()
        for path, status, scope in found:
            if scope is None or path in scope.paths or path in self.tracked:
                kept.append((path, status, scope))
            elif rules.is_litter(path.rpartition("/")[2]) or self._is_environment(path):
                continue
            elif stat.S_ISDIR(status.st_mode) and len(self.folders) < rules.MAX_FILES:
                unlisted.setdefault(scope.prefix, (scope, {}))[1][path.removeprefix(scope.prefix)] = status
            else:
                self.tree.left_out.append(path)
        for scope, folders in unlisted.values():
            # A tool's cache, such as pytest's, has a .gitignore that hides all of it.
            caches = {name for name in folders if os.path.lexists(f"{self.root}/{scope.prefix}{name}/.gitignore")}
            ignored = caches | (scope.view.ignored(folders.keys() - caches) if folders.keys() - caches else set())
            self.tree.left_out += [scope.prefix + name for name in ignored]
            kept += [(scope.prefix + name, status, scope) for name, status in folders.items() if name not in ignored]
        return kept

    def _take(self, path: str, status: os.stat_result) -> None:
        if stat.S_ISLNK(status.st_mode):
            self.tree.links[path] = os.readlink(f"{self.root}/{path}")  # noqa: PTH115 - Path would tidy the target
        elif not stat.S_ISREG(status.st_mode):
            raise Invalid("invalid_path", f"{self.root / path} is not a regular file, a link or a folder.")
        elif path not in self.tree.files:
            self.tree.files[path], self.size = status.st_mode & 0o777, self.size + status.st_size
        rules.check_size(self.root, len(self.tree.files) + len(self.tree.links), self.size)

    def _scope(self, folder: str, names: list[str]) -> _Scope:
        prefix = "" if folder == "." else f"{folder}/"
        is_own_checkout = folder == "." or os.path.lexists(self.root / folder / ".git")
        git = self.git if self.git and is_own_checkout else ScratchGit()
        view = View(git, self.root / folder, names, self.selection.ignore_rules if folder == "." else ())
        entries = {prefix + name for name in view.entries}
        return _Scope(view, prefix, with_parents(entries), entries)

    def _is_environment(self, path: str) -> bool:
        """A virtual environment works only where it was made, so steps use it in its place."""
        return os.path.lexists(f"{self.root}/{path}/pyvenv.cfg")

    @staticmethod
    def _is_governed(folder: Path, git: Git) -> bool:
        return os.path.lexists(folder / ".gitignore") or git.top_of(folder) is not None

    def _status(self, path: str) -> os.stat_result:
        try:
            return os.lstat(f"{self.root}/{path}")
        except OSError as error:
            raise _unreadable(self.root / path, error) from error


def with_parents(paths: Iterable[str]) -> set[str]:
    found: set[str] = set()
    for path in paths:
        while path and path not in found:
            found.add(path)
            path = path.rpartition("/")[0]
    return found


def _unreadable(path: Path, error: OSError) -> Invalid:
    return Invalid("invalid_path", f"{path} cannot be read: {error.strerror}.")
