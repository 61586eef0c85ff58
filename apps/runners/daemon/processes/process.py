"""Run one command: time it, keep bounded logs, and leave no descendant."""

from __future__ import annotations

import contextlib
import ctypes
import os
import select
import signal
import subprocess
import time
from typing import Callable, ContextManager, Iterator, NamedTuple

from ..wire import Usage
from .leftovers import Leftovers
from .usage import Meter

LOG_HALF = 32 * 1024  # of each stream, this much is kept from the start, and as much from the end
PR_SET_PDEATHSIG, PR_SET_CHILD_SUBREAPER = 1, 36
_PEEK = os.WEXITED | os.WNOHANG | os.WNOWAIT


class Log:
    def __init__(self) -> None:
        self._head, self._tail, self._total = b"", b"", 0

    def add(self, chunk: bytes) -> None:
        space = LOG_HALF - len(self._head)
        self._total += len(chunk)
        self._head += chunk[:space]
        self._tail = (self._tail + chunk[space:])[-LOG_HALF:]

    def content(self) -> bytes:
        dropped = self._total - len(self._head) - len(self._tail)
        return self._head + (b"\n[%d bytes left out]\n" % dropped if dropped else b"") + self._tail


class Command(NamedTuple):
    argv: list[str]
    cwd: str
    env: dict[str, str]
    descriptors: tuple[int, ...] = ()
    wrappers: int = 0  # how many generations of its processes are the sandbox's own
    status: int | None = None  # a pipe, on which the sandbox says when the command has ended


class Ran(NamedTuple):
    exit_code: int | None
    seconds: float
    stdout: bytes
    stderr: bytes
    usage: Usage | None = None


class Parent:
    """Runs commands, with this process as the subreaper of their orphans, so that not even `setsid` escapes."""

    def __init__(self) -> None:
        if ctypes.CDLL(None, use_errno=True).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0):
            raise OSError(ctypes.get_errno(), "cannot adopt orphaned processes")
        # When memory runs out, the kernel should kill what we start here, and not the server.
        with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "w") as score:
            score.write("800")
        self._wakeup, writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)

    def run(
        self,
        command: Command,
        must_stop: Callable[[], bool],
        merged: Callable[[bytes], None] | None = None,
        core: int | None = None,
        *,
        starting: Callable[[], ContextManager[None]] = contextlib.nullcontext,
        leftovers: Leftovers | None = None,
    ) -> Ran:
        """Run a command to its end. With `merged`, both streams go there as they come, in the order of writing."""
        meter, began = Meter(command.wrappers, shares_core=core is not None), time.perf_counter()
        try:
            with _pinning(core), starting():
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
                if leftovers:
                    leftovers.begin(child.pid, command.wrappers, command.status, lambda: self._pump(streams, 0.02))
                while not _has_ended(child, meter) and not must_stop():
                    if leftovers:
                        leftovers.look_if_sandbox_is_ending()
                    if time.perf_counter() >= meter.due:
                        meter.sample()
                    self._pump(streams, max(0, min(meter.due - time.perf_counter(), 0.1)))
                seconds, exit_code = time.perf_counter() - began, child.returncode
                if leftovers and exit_code is not None and not command.wrappers:
                    leftovers.look()
            finally:
                child.kill()
                child.wait()
                end_descendants(meter)
            while streams and self._pump(streams, 0):
                pass
        return Ran(exit_code, seconds, out.content(), err.content(), meter.total())

    def wait_for(self, descriptor: int) -> bool:
        """Wait until the descriptor can be read or a signal comes, and say whether it can be read."""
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


@contextlib.contextmanager
def _pinning(core: int | None) -> Iterator[None]:
    """Pin what is started in the block to this core. Afterwards this process keeps off it, if there is another."""
    if core is None:
        yield
        return
    usable = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {core})
    try:
        yield
    finally:
        os.sched_setaffinity(0, usable - {core} or usable)


def _has_ended(child: subprocess.Popen[bytes], meter: Meter) -> bool:
    """Like `Popen.poll`, but keeps the process's resource usage, which that would discard."""
    if os.waitid(os.P_PID, child.pid, _PEEK):
        status = meter.reap(child.pid, spawned=True)
        child.returncode = -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
    return child.returncode is not None


def die_with_parent() -> None:
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)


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
    """Send SIGTERM to every descendant but bwrap, whose end would kill the whole sandbox at once."""
    parents = dict(_processes())
    family = {os.getpid()}
    while younger := {pid for pid, parent in parents.items() if parent in family} - family:
        family |= younger
    for pid in family - {os.getpid()}:
        with contextlib.suppress(OSError), open(f"/proc/{pid}/comm") as name:
            if name.read() != "bwrap\n":
                os.kill(pid, signal.SIGTERM)


def end_descendants(meter: Meter | None = None) -> None:
    """Kill and reap all descendants. A killed child's children become ours, so this repeats until none is left."""
    with contextlib.suppress(ChildProcessError):
        while True:
            ended = os.waitid(os.P_ALL, 0, _PEEK)
            children = [ended.si_pid] if ended else _children()
            for pid in children:
                os.kill(pid, signal.SIGKILL)
            for pid in children:
                if meter:
                    meter.reap(pid)
                else:
                    os.waitpid(pid, 0)


def _children() -> list[int]:
    with contextlib.suppress(FileNotFoundError), open(f"/proc/self/task/{os.getpid()}/children", "rb") as listing:
        return [int(pid) for pid in listing.read().split()]
    return [pid for pid, parent in _processes() if parent == os.getpid()]  # a kernel built without that list


def _processes() -> Iterator[tuple[int, int]]:
    """The id of every process, with its parent's."""
    for name in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb") as file:
            yield int(name), int(file.read().rpartition(b")")[2].split()[1])
