"""Run one command: time it, keep bounded logs, and leave no descendant."""

from __future__ import annotations

import contextlib
import ctypes
import os
import select
import signal
import subprocess
import time
from typing import Callable, NamedTuple

LOG_HALF = 32 * 1024  # of each stream, this much is kept from the start, and as much from the end
PR_SET_CHILD_SUBREAPER = 36


class Log:
    def __init__(self) -> None:
        self._head, self._tail, self._total = b"", b"", 0

    def add(self, chunk: bytes) -> None:
        room = LOG_HALF - len(self._head)
        self._total += len(chunk)
        self._head += chunk[:room]
        self._tail = (self._tail + chunk[room:])[-LOG_HALF:]

    def content(self) -> bytes:
        dropped = self._total - len(self._head) - len(self._tail)
        return self._head + (b"\n[%d bytes left out]\n" % dropped if dropped else b"") + self._tail


class Command(NamedTuple):
    argv: list[str]
    cwd: str
    env: dict[str, str]
    descriptors: tuple[int, ...] = ()


class Ran(NamedTuple):
    exit_code: int | None
    seconds: float
    stdout: bytes
    stderr: bytes


class Parent:
    """Makes this process the one that orphans fall to, so that not even `setsid` gets away."""

    def __init__(self) -> None:
        if ctypes.CDLL(None, use_errno=True).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0):
            raise OSError(ctypes.get_errno(), "cannot adopt orphaned processes")
        self._wakeup, writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)

    def run(self, command: Command, must_stop: Callable[[], bool]) -> Ran:
        began = time.perf_counter()
        try:
            child = subprocess.Popen(
                command.argv,
                cwd=command.cwd,
                env=command.env,
                pass_fds=command.descriptors,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                start_new_session=True,
            )
        except OSError as error:
            return Ran(127, 0.0, b"", os.fsencode(f"cannot start {command.argv[0]}: {error.strerror}\n"))
        with child:
            assert child.stdout
            assert child.stderr
            out, err = Log(), Log()
            streams = {child.stdout.fileno(): out, child.stderr.fileno(): err}
            try:
                while child.poll() is None and not must_stop():
                    self._pump(streams, 0.1)
                seconds, exit_code = time.perf_counter() - began, child.returncode
            finally:
                child.kill()
                child.wait()
                _end_descendants()
            while streams and self._pump(streams, 0):
                pass
        return Ran(exit_code, seconds, out.content(), err.content())

    def _pump(self, streams: dict[int, Log], timeout: float) -> bool:
        ready = select.select([self._wakeup, *streams], [], [], timeout)[0]
        for descriptor in ready:
            chunk = os.read(descriptor, 2**16)
            if descriptor == self._wakeup:
                continue
            if chunk:
                streams[descriptor].add(chunk)
            else:
                del streams[descriptor]
        return bool(ready)


def _end_descendants() -> None:
    """Each killed child hands its own children to us, so this goes on until there are none."""
    with contextlib.suppress(ChildProcessError):
        while True:
            if not os.waitpid(-1, os.WNOHANG)[0]:
                children = _children()
                for pid in children:
                    os.kill(pid, signal.SIGKILL)
                for pid in children:
                    os.waitpid(pid, 0)


def _children() -> list[int]:
    with contextlib.suppress(FileNotFoundError), open(f"/proc/self/task/{os.getpid()}/children", "rb") as listing:
        return [int(pid) for pid in listing.read().split()]
    found = []  # a kernel built without that list
    for name in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb") as file:
            if int(file.read().rpartition(b")")[2].split()[1]) == os.getpid():
                found.append(int(name))
    return found
