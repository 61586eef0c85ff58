"""Keep the judge's memory from the candidate, and leave none of the candidate's processes alive. Linux only."""

from __future__ import annotations

import contextlib
import ctypes
import os
import signal
from pathlib import Path
from typing import Iterator

PR_SET_PDEATHSIG, PR_SET_DUMPABLE, PR_SET_CHILD_SUBREAPER = 1, 4, 36


def become_judge() -> None:
    _prctl(PR_SET_DUMPABLE, 0)  # no ptrace, and no /proc/PID/mem
    _prctl(PR_SET_CHILD_SUBREAPER, 1)  # a daemon that loses its parent becomes our child


def become_worker() -> None:
    _prctl(PR_SET_DUMPABLE, 1)
    _prctl(PR_SET_PDEATHSIG, signal.SIGKILL)


def end_descendants() -> None:
    """One generation at a time: only a child's id cannot pass to a stranger before we have waited for it."""
    while True:
        try:
            os.waitpid(-1, os.WNOHANG)
        except ChildProcessError:
            return
        killed = []
        for pid in _children():
            os.kill(pid, signal.SIGKILL)
            killed.append(pid)
        for pid in killed:
            os.waitpid(pid, 0)


def _children() -> Iterator[int]:
    for entry in Path("/proc").iterdir():
        if entry.name.isdigit():
            with contextlib.suppress(OSError):  # it has just ended
                after_name = (entry / "stat").read_bytes().rpartition(b")")[2].split()
                if after_name and int(after_name[1]) == os.getpid():
                    yield int(entry.name)


def _prctl(option: int, value: int) -> None:
    if ctypes.CDLL(None, use_errno=True).prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0))):
        raise OSError(ctypes.get_errno(), f"prctl({option}) failed")
