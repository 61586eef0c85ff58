"""Keeps child processes running. honcho's own manager stops everything when one of them dies; this replaces it."""

import contextlib
import ctypes
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

PR_SET_PDEATHSIG = 1
STOP_GRACE_SECONDS = 5
MAX_PAUSE_SECONDS = 30


@dataclass
class Child:
    name: str
    argv: list[str]
    env: dict[str, str]
    cwd: Path
    process: "subprocess.Popen[bytes]" = field(init=False)
    started_at: float = 0
    pause: float = 0
    restart_at: float | None = None

    def start(self) -> None:
        self.process = subprocess.Popen(
            self.argv,
            env=self.env,
            cwd=self.cwd,
            stdin=subprocess.DEVNULL,
            stdout=sys.stderr,
            start_new_session=True,
            preexec_fn=end_with_parent,
        )
        self.started_at, self.restart_at = time.monotonic(), None

    def restart_if_dead(self) -> bool:
        """Restart a dead process: at once, or with a back-off if it keeps dying. Returns whether it was restarted."""
        now = time.monotonic()
        if self.restart_at is None and self.process.poll() is not None:
            self.signal(signal.SIGKILL)  # whatever it left in its group
            self.pause = min(2 * self.pause + 1, MAX_PAUSE_SECONDS) if now - self.started_at < 3 else 0
            self.restart_at = now + self.pause
            message = f"{self.name} ended with status {self.process.returncode}, and is started again."
            with contextlib.suppress(OSError):  # the log may be on a full disk
                print(message, file=sys.stderr)
        if self.restart_at is None or now < self.restart_at:
            return False
        self.start()
        return True

    def signal(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, number)


def stop(children: Iterable[Child]) -> None:
    running = [child for child in children if child.process.poll() is None]
    for child in running:
        child.signal(signal.SIGTERM)
    deadline = time.monotonic() + STOP_GRACE_SECONDS
    for child in running:
        try:
            child.process.wait(max(0, deadline - time.monotonic()))
        except subprocess.TimeoutExpired:
            child.signal(signal.SIGKILL)
            child.process.wait()


def end_with_parent(number: int = signal.SIGKILL) -> None:
    """Have the kernel kill this child when its parent dies, so even SIGKILL leaves no server process behind."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, number)
