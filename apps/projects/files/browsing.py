"""List and read a Session's workspace, on the server or on a remote Runner. No link is followed."""

import base64
import contextlib
from collections.abc import Iterator
from pathlib import PurePosixPath
from urllib.parse import urlencode

from django.urls import reverse

from apps.accounts.users import Caller
from apps.errors import Invalid
from apps.projects import selection
from apps.projects.models import Session
from apps.projects.storage import locations, private_paths, uploads
from apps.projects.storage.snapshot_rules import relative_path
from apps.projects.storage.uploads import Entry
from apps.runners import transport
from apps.runners.daemon.filesystem.transfer import ChunkReader
from apps.runners.daemon.wire import Parcel
from apps.runners.models import LOCAL


def url(route: str, session_id: str, runner: str = LOCAL, **query: str) -> str:
    given = {name: value for name, value in query.items() if value not in ("", ".")}
    given |= {} if runner == LOCAL else {"runner": runner}
    return reverse(route, args=[session_id]) + (f"?{urlencode(given)}" if given else "")


def trail(session: Session, runner: str, folder: str) -> list[tuple[str, str]]:
    """The name and address of each folder from the workspace down to this one."""
    paths = (*reversed(PurePosixPath(folder).parents), PurePosixPath(folder))
    return [(path.name or "Workspace", url("session-files", session.id, runner, folder=str(path))) for path in paths]


class Workspace:
    def __init__(self, caller: Caller, session: Session, runner: str | None = None) -> None:
        self.caller, self.session, self.runner = caller, session, selection.reach(caller, session, runner)

    def entries(self, folder: str) -> list[Entry]:
        """Those of one folder, folders first. A remote Runner shows only the folders that hold a file."""
        if self.runner == LOCAL:
            return uploads.entries(self.session, folder)
        found = {}
        for path, size in self._sizes(folder).items():
            if inside := PurePosixPath(path).relative_to(folder).parts:
                found[inside[0]] = Entry(inside[0], str(PurePosixPath(folder, inside[0])), None if inside[1:] else size)
        return sorted(found.values(), key=lambda entry: (entry.size is not None, entry.name))

    def open(self, path: str) -> Parcel:
        name = relative_path(path)
        if self.runner == LOCAL:
            private_paths.refuse_to_copy(self.caller, self.session.project_id, self.session.workspace / name)
            return uploads.send_one(self.session, name)
        files = {name: ["", 0, self._size(name)]}
        with _explained(name):
            return transport.connect(self.runner).send(locations.root(self.session, self.runner), files)

    def head(self, path: str, limit: int) -> tuple[int, bytes]:
        """A file's size, and its first bytes."""
        name = relative_path(path)
        if self.runner == LOCAL:
            size, chunks = self.open(name)
            return size, b"".join(ChunkReader(chunks).take(min(size, limit)))
        size, there = self._size(name), f"{locations.root(self.session, self.runner)}/{name}"
        with _explained(name):
            return size, base64.b64decode(transport.connect(self.runner).read_range(there, 0, limit))

    def _sizes(self, path: str) -> dict[str, int]:
        return locations.files_on(self.caller, self.session, self.runner, path).files

    def _size(self, name: str) -> int:
        if (size := self._sizes(name).get(name)) is None:
            raise Invalid("invalid_path", f"{name} is a folder or a link, and not a file.")
        return size


@contextlib.contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Invalid("invalid_path", f"{name} cannot be read: {error}.") from error
