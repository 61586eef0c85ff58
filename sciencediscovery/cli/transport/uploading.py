"""Keep a copy of this computer's declared files in a workspace on the server, sending only what differs."""

import contextlib
import fcntl
import hashlib
import os
import socket
from collections.abc import Collection, Iterator
from pathlib import Path, PurePosixPath

from apps.campaigns.rules import declared
from apps.errors import Invalid, Refusal
from apps.projects.storage import snapshot_rules
from apps.runners.daemon.filesystem import transfer
from apps.runners.daemon.wire import Files, Parcel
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
    include: Collection[str],
    skip: Collection[str],
    target: str,
    *,
    is_candidate: bool = False,
) -> None:
    present = declared.still_there(root, include) if is_candidate else include
    ours = {f"{target}/{name}": (name, entry) for name, entry in _declared(root, present, skip).items()}
    theirs = _listed(workspace, target)
    lacking = {name: entry for name, (_, entry) in ours.items() if theirs.get(name) != entry}
    covered = [PurePosixPath(target, name) for name in include]
    stale = [name for name in theirs.keys() - ours.keys() if any(map(PurePosixPath(name).is_relative_to, covered))]
    folders = [str(PurePosixPath(target, name)) for name in include if (root / name).is_dir()]  # which may be empty
    parcel = transfer.send(str(root), dict(ours[name] for name in lacking))
    workspace.receive(lacking, parcel, remove=stale, folders=folders)


def clear(workspace: Workspace, target: str) -> None:
    if left := list(_listed(workspace, target)):
        workspace.receive({}, Parcel(0, iter([])), remove=left)


def _listed(workspace: Workspace, target: str) -> Files:
    try:
        return workspace.listing(target)["files"]
    except Refusal as refusal:
        if refusal.code != "file_not_found":
            raise
        return {}


def _declared(root: Path, include: Collection[str], skip: Collection[str]) -> Files:
    sizes: dict[str, int] = {}
    for name in include:
        try:
            found, skipped = transfer.walk(
                str(root), name, lambda path: path in skip or snapshot_rules.is_litter(path.rpartition("/")[2])
            )
        except OSError as error:
            raise Invalid("invalid_path", f"{root / name} cannot be read: {error.strerror}.") from error
        if skipped:
            raise Invalid("link_refused", f"{root / skipped[0]} is a link or a special file. Snapshots hold none.")
        sizes |= found
        snapshot_rules.check_size(root, len(sizes), sum(sizes.values()))
    return transfer.describe(str(root), sizes)
