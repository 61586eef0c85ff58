"""The log's `[sandbox]` line: on a path that the sandbox does not show, shows read-only, or deletes afterwards."""

from __future__ import annotations

import os
import re
from typing import Callable, Sequence

from ..filesystem.paths import lies_in, route
from . import system
from .mounts import GAP, READABLE

TAIL_BYTES = 4000
MAX_PATHS = 3
WRITING = "Work can write only in its own directory, and in folders that are granted without --read-only."
_MISSING = re.compile(r"no such file|not found|cannot (open|find|access)|can't (open|cd)|no[nt] ?exist|ENOENT", re.I)
_READ_ONLY = re.compile(r"read-only file system|EROFS", re.I)
_PATH = re.compile(r"""['"‘`]([^'"‘’`\0]{1,1000})['"’`]|([^\s'"‘’`:,;=()\[\]\0]*/[^\s'"‘’`:,;()\[\]\0]{1,1000})""")


def explain(log: bytes, cwd: str, kind_of: Callable[[str], str], advice: str, *, confirm: bool) -> bytes:
    """A line for the end of the log, or nothing.

    Without `confirm` nothing outside the sandbox is looked at, so the line is the same whether a path exists or not.
    """
    missing: dict[str, None] = {}
    for line in log[-TAIL_BYTES:].decode(errors="replace").splitlines():
        if not (_MISSING.search(line) or _READ_ONLY.search(line)):
            continue
        for quoted, bare in _PATH.findall(line):
            real = route(os.path.join(cwd, quoted or bare.rstrip(".")), lambda path: kind_of(path) != GAP)[-1]
            if kind_of(real) == READABLE and _READ_ONLY.search(line) and not lies_in(real, system.FOLDERS):
                return os.fsencode(f"\n[sandbox] {real} is read-only here. {WRITING}\n")
            # A file that was to be written, or a pattern, does not exist, but its folder does.
            folder = os.path.dirname(real)
            wanted = folder if kind_of(folder) == GAP and folder not in ("/", "/tmp") else real
            # The sandbox has a /tmp of its own, so a file that is missing there is most likely one that the work makes.
            if kind_of(real) == GAP and (os.path.exists(wanted) if confirm else not real.startswith("/tmp/")):
                missing[wanted if confirm and not os.path.exists(real) else real] = None
    if not missing:
        return b""
    paths, several = ", ".join(list(missing)[-MAX_PATHS:]), len(missing) > 1
    if confirm:
        fact = f"{paths} {'are' if several else 'is'} on this machine, but outside the sandbox."
    else:
        fact = f"Whether or not this machine has {paths}, the sandbox does not show {'them' if several else 'it'}."
    return os.fsencode(f"\n[sandbox] {fact} {advice}".rstrip() + "\n")


def discarded(argv: Sequence[str], tmp: str) -> bytes:
    """A line on the files that a command line names in /tmp or ~, which are the job's own and are deleted with it."""
    named = {name for word in argv for name in re.findall(r"(?<![\w/.-])(?:/tmp|~|\$HOME)/[^\s'\";|&<>)]+", word)}
    left = sorted(name for name in named if os.path.lexists(f"{tmp}/{name.lstrip('/').partition('/')[2]}"))
    fact = f"{', '.join(left[:MAX_PATHS])} lay in the job's own temporary folder, which is now deleted."
    return os.fsencode(f"\n[sandbox] {fact} Write results in its directory.\n") if left else b""
