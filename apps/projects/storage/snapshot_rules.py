"""What a snapshot may hold, and how large it may be. Without Django, since the CLI applies them before it uploads."""

import os
import stat
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

from apps.errors import Invalid
from apps.runners.daemon.filesystem.paths import MAX_LINKS
from apps.runners.daemon.filesystem.transfer import DRAFT

LINK = stat.S_IFLNK  # the mode of a symbolic link, whose content is its target
MAX_FILES = 50_000
MAX_BYTES = 2**30
MAX_DEPTH = 64
_BIG_DATA = "Leave data or weights out with --exclude, and give them with --input."


@dataclass(frozen=True)
class Selection:
    """Which of a folder's files are wanted."""

    include: Collection[str] = (".",)  # what is named here is taken even if it is ignored
    skip: Collection[str] = ()  # paths
    exclude: Sequence[str] = ()  # paths or patterns
    tracked: Collection[str] = ()  # files that are taken even if they are ignored
    ignore_rules: Sequence[str] = ()  # besides those that Git finds


def is_litter(name: str) -> bool:
    return name in (".git", "__pycache__") or name.endswith(".pyc") or name.startswith(DRAFT)


def check_size(what: object, files: int, size: int) -> None:
    if files > MAX_FILES:
        raise Invalid("snapshot_too_large", f"{what} has more than {MAX_FILES:,} declared files. {_BIG_DATA}")
    if size > MAX_BYTES:
        raise Invalid("snapshot_too_large", f"{what} has more than 1 GiB of declared files. {_BIG_DATA}")


def relative_path(path: str) -> str:
    """Normalise a relative path, and refuse one that could leave the folder that it is joined to."""
    pure = PurePosixPath(path)
    if pure.is_absolute() or ".." in pure.parts or "\0" in path or not pure.parts:
        raise Invalid("invalid_path", f"{path!r} must be a relative path, with no '..' in it.")
    if len(pure.parts) > MAX_DEPTH or len(path) > 1000 or any(len(os.fsencode(part)) > 255 for part in pure.parts):
        raise Invalid("invalid_path", f"{path[:80]!r}… is too long, or more than {MAX_DEPTH} folders deep.")
    return str(pure)


def check_links(targets: Mapping[str, str]) -> None:
    """Refuse a link that leads out of the tree, directly or through others: what it leads to would not be frozen."""
    for link, target in targets.items():
        here, ahead, hops = list[str](), link.split("/")[::-1], 0
        while ahead and hops <= MAX_LINKS:
            name = ahead.pop()
            onward = targets.get("/".join([*here, name]))
            if (name == ".." and not here) or (onward or "").startswith("/"):
                advice = "Make it a relative link within the tree, or leave it out with --exclude."
                raise Invalid(
                    "link_refused", f"The symbolic link {link} leads out of the tree, to {target[:200]}. {advice}"
                )
            if onward is not None:
                ahead, hops = ahead + onward.split("/")[::-1], hops + 1
            elif name == "..":
                here.pop()
            elif name not in ("", "."):
                here.append(name)


def is_pattern(text: str) -> bool:
    return text.startswith("!") or any(sign in text for sign in "*?[")


def matcher(patterns: Sequence[str]) -> Callable[[str], bool]:
    """Whether a path is, or lies in, one of these.

    Each is a path from the top or, with a wildcard, a line of .gitignore. With ! it takes back an earlier match.
    """
    if not patterns:
        return lambda path: False
    import pathspec  # few commands need it

    lines = []
    for pattern in patterns:
        sign, rest = ("!", pattern[1:]) if pattern.startswith("!") else ("", pattern)
        lines.append(sign + (rest if is_pattern(rest) else "/" + os.path.normpath(rest).replace("\\", "\\\\")))
    try:
        return pathspec.PathSpec.from_lines("gitignore", lines).match_file
    except ValueError as error:
        raise Invalid("invalid_path", f"{error}.") from error
