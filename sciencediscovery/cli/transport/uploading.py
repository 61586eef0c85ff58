"""Keep a copy of this computer's declared files in a workspace on the server, sending only what differs."""

import contextlib
import dataclasses
import fcntl
import hashlib
import os
import socket
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath

from apps.campaigns.rules import declared
from apps.errors import Invalid, Refusal
from apps.projects.git import checkout
from apps.projects.git.client import Git
from apps.projects.storage import snapshot_rules, tree
from apps.projects.storage.snapshot_rules import Selection
from apps.runners.daemon.filesystem import transfer
from apps.runners.daemon.wire import Listing, Parcel
from sciencediscovery.cli.transport.workspace import Workspace


@contextlib.contextmanager
def place_for(repo: Path) -> Iterator[str]:
    """The workspace's folder for a folder here. It is held, so that no other command changes it before it is frozen."""
    if not repo.is_dir():
        raise Invalid("invalid_path", f"{repo} is not a folder.")
    descriptor = os.open(repo, os.O_RDONLY)
    try:
        with contextlib.suppress(OSError):  # not every network disk can lock a folder
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield f"{declared.UPLOADS}/{hashlib.sha256(os.fsencode(f'{socket.gethostname()}:{repo}')).hexdigest()[:12]}"
    finally:
        os.close(descriptor)


def mirror(
    workspace: Workspace,
    root: Path,
    selection: Selection,
    target: str,
    git: Git | None = None,
    *,
    is_candidate: bool = False,
) -> None:
    """Make the server's copy of what is selected the same as this one. With a `git`, what it ignores stays here."""
    theirs, covered = _listed(workspace, target), {str(PurePosixPath(target, name)) for name in selection.include}
    if is_candidate:  # whose folder may be a plain copy, in which nothing says what is tracked though it is ignored
        tracked = [name.removeprefix(f"{target}/") for name in theirs["files"]]
        selection = dataclasses.replace(
            selection, include=declared.still_there(root, selection.include), tracked=tracked
        )
    found = tree.scan(root, selection, git)
    snapshot_rules.check_links(found.links)
    ours = {f"{target}/{name}": (name, entry) for name, entry in transfer.describe(str(root), found.files).items()}
    lacking = {name: entry for name, (_, entry) in ours.items() if theirs["files"].get(name) != entry}
    stale = [
        name for name in (*theirs["files"].keys() - ours.keys(), *theirs["skipped"]) if declared.covers(covered, name)
    ]
    folders = [
        *found.folders,
        *(name for name in selection.include if (root / name).is_dir() and name not in found.links),
    ]
    workspace.receive(
        lacking,
        transfer.send(str(root), dict(ours[name] for name in lacking)),
        remove=stale,
        folders=[str(PurePosixPath(target, name)) for name in folders],
        links={f"{target}/{name}": to for name, to in found.links.items()},
    )


def mirror_checkout(workspace: Workspace, repo: Path, place: str, hidden: Iterable[Path]) -> None:
    """Put the repo's commit and history beside its copy, or remove those of an earlier campaign."""
    with tempfile.TemporaryDirectory() as temporary:
        scratch = Path(temporary).resolve()
        if found := checkout.describe(Git(), repo):
            (scratch / "checkout.json").write_text(found.model_dump_json(), encoding="utf-8")
            if not declared.shares_checkout(repo, found.prefix, hidden):
                checkout.write_history(Git(), repo, found, scratch / "history")
        mirror(workspace, scratch, Selection(), f"{place}/{declared.CHECKOUT}")


def clear(workspace: Workspace, target: str) -> None:
    theirs = _listed(workspace, target)
    if left := [*theirs["files"], *theirs["skipped"]]:
        workspace.receive({}, Parcel(0, iter([])), remove=left)


def _listed(workspace: Workspace, target: str) -> Listing:
    try:
        return workspace.listing(target)
    except Refusal as refusal:
        if refusal.code != "file_not_found":
            raise
        return Listing(files={}, skipped=[])
