"""A backup's file: a .tar.gz of a manifest, and then of files. Needs no Django."""

import contextlib
import gzip
import io
import os
import shutil
import stat
import tarfile
import zlib
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import IO, TypeVar

import pydantic

from apps.errors import Invalid
from apps.ledger.storage import atomic_write
from apps.runners.daemon.filesystem import safe_paths
from apps.schemas import Document, storable

D = TypeVar("D", bound=Document)

FORMAT = 1
MANIFEST, DUMP = "backup.json", "database.dump"
MAX_MANIFEST_BYTES = 2**20
MAX_NAME_BYTES = 3000  # a whole path may have 4,095, and must still fit under another data directory


class Versioned(Document):
    """What the manifest of every format has."""

    format: int
    release: str


class Manifest(Versioned):
    created_at: datetime
    database: str
    home: str
    migrations: list[tuple[str, str]]
    secret_key: str


@contextlib.contextmanager
def writing(target: Path, manifest: Manifest) -> Iterator["Writer"]:
    """Write a backup. Only its owner can read the file, and it gets its name once it is whole."""
    with (
        atomic_write(target, draft_prefix=".backup-") as file,
        tarfile.open(fileobj=file, mode="w:gz", compresslevel=3) as tar,
    ):
        member, content = tarfile.TarInfo(MANIFEST), manifest.model_dump_json(indent=2).encode()
        member.size, member.mode = len(content), 0o600
        tar.addfile(member, io.BytesIO(content))
        yield Writer(tar)


class Writer:
    def __init__(self, tar: tarfile.TarFile) -> None:
        self._tar = tar
        self._linked: dict[tuple[int, ...], str] = {}
        self.unreadable: list[str] = []

    def add(self, path: Path, name: str) -> None:
        """Add a file or a whole folder, which may change meanwhile. Only a link at `path` itself is followed."""
        pending = [(path.resolve(), name)]
        while pending:
            path, name = pending.pop()
            if len(os.fsencode(name)) > MAX_NAME_BYTES:
                self.unreadable.append(storable(name))
                continue
            try:
                pending += [(path / inner, f"{name}/{inner}") for inner in self._add_one(path, name)]
            except (FileNotFoundError, NotADirectoryError):
                continue
            except PermissionError:
                self.unreadable.append(storable(name))

    def _add_one(self, path: Path, name: str) -> list[str]:
        """Add one entry, and return the names in it if it is a folder. Sockets and pipes are left out."""
        status, member = path.lstat(), tarfile.TarInfo(name)
        member.mode, member.mtime = status.st_mode & 0o777, int(status.st_mtime)
        if stat.S_ISREG(status.st_mode):
            with safe_paths.file(str(path)) as file:
                self._add_file(member, file)
        elif stat.S_ISLNK(status.st_mode):
            member.type, member.linkname = tarfile.SYMTYPE, str(path.readlink())
            self._tar.addfile(member)
        elif stat.S_ISDIR(status.st_mode):
            member.type = tarfile.DIRTYPE
            self._tar.addfile(member)
            return sorted((inner.name for inner in path.iterdir()), reverse=True)
        return []

    def _add_file(self, member: tarfile.TarInfo, file: IO[bytes]) -> None:
        status = os.fstat(file.fileno())
        identity = (status.st_dev, status.st_ino, status.st_mtime_ns, status.st_size)
        if status.st_nlink > 1 and (first := self._linked.setdefault(identity, member.name)) != member.name:
            member.type, member.linkname = tarfile.LNKTYPE, first
            self._tar.addfile(member)
        else:
            member.size = status.st_size
            self._tar.addfile(member, _Padded(file))


class _Padded:
    """Pads a file with zeros. Its size is written first, so one that a job truncates meanwhile must still fill it."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    def read(self, size: int = -1) -> bytes:
        return self._file.read(size).ljust(size, b"\0")


def manifest_of(source: Path, kind: type[D]) -> D:
    with _reading(source) as tar:
        member = tar.next()
        file = tar.extractfile(member) if member and member.name == MANIFEST and member.isreg() else None
        if file is None:
            raise Invalid("not_a_backup", f"{source} was not made by `sciencediscovery backup`.")
        return kind.model_validate_json(file.read(MAX_MANIFEST_BYTES))


def unpack(source: Path, root: Path) -> None:
    """Extract a backup. tarfile's filters would change permissions that a campaign froze, and early 3.11 lacks them."""
    with _reading(source) as tar:
        folders = []
        for member in tar:
            path = _inside(root, member.name)
            if member.isdir():
                path.mkdir()
                folders.append((path, member))
            elif member.issym():
                path.symlink_to(member.linkname)
            elif member.islnk():
                os.link(_inside(root, member.linkname), path, follow_symlinks=False)
            elif content := tar.extractfile(member):
                with path.open("xb") as file:
                    shutil.copyfileobj(content, file)
                _stamp(path, member)
        assert tar.fileobj
        while tar.fileobj.read(2**20):  # gzip's checksum comes last
            pass
        for path, member in reversed(folders):
            _stamp(path, member)


def _inside(root: Path, name: str) -> Path:
    path = root / name
    if not path.is_relative_to(root) or path.parent.resolve() != path.parent or path.name == "..":
        raise tarfile.TarError(f"{name!a} leads out of the data directory")
    return path


def _stamp(path: Path, member: tarfile.TarInfo) -> None:
    path.chmod(member.mode & 0o777)
    os.utime(path, (member.mtime, member.mtime))


@contextlib.contextmanager
def _reading(source: Path) -> Iterator[tarfile.TarFile]:
    with source.open("rb") as file:
        if file.read(2) != b"\x1f\x8b":
            raise Invalid("not_a_backup", f"{source} was not made by `sciencediscovery backup`.")
        file.seek(0)
        try:
            with tarfile.open(fileobj=file, mode="r:gz") as tar:
                yield tar
        except pydantic.ValidationError:  # whose words could quote the secret key
            raise _damaged(source, "its manifest cannot be read") from None
        except (tarfile.TarError, gzip.BadGzipFile, zlib.error, EOFError, FileExistsError, FileNotFoundError) as error:
            raise _damaged(source, str(error)) from error


def _damaged(source: Path, cause: str) -> Invalid:
    return Invalid("backup_damaged", f"{source} is damaged: {cause}. Nothing was restored. Use another copy.")
