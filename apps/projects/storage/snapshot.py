"""Snapshots of declared files. A manifest maps each path to its hash, permission bits and size.

A symbolic link has the mode LINK, and its target as its content.
"""

import json
import os
import shutil
import stat
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from apps.errors import Invalid
from apps.ledger import evidence
from apps.projects.git.client import Git
from apps.projects.storage import tree
from apps.projects.storage.snapshot_rules import (
    LINK,
    Selection,
    check_links,
    check_size,
    is_litter,
    matcher,
    relative_path,
)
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


def take(root: Path, include: Collection[str]) -> Manifest:
    """Store all the plain files at and below these paths, whatever Git makes of them. A link is refused."""
    found = scan(root, Selection(include), None)
    if found.links:
        raise Invalid("link_refused", f"{root / min(found.links)} is a symbolic link. Put the file itself there.")
    return of(found)


def scan(root: Path, selection: Selection, git: Git | None) -> tree.Tree:
    return tree.scan(root, selection, git, isolation.private_within(root))


def of(found: tree.Tree) -> Manifest:
    """Store the files and return their manifest. Pass it through `checked` once it is whole."""
    manifest = {path: Entry.store(os.fsencode(target), LINK) for path, target in found.links.items()}
    with evidence.batch() as batch:
        for path, file in found.opened():
            sha256, size = batch.add(file)
            manifest[path] = Entry(sha256, found.files[path], size)
    return manifest


def walk(root: Path, path: str) -> Iterator[tuple[str, os.stat_result]]:
    """Everything at and below a path, but for what snapshots always skip. Links are not followed."""
    ahead = [path]
    while ahead:
        path = ahead.pop()
        if is_litter(path.rpartition("/")[2]):
            continue
        try:
            status = os.lstat(f"{root}/{path}")
            names = os.listdir(f"{root}/{path}") if stat.S_ISDIR(status.st_mode) else []  # noqa: PTH208 - twice as quick
        except OSError as error:
            raise Invalid("invalid_path", f"{root / path} cannot be read: {error.strerror}.") from error
        yield path, status
        ahead += [f"{path}/{name}" for name in names]


def overlay(base: Manifest, files: Mapping[str, str | None], selection: Selection) -> Manifest:
    """Lay texts over a snapshot. None deletes a file."""
    manifest = dict(base)
    for path, text in zip(declared(files, selection), files.values(), strict=True):
        if text is None:
            manifest.pop(path, None)
        else:
            is_a_file = path in base and base[path].mode != LINK
            manifest[path] = Entry.store(text.encode(), base[path].mode if is_a_file else 0o644)
    return manifest


def declared(given: Iterable[str], selection: Selection) -> list[str]:
    """Normalise paths, and refuse any that a candidate may not have."""
    paths, is_excluded = list(map(relative_path, given)), matcher(selection.exclude)
    for path in paths:
        lineage = [PurePosixPath(path), *PurePosixPath(path).parents]
        if not any(str(part) in selection.include for part in lineage):
            include = ", ".join(selection.include)[:500]
            raise Invalid("file_not_declared", f"{path!r} is not among the declared files: {include}.")
        if is_excluded(path) or any(is_litter(part.name) or str(part) in selection.skip for part in lineage):
            raise Invalid("file_not_declared", f"{path} is of a kind that snapshots skip.")
    return paths


def checked(manifest: Manifest) -> Manifest:
    for folder in _folders_of(manifest) & manifest.keys():
        raise Invalid("invalid_path", f"{folder} would be both a file and a folder.")
    check_size("The candidate", len(manifest), sum(entry.size for entry in manifest.values()))
    check_links({path: target_of(entry) for path, entry in manifest.items() if entry.mode == LINK})
    return manifest


def target_of(link: Entry) -> str:
    return os.fsdecode(evidence.read(link.sha256))


def with_modes_of(base: Manifest, from_git: Manifest) -> Manifest:
    """Give files that came through Git their permission bits in `base`. Git knows only whether a file can be run."""

    def mode(path: str, new: int) -> int:
        if new == LINK:
            return LINK
        if (old := base.get(path)) and old.mode != LINK and old.mode & 0o100 == new & 0o100:
            return old.mode
        return 0o755 if new & 0o100 else 0o644

    return {path: entry._replace(mode=mode(path, entry.mode)) for path, entry in from_git.items()}


def below(manifest: Manifest, path: str) -> Manifest:
    """One file, or those in a folder. With no path, all."""
    return {name: entry for name, entry in manifest.items() if not path or f"{name}/".startswith(f"{path}/")}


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
    make_folders(manifest, folder)
    for path, entry in manifest.items():
        if entry.mode == LINK:
            os.symlink(target_of(entry), f"{folder}/{path}")  # noqa: PTH211 - as below
            continue
        # Path objects would double the time.
        with evidence.open_checked(entry.sha256) as source, open(f"{folder}/{path}", "xb") as file:  # noqa: PTH123
            shutil.copyfileobj(source, file)
            os.fchmod(file.fileno(), entry.mode)


def make_folders(manifest: Manifest, folder: Path) -> None:
    for name in ("", *sorted(_folders_of(manifest))):
        (folder / name).mkdir(parents=True, exist_ok=True)


def _folders_of(manifest: Manifest) -> set[str]:
    return tree.with_parents(path.rpartition("/")[0] for path in manifest)
