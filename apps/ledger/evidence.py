"""The evidence store. Bytes go in first and rows second, so a row never names bytes that are not there."""

import contextlib
import fcntl
import hashlib
import io
import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from pathlib import Path
from typing import IO, Any

from django.conf import settings
from django.db import transaction

from apps import outages
from apps.errors import Conflict
from apps.ledger.models import Evidence
from apps.ledger.storage import atomic_write, flush

IN_MEMORY = 2**18  # a smaller file is read whole
_HASH = re.compile(r"[0-9a-f]{64}")


@outages.named()
def store(content: bytes) -> str:
    sha256 = hashlib.sha256(content).hexdigest()
    _save(sha256, io.BytesIO(content))
    register({sha256: len(content)})
    return sha256


class Batch:
    """Stores many files, and waits for the disk once. Use it through `batch`."""

    def __init__(self) -> None:
        self.sizes: dict[str, int] = {}
        self.drafts: dict[str, str] = {}  # by hash
        self._folders: set[str] = set()
        self._draft_name = f".draft-{os.urandom(8).hex()}"

    def add(self, source: IO[bytes]) -> tuple[str, int]:
        """Store a file's bytes, and give their hash and size."""
        head = source.read(IN_MEMORY)
        if len(head) < IN_MEMORY:
            return self._add(hashlib.sha256(head).hexdigest(), len(head), io.BytesIO(head))
        if _renew(sha256 := hash_of(source)):
            return self._add(sha256, source.tell(), source)
        # Someone may be editing the source, so the hash is taken from a private copy.
        with tempfile.TemporaryFile() as copy:
            source.seek(0)
            shutil.copyfileobj(source, copy)
            return self._add(hash_of(copy), copy.tell(), copy)

    def add_if_intact(self, sha256: str, chunks: Iterable[bytes | memoryview]) -> bool:
        """Store a stream if it has this hash. It is read to its end either way."""
        seen, size = hashlib.sha256(), 0
        is_new = sha256 not in self.sizes and not _renew(sha256)
        with self._draft(sha256) if is_new else contextlib.nullcontext() as file:
            for chunk in chunks:
                seen.update(chunk)
                size += len(chunk)
                if file:
                    file.write(chunk)
        if seen.hexdigest() == sha256:
            self.sizes[sha256] = size
        elif is_new:
            Path(self.drafts.pop(sha256)).unlink()
        return seen.hexdigest() == sha256

    def _add(self, sha256: str, size: int, content: IO[bytes]) -> tuple[str, int]:
        if sha256 not in self.sizes and not _renew(sha256):
            with self._draft(sha256) as file:
                content.seek(0)
                shutil.copyfileobj(content, file)
        self.sizes[sha256] = size
        return sha256, size

    def _draft(self, sha256: str) -> IO[bytes]:
        if (folder := _path(sha256).rpartition("/")[0]) not in self._folders:
            Path(folder).mkdir(parents=True, exist_ok=True)
            self._folders.add(folder)
        draft = self.drafts[sha256] = f"{folder}/{self._draft_name}-{len(self.drafts)}"
        return os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb")


@contextlib.contextmanager
def batch() -> Iterator[Batch]:
    """No file gets its name before all are on the disk, or a power cut could leave an empty one under a hash."""
    files = Batch()
    with outages.named():
        try:
            yield files
            flush(files.drafts.values())
            for sha256 in list(files.drafts):
                os.replace(files.drafts[sha256], _path(sha256))  # noqa: PTH105 - Path objects would double the time
                del files.drafts[sha256]
        finally:
            for draft in files.drafts.values():
                Path(draft).unlink(missing_ok=True)
        register(files.sizes)


def register(sizes: Mapping[str, int]) -> None:
    rows = [Evidence(sha256=sha256, size=size) for sha256, size in sorted(sizes.items())]
    Evidence.objects.bulk_create(rows, ignore_conflicts=True)


def open_checked(sha256: str) -> IO[bytes]:
    """Open stored evidence, after checking it against its hash."""
    try:
        file = open(_path(sha256), "rb", buffering=0)  # noqa: PTH123, SIM115
    except FileNotFoundError as error:
        raise Conflict("evidence_damaged", f"Evidence {sha256} is missing. Restore it from a backup.") from error
    if hash_of(file) != sha256:
        file.close()
        raise Conflict("evidence_damaged", f"Evidence {sha256} no longer matches its hash. Restore it from a backup.")
    file.seek(0)
    return file


def read(sha256: str) -> bytes:
    with open_checked(sha256) as file:
        return file.read()


def chunks(hashes: Iterable[str]) -> Iterator[bytes]:
    """The contents of several pieces of evidence, concatenated."""
    for sha256 in hashes:
        with open_checked(sha256) as file:
            while chunk := file.read(2**18):
                yield chunk


def files() -> Iterator[Path]:
    return Path(settings.EVIDENCE_ROOT).glob("??/*")


def stored_before(cutoff: datetime) -> Iterator[Path]:
    """The files that were last stored before the cutoff, including drafts that a crash left."""
    for path in files():
        with contextlib.suppress(FileNotFoundError):
            if path.stat().st_mtime < cutoff.timestamp():
                yield path


def discard(path: Path, cutoff: datetime) -> bool:
    """Remove a file from `stored_before` that nothing cites, unless it has been stored again meanwhile."""
    with path.open("r+b") as file:
        # The database's lock comes before the file's, as for a writer that stores within a transaction.
        with transaction.atomic():
            fcntl.flock(file, fcntl.LOCK_EX)
            if os.fstat(file.fileno()).st_mtime >= cutoff.timestamp():
                return False
            Evidence.objects.filter(pk=path.name).delete()
        path.unlink()
    return True


def canonical(value: Any) -> bytes:
    """The canonical JSON encoding of a value, for hashing."""
    return json.dumps(value, sort_keys=True, separators=(",", ":"), allow_nan=False).encode()


def digest(value: Any) -> str:
    return hashlib.sha256(canonical(value)).hexdigest()


def hash_of(file: IO[bytes]) -> str:
    file.seek(0)
    sha256 = hashlib.sha256()
    while chunk := file.read(2**16):
        sha256.update(chunk)
    return sha256.hexdigest()


def _save(sha256: str, content: IO[bytes]) -> None:
    if not _renew(sha256):
        (path := Path(_path(sha256))).parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(path, draft_prefix=".draft-") as file:
            content.seek(0)
            shutil.copyfileobj(content, file)


def _renew(sha256: str) -> bool:
    """Touch the file if it exists, and say whether it does. `discard` then spares it until it is cited."""
    with contextlib.suppress(FileNotFoundError), open(path := _path(sha256), "rb", buffering=0) as file:  # noqa: PTH123
        fcntl.flock(file, fcntl.LOCK_SH)
        os.utime(file.fileno())
        return os.access(path, os.F_OK)
    return False


def _path(sha256: str) -> str:
    """A string, since a snapshot handles tens of thousands."""
    if not _HASH.fullmatch(sha256):
        raise FileNotFoundError(f"{sha256!r} is no SHA-256 hash")
    return f"{settings.EVIDENCE_ROOT}/{sha256[:2]}/{sha256}"
