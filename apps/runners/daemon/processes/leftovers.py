"""Find the processes that are still running when a job's command has ended, before we end them too."""

from __future__ import annotations

import contextlib
import fcntl
import os
import signal
import time
from typing import Callable

from .usage import names_of_living

GRACE_SECONDS = 1  # for helpers that leave by themselves, such as multiprocessing's resource tracker
F_SETSIG = 10


class Leftovers:
    def __init__(self) -> None:
        self.names: list[str] = []

    def begin(self, pid: int, wrappers: int, status: int | None, pause: Callable[[], object]) -> None:
        """Start watching. bwrap exits as soon as the command has, and the kernel then kills all in the sandbox.

        Just before, it writes to its `status` pipe. So we have the kernel stop it at each such write.
        """
        self._pid, self._wrappers, self._status, self._pause = pid, wrappers, status, pause
        if status is not None:
            fcntl.fcntl(status, fcntl.F_SETOWN, pid)
            fcntl.fcntl(status, F_SETSIG, signal.SIGSTOP)
            fcntl.fcntl(status, fcntl.F_SETFL, os.O_ASYNC | os.O_NONBLOCK)

    def look_if_sandbox_is_ending(self) -> None:
        if self._status is None:
            return
        with contextlib.suppress(ChildProcessError):  # it has ended
            if os.waitid(os.P_PID, self._pid, os.WSTOPPED | os.WNOHANG):
                with contextlib.suppress(BlockingIOError):
                    if b"exit-code" in os.read(self._status, 2**16):
                        self.look()
                os.kill(self._pid, signal.SIGCONT)

    def look(self) -> None:
        deadline = time.monotonic() + GRACE_SECONDS
        while (names := names_of_living(self._wrappers)) and time.monotonic() < deadline:
            self._pause()
        self.names = names
