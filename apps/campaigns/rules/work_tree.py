"""Compare a repo's work tree with a round's files. The CLI does this too, where the repo is on its own computer."""

import dataclasses
from collections.abc import Iterable, Mapping
from pathlib import Path

from apps.campaigns.rules import declared
from apps.errors import Refusal
from apps.projects.git.client import Git
from apps.projects.storage import tree
from apps.projects.storage.snapshot_rules import Selection

MAX_NAMED = 5


def warnings(
    repo: Path, selection: Selection, git: Git, hashes: Mapping[str, str], what: str, private: Iterable[str] = ()
) -> list[str]:
    """A warning if the work tree is not `what`, whose files have these hashes."""
    outside = [path for path in hashes if not declared.covers(selection.include, path)]  # fixed, and not declared
    include = declared.still_there(repo, [*selection.include, *outside])
    try:
        found = tree.scan(repo, dataclasses.replace(selection, include=include, tracked=hashes), git, private).hashes()
    except Refusal as refusal:
        return [f"The work tree could not be compared with {what}. {refusal.message}"]
    differing = sorted(path for path in found.keys() | hashes.keys() if found.get(path) != hashes.get(path))
    return [f"The work tree is not {what}. It differs in {listed(differing)}."] if differing else []


def listed(paths: list[str]) -> str:
    rest = len(paths) - MAX_NAMED
    return ", ".join(paths[:MAX_NAMED]) + (f" and {rest:,} more" if rest > 0 else "")
