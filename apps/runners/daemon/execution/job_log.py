"""A job's output, with progress bars collapsed: its end while it runs, both ends afterwards, and on request all."""

from __future__ import annotations

import contextlib
import os

from ..filesystem.files import remove
from ..processes import redraws
from ..processes.process import LOG_HALF, Log
from ..wire import MAX_LOG_BYTES, WHOLE_LOG

SEGMENT = 2**20  # the live log is at most two of these
MAX_LINE = 2**16


class JobLog:
    """A full disk must not end the job, which may be writing its results elsewhere. So only `save` can fail."""

    def __init__(self, folder: str, *, whole: bool) -> None:
        self._folder, self._whole = folder, whole
        self._ends, self._unfinished = Log(), b""
        self._live_bytes = self._total = 0  # without the unfinished line

    def add(self, chunk: bytes) -> None:
        lines, self._unfinished = redraws.collapse(self._unfinished + chunk, MAX_LINE)
        self._keep(lines)
        with contextlib.suppress(OSError):
            self._show(lines)

    def content(self) -> bytes:
        """Its start and its end."""
        return self._ends.content() + self._unfinished

    def finish(self) -> None:
        self._keep(self._unfinished)
        self._unfinished = b""
        if (over := self._total - MAX_LOG_BYTES) > 0:
            gap = b"\n[%d bytes left out]\n" % (over - LOG_HALF) if over > LOG_HALF else b""
            self._append_to_whole(gap + self.content()[-min(over, LOG_HALF) :])

    def save(self) -> None:
        with open(f"{self._folder}/0.stdout", "wb") as file:
            file.write(self.content())

    def remove_live(self) -> None:
        remove(f"{self._folder}/log.older")
        remove(f"{self._folder}/log")

    def _keep(self, lines: bytes) -> None:
        self._ends.add(lines)
        self._append_to_whole(lines[: max(0, MAX_LOG_BYTES - self._total)])
        self._total += len(lines)

    def _append_to_whole(self, content: bytes) -> None:
        if self._whole and content:
            with contextlib.suppress(OSError), open(f"{self._folder}/{WHOLE_LOG}", "ab") as file:
                file.write(content)

    def _show(self, lines: bytes) -> None:
        """The unfinished line stands at the end of the live log, where its next state overwrites it."""
        with open(os.open(f"{self._folder}/log", os.O_WRONLY | os.O_CREAT, 0o666), "wb") as live:
            live.seek(self._live_bytes)
            is_full = self._live_bytes + len(lines) > SEGMENT
            live.write(lines if is_full else lines + self._unfinished)
            live.truncate()
        self._live_bytes += len(lines)
        if is_full:
            os.replace(f"{self._folder}/log", f"{self._folder}/log.older")
            self._live_bytes = 0
            self._show(b"")


def tail(folder: str, size: int) -> bytes:
    text = b""
    for name in ("0.stdout",) if os.path.exists(f"{folder}/0.stdout") else ("log", "log.older"):
        with contextlib.suppress(FileNotFoundError), open(f"{folder}/{name}", "rb") as file:
            wanted = size - len(text)
            file.seek(max(0, os.fstat(file.fileno()).st_size - wanted))
            text = file.read(wanted) + text
    return text
