"""Which paths on the server a caller may name, and text files in a Session's workspace."""

import contextlib
import hashlib
import io
import os
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import IO

from django.conf import settings
from django.db import transaction

from apps.accounts.users import Caller
from apps.errors import Forbidden, Invalid, NotFound
from apps.ledger import events
from apps.projects import organise
from apps.projects.documents import FileText, Written
from apps.projects.models import Session
from apps.runners import isolation
from apps.runners.daemon import beneath, transfer
from apps.runners.daemon.wire import Parcel

MOST_DEPTH = 64
PAGE_BYTES = 4000


def resolve(caller: Caller, session: Session, path: str) -> Path:
    """The real path, links followed. A relative one starts in the workspace."""
    if caller.bounds:
        return caller.bounds.resolve(path)
    resolved = Path(os.path.realpath(session.workspace / path))
    if not may_name(caller, session, resolved):
        raise Forbidden(
            "path_not_allowed",
            f"{path} is outside this Session's workspace and the folders granted to its Project. "
            f"Staff can grant one with `sciencediscovery project grant FOLDER --project {session.project_id}`.",
        )
    return resolved


def may_name(caller: Caller, session: Session, real_path: Path) -> bool:
    if caller.bounds:
        with contextlib.suppress(Forbidden):
            return caller.bounds.resolve(str(real_path)) == real_path
        return False
    if caller.at_console or real_path.is_relative_to(session.workspace):
        return True
    # A granted folder may well contain private ones: the account's home, for example.
    return is_granted(session, real_path) and not any(map(real_path.is_relative_to, isolation.private_paths()))


def is_granted(session: Session, real_path: Path) -> bool:
    roots = [] if real_path.is_relative_to(settings.HOME) else session.project.roots.all()
    return any(real_path.is_relative_to(root.path) for root in roots)


def relative_path(path: str) -> str:
    """A path that stays inside whichever folder it is joined to, in its plain spelling."""
    pure = PurePosixPath(path)
    if pure.is_absolute() or ".." in pure.parts or "\0" in path or not pure.parts:
        raise Invalid("invalid_path", f"{path!r} must be a relative path, with no '..' in it.")
    if len(pure.parts) > MOST_DEPTH or len(path) > 1000 or any(len(os.fsencode(part)) > 255 for part in pure.parts):
        raise Invalid("invalid_path", f"{path[:80]!r}… is too long, or more than {MOST_DEPTH} folders deep.")
    return str(pure)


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


def read_file(session: Session, path: str, offset: int = 0) -> FileText:
    """One page of a text file, from a character offset."""
    target = _inside(session, path)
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
    """Whole or not at all, so that a full disk leaves the old text."""
    try:
        mode = target.stat().st_mode if target.is_file() else 0o644
        file = {target.name: [hashlib.sha256(content).hexdigest(), mode, len(content)]}
        transfer.receive(str(target.parent), file, Parcel(len(content), iter([content])))
    except OSError as error:
        raise Invalid("invalid_path", f"{target.name} cannot be written: {error.strerror}.") from error


def _opened(target: Path) -> IO[bytes]:
    """An agent may be at work here, and could have put a link in the path since it was checked."""
    try:
        return beneath.file(str(target))
    except OSError as error:
        raise Invalid("invalid_path", f"{target.name} cannot be opened: {error.strerror}.") from error
