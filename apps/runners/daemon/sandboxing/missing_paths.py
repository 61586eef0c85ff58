"""Explain a failure whose log ends by naming a path that the sandbox does not show, or shows read-only."""

from __future__ import annotations

import os
import re
from typing import Callable

from ..filesystem.paths import route

TAIL_BYTES = 4000
MAX_PATHS = 3
_MISSING = re.compile(r"no such file|not found|cannot (open|find|access)|can't (open|cd)|not exist|ENOENT", re.I)
_READ_ONLY = re.compile(r"read-only file system|EROFS", re.I)
_PATH = re.compile(r"""['"‘`]([^'"‘’`\0]{1,1000})['"’`]|([^\s'"‘’`:,;=()\[\]\0]*/[^\s'"‘’`:,;()\[\]\0]{1,1000})""")


def explain(log: bytes, cwd: str, is_shown: Callable[[str], bool], advice: str, *, confirm: bool) -> bytes:
    """A line for the end of the log, or nothing.

    Without `confirm` nothing outside the sandbox is looked at, so the line is the same whether a path exists or not.
    """
    missing: dict[str, None] = {}
    for line in log[-TAIL_BYTES:].decode(errors="replace").splitlines():
        if not (_MISSING.search(line) or _READ_ONLY.search(line)):
            continue
        for quoted, bare in _PATH.findall(line):
            real = route(os.path.join(cwd, quoted or bare.rstrip(".")), is_shown)[-1]
            # A file that was to be written does not exist, but its folder does.
            wanted = os.path.dirname(real) if _READ_ONLY.search(line) else real
            # The sandbox has a /tmp of its own, so a file that is missing there is most likely one that the work makes.
            if not is_shown(real) and (os.path.exists(wanted) if confirm else not real.startswith("/tmp/")):
                missing[real] = None
    if not missing:
        return b""
    paths, several = ", ".join(list(missing)[-MAX_PATHS:]), len(missing) > 1
    if confirm:
        fact = f"{paths} {'are' if several else 'is'} on this machine, but outside the sandbox."
    else:
        fact = f"Whether or not this machine has {paths}, the sandbox does not show {'them' if several else 'it'}."
    return os.fsencode(f"\n[sandbox] {fact} {advice}".rstrip() + "\n")
