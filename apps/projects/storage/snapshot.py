"""Snapshots of declared files. A manifest maps each path to its hash, permission bits and size."""

import json
import os
import shutil
import stat
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from apps.errors import Invalid
from apps.ledger import evidence
from apps.projects.storage.snapshot_rules import check_size, is_litter
from apps.projects.storage.workspace import relative_path
from apps.runners.daemon.filesystem import safe_paths
from apps.runners.running import isolation


class Entry(NamedTuple):
    sha256: str
    mode: int
    size: int

    @classmethod
    def store(cls, content: bytes, mode: int = 0o644) -> "Entry":
        return cls(evidence.store(content), mode, len(content))


Manifest = dict[str, Entry]
Changes = dict[str, Entry | None]


def take(root: Path, include: Iterable[str], skip: Collection[str] = ()) -> Manifest:
    """Store the files and return their manifest. Sizes are checked first, so an oversized tree is never read."""
    found: dict[str, int] = {}
    total = 0
    for name in include:
        if os.path.realpath(root / name) != str(root / name):
            raise Invalid(
                "link_refused", f"{root / name} is, or lies behind, a symbolic link. Snapshots hold no links."
            )
        for seen, (path, status) in enumerate(walk(root, name, skip)):
            if stat.S_ISLNK(status.st_mode):
                raise Invalid("link_refused", f"{root / path} is a symbolic link. Snapshots hold no links.")
            if stat.S_ISREG(status.st_mode) and path not in found:
                found[path] = status.st_mode & 0o777
                total += status.st_size
            elif path not in found and not stat.S_ISDIR(status.st_mode):
                raise Invalid("invalid_path", f"{root / path} is not a regular file or a folder.")
            check_size(root, max(len(found), seen // 2), total)
    manifest = {}
    for path, mode in sorted(found.items()):
        try:
            file = safe_paths.file(str(root / path))
        except OSError as error:
            raise Invalid("invalid_path", f"{root / path} cannot be read: {error.strerror}.") from error
        with file:
            sha256, size = evidence.store_file(file)
        manifest[path] = Entry(sha256, mode, size)
    evidence.register({entry.sha256: entry.size for entry in manifest.values()})
    return manifest


def walk(root: Path, path: str = ".", skip: Collection[str] = ()) -> Iterator[tuple[str, os.stat_result]]:
    """Everything at and below a path, but for what snapshots skip. Links are not followed."""
    ahead = [path]
    private = tuple(f"{folder}/" for folder in isolation.private_within(root))
    while ahead:
        path = ahead.pop()
        if is_litter(path.rpartition("/")[2]) or path in skip:
            continue
        full = os.path.join(root, path)  # noqa: PTH118 - Path objects would double the time of a walk
        try:
            path.encode()
            status = os.lstat(full)
            names = os.listdir(full) if stat.S_ISDIR(status.st_mode) else []  # noqa: PTH208
        except UnicodeEncodeError as error:
            raise Invalid("invalid_path", f"The name {path!a} in {root} is not UTF-8.") from error
        except OSError as error:
            raise Invalid("invalid_path", f"{root / path} cannot be read: {error.strerror}.") from error
        if names and path != ".":
            relative_path(path)
        if f"{full}/".startswith(private):
            raise Invalid("invalid_path", f"{full} is of the server's data directory or keys. Declare less of {root}.")
        yield path, status
        ahead += [name if path == "." else f"{path}/{name}" for name in names]


def overlay(base: Manifest, files: Mapping[str, str | None], include: list[str], skip: Collection[str]) -> Manifest:
    """Lay texts over a snapshot. None deletes a file."""
    manifest = dict(base)
    for given, text in files.items():
        path = declared(given, include, skip)
        if text is None:
            manifest.pop(path, None)
        else:
            manifest[path] = Entry.store(text.encode(), base[path].mode if path in base else 0o644)
    return checked(manifest)


def declared(given: str, include: list[str], skip: Collection[str]) -> str:
    """Normalise a path, and refuse it unless a candidate may change it."""
    path = relative_path(given)
    lineage = [PurePosixPath(path), *PurePosixPath(path).parents]
    if not any(str(part) in include for part in lineage):
        raise Invalid("file_not_declared", f"{path!r} is not among the declared files: {', '.join(include)[:500]}.")
    if any(is_litter(part.name) or str(part) in skip for part in lineage):
        raise Invalid("file_not_declared", f"{path} is of a kind that snapshots skip.")
    return path


def checked(manifest: Manifest) -> Manifest:
    for folder in {str(parent) for path in manifest for parent in PurePosixPath(path).parents} & manifest.keys():
        raise Invalid("invalid_path", f"{folder} would be both a file and a folder.")
    check_size("The candidate", len(manifest), sum(entry.size for entry in manifest.values()))
    return manifest


def identity(manifest: Manifest) -> str:
    return evidence.digest(manifest)


def store(manifest: Manifest) -> str:
    return evidence.store(evidence.canonical(manifest))


def parse(content: bytes) -> Manifest:
    return {path: Entry(*entry) for path, entry in json.loads(content).items()}


def load(sha256: str) -> Manifest:
    return parse(evidence.read(sha256))


def changes(base: Manifest, other: Manifest) -> Changes:
    """The entries in which `other` differs. Candidates are stored this way, so one changed file costs one entry."""
    return {path: other.get(path) for path in sorted(base.keys() | other.keys()) if base.get(path) != other.get(path)}


def apply(base: Manifest, changed: Changes) -> Manifest:
    return {path: Entry(*entry) for path, entry in (base | changed).items() if entry}


def write(manifest: Manifest, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for path, entry in manifest.items():
        target = folder / path
        target.parent.mkdir(parents=True, exist_ok=True)
        with evidence.open_checked(entry.sha256) as source, target.open("xb") as file:
            shutil.copyfileobj(source, file)
        target.chmod(entry.mode)
