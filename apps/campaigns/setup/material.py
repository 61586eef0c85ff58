"""The files that a campaign freezes. They come from the paths that a caller names, or ready-made from a higher app."""

import dataclasses
import hashlib
import json
import os
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from django.conf import settings

from apps.accounts.users import Caller
from apps.campaigns.arguments import StartArguments
from apps.campaigns.rules import commands, declared
from apps.campaigns.rules.plan import Holdout, InPlace, Origin
from apps.errors import Invalid
from apps.projects.git import checkout, confined
from apps.projects.git.client import Git
from apps.projects.git.records import Checkout
from apps.projects.models import Session
from apps.projects.storage import files, private_paths, snapshot, snapshot_rules, tree, workspace
from apps.projects.storage.snapshot import Manifest
from apps.projects.storage.snapshot_rules import Selection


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
    needs_quality: bool = True
    fixed: list[str] = field(default_factory=list)
    empty_folders: list[str] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)
    builds_afresh: bool = False
    checkout: Checkout | None = None
    history: Manifest | None = None


def named(caller: Caller, session: Session, given: StartArguments) -> Material:
    repo = folder(caller, session, given.repo, "repo", reading=True)
    protocol = folder(caller, session, given.protocol, "protocol", reading=True) if given.protocol else None
    include, skipped = sorted({declared.within(repo, one) for one in given.include}), cache_dirs(given)
    if clash := [one for one in include for cache in skipped if Path(one).is_relative_to(cache)]:
        raise Invalid("invalid_path", f"{clash[0]} is declared, so it cannot lie in a cache folder.")
    hidden = {what: folder(caller, session, name, what) for what in declared.HIDDEN if (name := getattr(given, what))}
    fixed = [one if snapshot_rules.is_pattern(one) else declared.within(repo, one) for one in given.fixed]
    task = None
    if given.instructions:
        path = workspace.resolve(caller, session, given.instructions, reading=True)
        private_paths.refuse_to_copy(caller, session.project_id, path)
        task = files.read_bytes(path, resolved=True)
    # A fixed file is copied even if it is not among those that may change.
    copied = [*include, *(one for one in fixed if not snapshot_rules.is_pattern(one))]
    declared.require_hidden(hidden, repo, copied, protocol)
    git = git_for(caller, session, repo)
    found = scan(caller, session, repo, Selection(copied, skipped, given.exclude), git)
    if not (baseline := snapshot.checked(snapshot.of(found))):
        raise Invalid("empty_snapshot", f"The declared paths of {repo} hold no files.")
    scripts = snapshot.checked(snapshot.of(scan(caller, session, protocol, Selection(), None))) if protocol else None
    for source in hidden.values():
        private_paths.refuse_to_copy(caller, session.project_id, source, to_hold_out=True)
    held = {what: hold_out(what, source, snapshot.take(source, ["."])) for what, source in hidden.items()}
    without_git = Material(
        repo=repo,
        include=include,
        baseline=baseline,
        protocol=scripts,
        task=task,
        holdout=held.get("holdout"),
        answers=held.get("answers"),
        isolated_judge=_is_the_starters_judge(commands.split(given.quality_command, "quality command"), scripts or {}),
        fixed=fixed,
        empty_folders=found.folders,
        left_out=found.left_out,
    )
    material = with_checkout(without_git, git)
    place = None if is_upload(session, repo) else material.checkout  # the CLI has seen to an upload's
    holds_secrets = place and declared.shares_checkout(repo, place.prefix, hidden.values())
    return dataclasses.replace(material, history=None) if holds_secrets else material


def with_checkout(material: Material, git: Git | None, ref: str | None = None) -> Material:
    """Add the repo's commit and history. With no `git` the repo is an upload, beside which the CLI has put them."""
    if git is None:
        sent = material.repo.parent / declared.CHECKOUT
        if not (sent / "checkout.json").is_file():
            return material
        place = Checkout.parse(files.parse(sent / "checkout.json", json.loads, "JSON", resolved=True))
        history = snapshot.take(sent / "history", ["."]) if (sent / "history/HEAD").exists() else None
        return dataclasses.replace(material, checkout=place, history=history)
    if not (found := checkout.describe(git, material.repo, ref)):
        return material
    with tempfile.TemporaryDirectory() as temporary:
        checkout.write_history(git, material.repo, found, scratch := Path(temporary).resolve())
        return dataclasses.replace(material, checkout=found, history=snapshot.take(scratch, ["."]))


def git_for(caller: Caller, session: Session, root: Path, *, approved: bool = False) -> Git | None:
    """None for an upload: the CLI has left out what is ignored, and only it knows what is tracked all the same."""
    return None if is_upload(session, root) else confined.git_for(caller, session, root, approved=approved)


def is_upload(session: Session, root: Path) -> bool:
    return root.is_relative_to(session.workspace / declared.UPLOADS)


def scan(caller: Caller, session: Session, root: Path, selection: Selection, git: Git | None) -> tree.Tree:
    """List a folder for a snapshot, unless that would copy paths that the caller may not read."""
    private_paths.refuse_to_copy(caller, session.project_id, root, selection.include)
    return snapshot.scan(root, selection, git)


def take(caller: Caller, session: Session, root: Path, selection: Selection, *, approved: bool = False) -> Manifest:
    return snapshot.of(scan(caller, session, root, selection, git_for(caller, session, root, approved=approved)))


def take_ref(git: Git, repo: Path, ref: str, selection: Selection) -> Manifest:
    """A snapshot of the repo as a commit has it, with the permission bits of a new checkout."""
    with tempfile.TemporaryDirectory() as temporary:
        copy = checkout.write_ref(git, repo, ref, Path(temporary).resolve())
        present = [name for name in selection.include if os.path.lexists(copy / name)]
        found = snapshot.scan(copy, dataclasses.replace(selection, include=present), None)
        return snapshot.with_modes_of({}, snapshot.of(found))


def fixed_paths(baseline: Manifest, fixed: Sequence[str]) -> list[str]:
    """The uppermost files and folders of which all is fixed."""
    is_fixed = snapshot_rules.matcher(fixed)
    frozen = set(filter(is_fixed, baseline)) if fixed else set()
    whole = tree.with_parents(frozen) - tree.with_parents(baseline.keys() - frozen) if frozen else set()
    return sorted(path for path in whole if path.rpartition("/")[0] not in whole)


def hold_out(what: str, source: Path, cases: Manifest) -> Holdout:
    if not cases:
        raise Invalid("empty_snapshot", f"The {what} folder {source} holds no files.")
    return Holdout(sha256=snapshot.store(cases), source=str(source))


def cache_dirs(given: StartArguments) -> list[str]:
    return sorted({snapshot_rules.relative_path(name) for name in given.cache_dir})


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
