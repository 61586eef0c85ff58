"""The evidence store. Bytes go in first and rows second, so a row never names bytes that are not there."""

import contextlib
import fcntl
import hashlib
import io
import json
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from pathlib import Path
from typing import IO, Any

from django.conf import settings
from django.db import transaction
from django.utils._os import safe_join

from apps import outages
from apps.errors import Conflict
from apps.ledger.models import Evidence
from apps.ledger.storage import atomic_write


@outages.named()
def store(content: bytes) -> str:
    sha256 = hashlib.sha256(content).hexdigest()
    _save(sha256, io.BytesIO(content))
    register({sha256: len(content)})
    return sha256


@outages.named()
def store_file(source: IO[bytes]) -> tuple[str, int]:
    """Store a file's bytes, and give their hash and size. Follow a batch of these with one `register`."""
    sha256 = hash_of(source)
    if _renew(sha256):
        return sha256, source.tell()
    # Someone may be editing the source, so the hash is taken from a private copy.
    with tempfile.SpooledTemporaryFile(2**22) as copy:
        source.seek(0)
        shutil.copyfileobj(source, copy)
        size = copy.tell()
        sha256 = hash_of(copy)
        _save(sha256, copy)
    return sha256, size


def register(sizes: Mapping[str, int]) -> None:
    rows = [Evidence(sha256=sha256, size=size) for sha256, size in sorted(sizes.items())]
    Evidence.objects.bulk_create(rows, ignore_conflicts=True)


def open_checked(sha256: str) -> IO[bytes]:
    """Open stored evidence, after checking it against its hash."""
    try:
        file = _path(sha256).open("rb")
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
        _path(sha256).parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(_path(sha256), draft_prefix=".draft-") as file:
            content.seek(0)
            shutil.copyfileobj(content, file)


def _renew(sha256: str) -> bool:
    """Touch the file if it exists, and say whether it does. `discard` then spares it until it is cited."""
    with contextlib.suppress(FileNotFoundError), _path(sha256).open("rb") as file:
        fcntl.flock(file, fcntl.LOCK_SH)
        os.utime(file.fileno())
        return _path(sha256).exists()
    return False


def _path(sha256: str) -> Path:
    return Path(safe_join(settings.EVIDENCE_ROOT, f"{sha256[:2]}/{sha256}"))
