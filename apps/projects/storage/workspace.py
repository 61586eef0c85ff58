"""Which paths on the server a caller may name, and text files in a Session's workspace."""

import contextlib
import hashlib
import io
import os
from collections.abc import Mapping
from pathlib import Path
from typing import IO

from django.db import transaction
from django.db.models import Q

from apps.accounts.users import Caller
from apps.errors import Forbidden, Invalid, NotFound
from apps.ledger import events
from apps.projects import organise
from apps.projects.models import GrantedRoot, Session
from apps.projects.schemas import FileText, Written
from apps.projects.storage import private_paths
from apps.projects.storage.snapshot_rules import relative_path
from apps.runners.daemon.filesystem import paths, safe_paths, transfer
from apps.runners.daemon.wire import Parcel
from apps.runners.models import LOCAL, Sharing
from apps.runners.running import isolation

PAGE_BYTES = 4000


def resolve(caller: Caller, session: Session, path: str, *, reading: bool = False) -> Path:
    """The real path for one that a caller names, relative to the workspace. `reading` allows read-only folders."""
    start = caller.bounds.resolve(".") if caller.bounds else session.workspace
    resolved = Path(os.path.realpath(start / path))
    if caller.bounds:
        return resolved if reading and is_for_reading(session, resolved) else caller.bounds.resolve(path)
    if may_name(caller, session, resolved, reading=reading):
        return resolved
    grant = f"`sciencediscovery project grant FOLDER --project {session.project_id}`"
    if is_for_reading(session, resolved):
        raise Forbidden(
            "path_not_allowed", f"{path} lies in a read-only folder. Name one that the Project may write in."
        )
    raise Forbidden(
        "path_not_allowed",
        f"{path} is outside this Session's workspace and the folders granted to its Project. "
        f"Staff can grant one with {grant}.",
    )


def may_name(caller: Caller, session: Session, real_path: Path, *, reading: bool = False) -> bool:
    if reading and not caller.at_console and is_for_reading(session, real_path):
        return True
    if caller.bounds:
        with contextlib.suppress(Forbidden):
            return caller.bounds.resolve(str(real_path)) == real_path
        return False
    if caller.at_console or real_path.is_relative_to(session.workspace):
        return True
    grant = grant_of(session.project_id, real_path)
    return grant is not None and not grant.read_only


def is_granted(session: Session, real_path: Path) -> bool:
    return grant_of(session.project_id, real_path) is not None


def grant_of(project_id: str, real_path: Path) -> GrantedRoot | None:
    """The innermost grant that contains a path, unless the path is private within it, as keys in a home are."""
    around = GrantedRoot.objects.filter(path__in=list(paths.lineage(str(real_path))))
    own_or_written = around.filter(Q(project=project_id) | Q(read_only=False))
    grant = max(own_or_written, key=lambda row: (len(row.path), row.project_id == project_id), default=None)
    if grant is None or grant.project_id != project_id or _is_left_out(project_id, real_path, grant.path):
        return None
    return grant


def is_for_reading(session: Session, real_path: Path) -> bool:
    """Whether a path lies in a folder that all of the Project's work may read."""
    project, named = session.project_id, [str(real_path)]
    if grant := grant_of(project, real_path):
        is_shown = grant.read_only
    else:
        shared = [folder for folder in Sharing.of(LOCAL).read_only_folders if real_path.is_relative_to(folder)]
        is_shown = bool(shared) and not _is_left_out(project, real_path, folder := max(shared, key=len))
        is_shown = is_shown and not paths.lies_in(str(real_path), private_paths.of_other_projects(project, [folder]))
    return is_shown and not private_paths.around(private_paths.closed_to_work(project), named)


def _is_left_out(project_id: str, real_path: Path, given: str) -> bool:
    of_others = private_paths.around(private_paths.closed_to_people(project_id), [str(real_path)])
    return bool(of_others) or isolation.is_private(real_path, given)


def write_files(caller: Caller, session: Session, files: Mapping[str, str]) -> Written:
    organise.session_for_work(caller, session.id)
    targets = {_inside(session, path): text for path, text in files.items()}
    for target in targets:
        if target.is_dir() or any(parent in targets or parent.is_file() for parent in target.parents):
            name = target.relative_to(session.workspace)
            raise Invalid("invalid_path", f"{name} cannot be written: a name is used for both a file and a folder.")
    for target, text in targets.items():
        _replace(target, text.encode())
    with transaction.atomic():
        events.append(session.project_id, session.id, "workspace.written", caller, files=len(targets))
    return Written(workspace=str(session.workspace), files=len(targets))


def read_file(caller: Caller, session: Session, path: str, offset: int = 0) -> FileText:
    """One page of a text file, from a character offset."""
    private_paths.refuse_to_copy(caller, session.project_id, target := _inside(session, path))
    if not target.is_file():
        raise NotFound("file_not_found", f"The workspace has no file {path!r}.")
    with io.TextIOWrapper(_opened(target), encoding="utf-8", errors="replace", newline="") as file:
        skipped = 0
        while skipped < offset and (chunk := file.read(min(offset - skipped, 2**20))):
            skipped += len(chunk)
        ahead = file.read(PAGE_BYTES + 1)
    text = ahead.encode()[:PAGE_BYTES].decode(errors="ignore")
    return FileText(path=path, text=text, next_offset=offset + len(text) if text != ahead else None)


def _inside(session: Session, path: str) -> Path:
    target = Path(os.path.realpath(session.workspace / relative_path(path)))
    if session.workspace not in target.parents:
        raise Forbidden("path_not_allowed", f"{path} leads out of the workspace.")
    return target


def _replace(target: Path, content: bytes) -> None:
    """Replace a file atomically, so that a full disk leaves the old text."""
    try:
        mode = target.stat().st_mode if target.is_file() else 0o644
        file = {target.name: [hashlib.sha256(content).hexdigest(), mode, len(content)]}
        transfer.receive(str(target.parent), file, Parcel(len(content), iter([content])))
    except OSError as error:
        raise Invalid("invalid_path", f"{target.name} cannot be written: {error.strerror}.") from error


def _opened(target: Path) -> IO[bytes]:
    """Open a file without following links, which an agent may have put in the path since it was checked."""
    try:
        return safe_paths.file(str(target))
    except OSError as error:
        raise Invalid("invalid_path", f"{target.name} cannot be opened: {error.strerror}.") from error
