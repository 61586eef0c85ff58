"""Find the files that a job's output patterns match. No link is followed, since the job could make one."""

from __future__ import annotations

import contextlib
import fnmatch
import os
import stat

from ..wire import Matches, OutputSearch
from . import safe_paths, transfer
from .paths import entries

MAX_SEARCHED = 200_000  # names
NEVER = (".git", ".sciencediscovery")


def find(root: str, search: OutputSearch) -> Matches:
    """The matches that were last changed while the job ran. The smallest come first, until a limit is reached."""
    found, statuses = Matches(files={}, left_out={}, unmatched=[]), {}
    for pattern in search["patterns"]:
        matched = _match(root, pattern, set(search["hidden"]), found)
        statuses.update(matched)
        found["unmatched"] += [] if matched else [pattern]
    room, left_out = search["max_bytes"], found["left_out"]
    for name, status in sorted(statuses.items(), key=lambda item: (item[1].st_size, item[0])):
        if not stat.S_ISREG(status.st_mode) or status.st_nlink > 1 or name.encode(errors="replace").decode() != name:
            why = "not_plain"
        elif status.st_ctime < search["start"]:
            why = "older"
        elif search["end"] is not None and status.st_ctime > search["end"]:
            why = "newer"
        elif status.st_size > room or len(found["files"]) == search["max_files"]:
            why = "over_limit"
        else:
            why = "unreadable"
            with contextlib.suppress(OSError), safe_paths.file(f"{root}/{name}") as file:
                entry = transfer.describe_open(file)
                why = "" if os.fstat(file.fileno()).st_ctime_ns == status.st_ctime_ns else "newer"
        if why:
            left_out.setdefault(why, []).append(os.fsencode(name).decode(errors="replace"))
        else:
            found["files"][name], room = entry, room - status.st_size
    return found


def _match(root: str, pattern: str, hidden: set[str], found: Matches) -> dict[str, os.stat_result]:
    """As a shell matches, with ** for any depth. A folder that matches stands for all in it."""
    matched, pending, searched = {}, [("", pattern.split("/"))], 0
    while pending:
        folder, parts = pending.pop()
        if parts[:1] == ["**"] and parts[1:]:
            pending.append((folder, parts[1:]))
        listed = []
        with contextlib.suppress(OSError), safe_paths.folder(f"{root}/{folder}"):
            listed = entries(f"{root}/{folder}")
        if (searched := searched + len(listed)) > MAX_SEARCHED:
            found["left_out"].setdefault("not_searched", []).append(pattern)
            break
        for entry in listed:
            if entry.name in NEVER or entry.path in hidden or (parts and not _fits(entry.name, parts[0])):
                continue
            if entry.is_dir(follow_symlinks=False):
                pending.append((f"{folder}{entry.name}/", parts if parts[:1] == ["**"] else parts[1:]))
            elif len(parts) <= 1:
                with contextlib.suppress(FileNotFoundError):
                    matched[folder + entry.name] = entry.stat(follow_symlinks=False)
    return matched


def _fits(name: str, part: str) -> bool:
    return name == part or (fnmatch.fnmatchcase(name, part) and (part.startswith(".") or not name.startswith(".")))
