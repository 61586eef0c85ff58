"""The files that a campaign freezes. They come from the paths that a caller names, or ready-made from a higher app."""

import hashlib
import os
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from django.conf import settings

from apps.accounts.users import Caller
from apps.campaigns.arguments import StartArguments
from apps.campaigns.rules import commands, declared
from apps.campaigns.rules.plan import Holdout, InPlace, Origin
from apps.errors import Invalid
from apps.projects.models import Session
from apps.projects.storage import files, private_paths, snapshot, workspace
from apps.projects.storage.snapshot import Manifest


@dataclass(frozen=True)
class Material:
    repo: Path  # where a round's files are looked for
    include: list[str] = field(default_factory=list)
    baseline: Manifest = field(default_factory=dict)
    protocol: Manifest | None = None
    task: bytes | None = None
    holdout: Holdout | None = None
    answers: Holdout | None = None
    isolated_judge: bool = False
    origin: Origin | None = None
    in_place: InPlace | None = None


def named(caller: Caller, session: Session, given: StartArguments) -> Material:
    repo = folder(caller, session, given.repo, "repo", reading=True)
    protocol = folder(caller, session, given.protocol, "protocol", reading=True) if given.protocol else None
    include, skipped = sorted({declared.within(repo, one) for one in given.include}), cache_dirs(given)
    if clash := [one for one in include for cache in skipped if Path(one).is_relative_to(cache)]:
        raise Invalid("invalid_path", f"{clash[0]} is declared, so it cannot lie in a cache folder.")
    hidden = {what: folder(caller, session, name, what) for what in declared.HIDDEN if (name := getattr(given, what))}
    declared.require_hidden(hidden, repo, include, protocol)
    task = None
    if given.instructions:
        path = workspace.resolve(caller, session, given.instructions, reading=True)
        private_paths.refuse_to_copy(caller, session.project_id, path)
        task = files.read_bytes(path, resolved=True)
    baseline = take(caller, session, repo, include, skipped)
    if not baseline:
        raise Invalid("empty_snapshot", f"The declared paths of {repo} hold no files.")
    scripts = take(caller, session, protocol, ["."]) if protocol else None
    for source in hidden.values():
        private_paths.refuse_to_copy(caller, session.project_id, source, to_hold_out=True)
    held = {what: hold_out(what, source, snapshot.take(source, ["."])) for what, source in hidden.items()}
    return Material(
        repo=repo,
        include=include,
        baseline=baseline,
        protocol=scripts,
        task=task,
        holdout=held.get("holdout"),
        answers=held.get("answers"),
        isolated_judge=_is_the_starters_judge(commands.split(given.quality_command, "quality command"), scripts or {}),
    )


def take(caller: Caller, session: Session, root: Path, include: list[str], skip: Collection[str] = ()) -> Manifest:
    """Take a snapshot, unless it would copy paths that the caller may not read."""
    private_paths.refuse_to_copy(caller, session.project_id, root, include)
    return snapshot.take(root, include, skip)


def hold_out(what: str, source: Path, cases: Manifest) -> Holdout:
    if not cases:
        raise Invalid("empty_snapshot", f"The {what} folder {source} holds no files.")
    return Holdout(sha256=snapshot.store(cases), source=str(source))


def cache_dirs(given: StartArguments) -> list[str]:
    return sorted({workspace.relative_path(name) for name in given.cache_dir})


def folder(caller: Caller, session: Session, named: str, what: str, *, reading: bool = False) -> Path:
    path = workspace.resolve(caller, session, named, reading=reading)
    if not os.path.isdir(path):  # noqa: PTH112 - Path's own raises where it may not look
        raise Invalid("invalid_path", f"The {what} {named} is not a folder.")
    return path


def _is_the_starters_judge(command: list[str], scripts: Manifest) -> bool:
    if command[:3] != ["{python}", "-I", "{protocol}/quality.py"] or "quality.py" not in scripts:
        return False
    ours = Path(settings.BUNDLED, "examples/starter/protocol/quality.py").read_bytes()
    return scripts["quality.py"].sha256 == hashlib.sha256(ours).hexdigest()
