"""Copy a file or a folder safely, for a program that would follow links. It can run as a step of a job."""

from __future__ import annotations

import os
import sys

from .filesystem import safe_paths, transfer


def carry(source: str, target: str) -> None:
    """Copy `source` to `target`. Links are never followed, on either side, and never copied."""
    root, name = (source, ".") if os.path.isdir(source) else os.path.split(source)
    found = transfer.listing(root, name)
    hard_links = [name for name in found["files"] if os.lstat(f"{root}/{name}").st_nlink > 1]
    if aliases := found["skipped"] + hard_links:
        raise OSError(f"{aliases[0]} is a link, or no regular file")
    folder, renamed = (target, {}) if name == "." else (os.path.dirname(target), {name: os.path.basename(target)})
    files = {renamed.get(old, old): facts for old, facts in found["files"].items()}
    with safe_paths.folder(folder, create=True):
        pass
    if rejected := transfer.receive(folder, files, transfer.send(root, found["files"])):
        raise OSError(f"{rejected[0]} changed while it was copied")


def main(source: str, target: str, missing: str = "fails") -> None:
    try:
        if missing == "fails" or os.path.lexists(source):
            carry(source, target)
    except OSError as error:
        sys.exit(f"Nothing more was copied: {error}")
