"""The Git diff between two snapshots. Git makes it in a scratch folder that holds only the files concerned."""

import tempfile
from pathlib import Path

from apps.projects.git.client import ScratchGit
from apps.projects.storage import snapshot
from apps.projects.storage.snapshot import Manifest


def diff(old: Manifest, new: Manifest, prefix: str = "") -> bytes:
    """With `prefix` before each path."""
    paths = snapshot.changes(old, new).keys()
    with tempfile.TemporaryDirectory() as scratch:
        for name, side in {"a": old, "b": new}.items():
            snapshot.write({prefix + path: side[path] for path in paths & side.keys()}, Path(scratch, name))
        options = ["--no-index", "--no-prefix", "--no-renames", "--binary", "--full-index", "a", "b"]
        return ScratchGit()(Path(scratch).resolve(), "diff", *options, exit_codes=(0, 1))  # 1 means that they differ
