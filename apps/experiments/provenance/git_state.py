"""What Git says about a directory's code, and whether that may have changed."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from apps.experiments.rules import code_files
from apps.projects.git import confined
from apps.projects.git.client import Git, names_in, nearest_checkout
from apps.projects.git.records import Checkout
from apps.projects.storage import diffs
from apps.projects.storage.snapshot import Manifest
from apps.runners.daemon.filesystem import safe_paths

PATHS_IN_A_CALL = 500
_DIFF = ("diff", "--no-ext-diff", "--no-textconv", "--no-color", "--no-renames", "--no-relative", "--binary")


def stamps(root: Path) -> list[list[int]]:
    """The change times of the files that say what is committed, tracked and ignored. It runs no program."""
    found = []
    for path in _control_files(root):
        with contextlib.suppress(OSError):
            found.append([(status := path.lstat()).st_ctime_ns, status.st_ino])
    return found


def tracked(git: Git, root: Path) -> set[str]:
    return set(names_in(git(root, "ls-files", "-z", "--recurse-submodules"))) if git.top_of(root) else set()


def uncommitted_diff(git: Git, root: Path, place: Checkout, files: Manifest, in_index: set[str]) -> bytes:
    """From the commit to the snapshot, for `git apply` at the top of the checkout. No file outside it is shown."""

    def is_shown(path: str) -> bool:
        is_deleted = not os.path.lexists(root / path) and not code_files.holds_keys(path)
        return is_deleted or path in place.submodules or (path in files and path in in_index)

    paths = [f":(literal){path}" for path in place.uncommitted if is_shown(path)]
    parts = [
        git(root, *_DIFF, "--src-prefix=a/", "--dst-prefix=b/", "HEAD", "--", *paths[start : start + PATHS_IN_A_CALL])
        for start in range(0, len(paths), PATHS_IN_A_CALL)
    ]
    untracked = {path: entry for path, entry in files.items() if path not in in_index}
    return b"".join(parts) + (diffs.diff({}, untracked, place.prefix) if untracked else b"")


def _control_files(root: Path) -> Iterator[Path]:
    if not (top := nearest_checkout(root)):
        return
    own = top / ".git"
    if (pointer := safe_paths.peek(str(own), 4096))["found"] == "text":  # a linked work tree, or a submodule
        own = (top / pointer["text"].removeprefix("gitdir:").strip().replace("\0", "")).resolve()
    shared = own.parent.parent if len(confined.folders_of(root)) == 2 else own
    branch = safe_paths.peek(str(own / "HEAD"), 4096)["text"].removeprefix("ref:").strip().replace("\0", "")
    yield from (own / name for name in ("HEAD", "index", "reftable/tables.list"))
    yield from (shared / name for name in (branch or "HEAD", "packed-refs", "reftable/tables.list", "info/exclude"))
    yield from (folder / ".gitignore" for folder in root.parents if folder.is_relative_to(top))
