"""Run one command: time it, keep bounded logs, and leave no descendant."""

from __future__ import annotations

import contextlib
import ctypes
import os
import select
import signal
import subprocess
import time
from typing import Callable, Iterator, NamedTuple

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

    def run(
        self, command: Command, must_stop: Callable[[], bool], merged: Callable[[bytes], None] | None = None
    ) -> Ran:
        """With `merged`, both streams go there as they come, in the order in which they were written."""
        began = time.perf_counter()
        try:
            child = spawn(command, stderr=subprocess.STDOUT if merged else subprocess.PIPE)
        except OSError as error:
            return Ran(127, 0.0, b"", os.fsencode(f"cannot start {command.argv[0]}: {error.strerror}\n"))
        with child:
            assert child.stdout
            out, err = Log(), Log()
            streams = {child.stdout.fileno(): merged or out.add}
            if child.stderr:
                streams[child.stderr.fileno()] = err.add
            try:
                while child.poll() is None and not must_stop():
                    self._pump(streams, 0.1)
                seconds, exit_code = time.perf_counter() - began, child.returncode
            finally:
                child.kill()
                child.wait()
                end_descendants()
            while streams and self._pump(streams, 0):
                pass
        return Ran(exit_code, seconds, out.content(), err.content())

    def wait_for(self, descriptor: int) -> bool:
        """Until it can be read, or a signal comes."""
        ready = select.select([self._wakeup, descriptor], [], [])[0]
        if self._wakeup in ready:
            os.read(self._wakeup, 2**16)
        return descriptor in ready

    def _pump(self, streams: dict[int, Callable[[bytes], None]], timeout: float) -> bool:
        ready = select.select([self._wakeup, *streams], [], [], timeout)[0]
        for descriptor in ready:
            chunk = os.read(descriptor, 2**16)
            if descriptor == self._wakeup:
                continue
            if chunk:
                streams[descriptor](chunk)
            else:
                del streams[descriptor]
        return bool(ready)


def spawn(command: Command, *, stderr: int) -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        command.argv,
        cwd=command.cwd,
        env=command.env,
        pass_fds=command.descriptors,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=stderr,
        start_new_session=True,
    )


def warn_descendants() -> None:
    """SIGTERM to all but the sandbox itself, whose end would kill what it holds at once."""
    parents = dict(_processes())
    family = {os.getpid()}
    while younger := {pid for pid, parent in parents.items() if parent in family} - family:
        family |= younger
    for pid in family - {os.getpid()}:
        with contextlib.suppress(OSError), open(f"/proc/{pid}/comm") as name:
            if name.read() != "bwrap\n":
                os.kill(pid, signal.SIGTERM)


def end_descendants() -> None:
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
    return [pid for pid, parent in _processes() if parent == os.getpid()]  # a kernel built without that list


def _processes() -> Iterator[tuple[int, int]]:
    """Each with its parent."""
    for name in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb") as file:
            yield int(name), int(file.read().rpartition(b")")[2].split()[1])
