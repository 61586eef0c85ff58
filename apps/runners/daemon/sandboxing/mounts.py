"""Work out a sandbox's file system. It starts empty, and has only the system and what the work was given."""

from __future__ import annotations

import os
from typing import Callable, Iterable, NamedTuple, Sequence

from ..filesystem.paths import account_home, entries, lineage
from ..wire import Sandbox
from . import system, toolchains

GAP, LINK, READABLE, WRITABLE = "gap", "link", "readable", "writable"
MAX_MOUNTS = 2000  # bwrap takes 9,000 arguments
HUGGING_FACE_DATA = ("hub", "datasets", "assets", "modules", "xet")


class Mount(NamedTuple):
    kind: str
    path: str


class Layout:
    """The mounts of one sandbox. Where rules for nested paths differ, the innermost one holds."""

    def __init__(self, sandbox: Sandbox, data_dir: str, writes: Sequence[str]) -> None:
        protected = set(_not_behind_links(sandbox.get("protected", [])))
        shown = [*system.shown(), *_not_behind_links(sandbox["shown"]), *protected]
        rules = {path: LINK if os.path.islink(path) else READABLE for path in shown}
        gaps = [*map(os.path.realpath, [*sandbox["gaps"], data_dir]), *system.gaps(), *toolchains.gaps(shown)]
        rules.update(dict.fromkeys(gaps, GAP))
        rules.update(dict.fromkeys(writes, WRITABLE))
        _hide_keys(rules)
        self.mounts: list[Mount] = []
        self._kinds = {"/": GAP, "/tmp": GAP, **dict.fromkeys(system.KERNEL, READABLE)}
        for path in sorted(filter(os.path.lexists, rules), key=len):
            kind, around = rules[path], self._innermost(path)
            visible_already = self._kinds[around] != GAP and kind in (LINK, READABLE) and path not in protected
            if path != around and kind != self._kinds[around] and not visible_already:
                self._add(kind, path, around)
        if len(self.mounts) > MAX_MOUNTS:
            raise OSError(
                f"the folders that it is given hold more than {MAX_MOUNTS:,} folders of other work, which its sandbox "
                "must leave out; remove old ones, or grant narrower folders"
            )

    def kind_of(self, path: str) -> str:
        return self._kinds[self._innermost(path)]

    def _innermost(self, path: str) -> str:
        return next(folder for folder in lineage(path) if folder in self._kinds)

    def _add(self, kind: str, path: str, around: str) -> None:
        if self._kinds[around] == WRITABLE:
            # A mount cannot be renamed. Otherwise a job could move the folder above a gap, for the next job to read.
            between = [folder for folder in lineage(os.path.dirname(path)) if len(folder) > len(around)]
            self.mounts += [Mount(WRITABLE, folder) for folder in reversed(between)]
            self._kinds.update(dict.fromkeys(between, WRITABLE))
        self.mounts.append(Mount(kind, path))
        self._kinds[path] = kind


def _not_behind_links(paths: Iterable[str]) -> list[str]:
    """Drop the paths that have come to lie behind a link since they were approved: they could lead anywhere."""
    return [path for path in paths if os.path.realpath(os.path.dirname(path)) == os.path.dirname(path)]


def key_stores() -> dict[str, Callable[[str], bool]]:
    """Folders that hold keys beside data, each with the test for the names of its data."""
    home = account_home()
    return {
        home: lambda name: not name.startswith("."),
        os.path.realpath(f"{home}/.cache/huggingface"): HUGGING_FACE_DATA.__contains__,
    }


def _hide_keys(rules: dict[str, str]) -> None:
    """Show only the data of a key store within a given folder, so that a key which is saved later is hidden too."""
    for folder, is_data in key_stores().items():
        kind = next((rules[path] for path in lineage(folder) if path in rules), GAP)
        if kind in (READABLE, WRITABLE):
            rules[folder] = GAP
            for entry in entries(folder):
                if is_data(entry.name):
                    rules.setdefault(entry.path, LINK if entry.is_symlink() else kind)
