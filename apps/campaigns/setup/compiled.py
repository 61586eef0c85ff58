"""Compiled files that lie in a work tree because its user has built there."""

import re
from collections.abc import Collection, Iterable

from apps.ledger import evidence
from apps.projects.storage.snapshot import Manifest

MAGIC = (b"\x7fELF", b"!<arch>\n", b"\xca\xfe\xba\xbe")  # programs and objects, static libraries, Java classes
EXTENSION_MODULE = re.compile(r"\.(cpython-\d+[\w-]*|abi3)\.so$")


def leftovers(files: Manifest, uncommitted: Iterable[str], named: Collection[str]) -> list[str]:
    """Those that are neither committed nor named. A build could take them for up to date, and not compile an edit."""
    return [path for path in uncommitted if path not in named and _is_compiled(files[path].sha256)]


def _is_compiled(sha256: str) -> bool:
    with evidence.open_checked(sha256) as file:
        return file.read(8).startswith(MAGIC)
