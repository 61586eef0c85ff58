"""Files of any kind and size between a Session's workspace and a client. See runners/daemon/filesystem/transfer.py."""

import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import NamedTuple

from django.db import transaction

from apps.accounts.users import Caller
from apps.errors import Conflict, Invalid, NotFound
from apps.ledger import events
from apps.projects import organise
from apps.projects.arguments import Upload
from apps.projects.models import Session
from apps.projects.storage import overwriting
from apps.projects.storage.snapshot_rules import relative_path
from apps.runners.daemon.filesystem import safe_paths, transfer
from apps.runners.daemon.wire import Comparison, Files, Listing, Parcel
from apps.schemas import storable


class Entry(NamedTuple):
    name: str
    path: str
    size: int | None  # None for a folder


def listing(session: Session, path: str) -> Listing:
    session.workspace.mkdir(parents=True, exist_ok=True)
    with _explained(path):
        return transfer.listing(str(session.workspace), path if path == "." else relative_path(path))


def entries(session: Session, folder: str) -> list[Entry]:
    """The entries of one folder, folders first. Links are left out."""
    session.workspace.mkdir(parents=True, exist_ok=True)
    path = PurePosixPath(folder if folder == "." else relative_path(folder))
    found = []
    with _explained(folder), safe_paths.folder(str(session.workspace / path)) as held:
        for entry in os.scandir(f"/proc/self/fd/{held}"):
            with contextlib.suppress(OSError):
                if not entry.is_symlink() and storable(entry.name) == entry.name:
                    size = None if entry.is_dir() else entry.stat().st_size
                    found.append(Entry(entry.name, str(path / entry.name), size))
    return sorted(found, key=lambda entry: (entry.size is not None, entry.name))


def compare(session: Session, files: Files) -> Comparison:
    return transfer.compare(str(session.workspace), _checked(files))


def send(session: Session, files: Files) -> Parcel:
    for name, (_, _, size) in _checked(files).items():
        with _explained(name), safe_paths.file(str(session.workspace / name)) as file:
            if os.fstat(file.fileno()).st_size < size:
                overwriting.require_whole([name])
    return transfer.send(str(session.workspace), files)


def send_one(session: Session, path: str) -> Parcel:
    name = relative_path(path)
    with _explained(name), safe_paths.file(str(session.workspace / name)) as file:
        return transfer.send(str(session.workspace), {name: ["", 0, os.fstat(file.fileno()).st_size]})


def receive(caller: Caller, session: Session, upload: Upload, parcel: Parcel) -> None:
    organise.session_for_work(caller, session.id)
    session.workspace.mkdir(parents=True, exist_ok=True)
    files = _checked(upload.as_files())
    stale, folders = (list(map(relative_path, names)) for names in (upload.remove, upload.folders))
    if parcel.size > shutil.disk_usage(session.workspace).free:
        raise Conflict("disk_full", "The server has no room for these files.")
    with _explained("The upload"):
        for name in stale:
            _remove(session, name)
        for name in folders:
            with safe_paths.folder(f"{session.workspace}/{name}", create=True):
                pass
        spoilt = transfer.receive(str(session.workspace), files, parcel, upload.keep)
        for name, target in upload.links.items():  # nothing of ours follows a link in a workspace
            folder, _, base = relative_path(name).rpartition("/")
            with safe_paths.folder(f"{session.workspace}/{folder}", create=True) as parent:
                os.symlink(target, base, dir_fd=parent)
    with transaction.atomic():
        events.append(session.project_id, session.id, "workspace.written", caller, files=len(files) - len(spoilt))
    overwriting.require_whole(spoilt)


def _remove(session: Session, name: str) -> None:
    """Remove a file and the folders that this leaves empty, since a file may be about to take their name."""
    with contextlib.suppress(OSError):
        for remove in (os.unlink, *[os.rmdir] * name.count("/")):
            name, _, base = name.rpartition("/")
            with safe_paths.folder(f"{session.workspace}/{name}") as parent:
                remove(base, dir_fd=parent)


def _checked(files: Files) -> Files:
    for name in files:
        if relative_path(name) != name:
            raise Invalid("invalid_path", f"Spell {name!r} as {relative_path(name)!r}.")
    return files


@contextlib.contextmanager
def _explained(what: str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise NotFound("file_not_found", f"The workspace has no {what!r}.") from None
    except OSError as error:
        raise Invalid("invalid_path", storable(f"{what} cannot be used: {error.strerror}.")) from error
