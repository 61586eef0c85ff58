"""The judge's side of the worker: start it, time its calls, and believe nothing that it says."""

from __future__ import annotations

import contextlib
import json
import os
import select
import signal
import socket
import time
from pathlib import Path
from typing import Any, NoReturn

from . import channel, processes, worker

LONGEST_REPLY = 2**16
POLL_SECONDS = 0.1
GRACE_SECONDS = 2  # a dying process closes its socket a moment before it can be waited for


class Failed(Exception):
    """The candidate's fault."""


class WrongOutput(Failed):
    pass


class Killed(Exception):
    """By the candidate's bug, by the kernel for want of memory, or by a person: we cannot tell."""


class Candidate:
    def __init__(self, folder: Path) -> None:
        """The worker is a fork, which saves loading NumPy twice. So make it before this process holds any secret."""
        self._memory = channel.shared_memory()
        self._link, theirs = socket.socketpair()
        self._pid = os.fork()
        if self._pid == 0:
            try:
                self._link.close()
                processes.become_worker()
                worker.serve(theirs, self._memory, folder)
            finally:
                os._exit(1)
        theirs.close()

    def load(self, function: str) -> None:
        self._ask({"function": function})

    def call(self, arguments: dict[str, Any], dtype: str, shape: tuple[int, ...]) -> tuple[Any, float]:
        """The output, and the seconds it took.

        The clock starts before any input is where the worker can see it, and stops once the output is where the worker
        cannot change it. So no work can be done outside the interval.
        """
        shared = channel.view(self._memory, dtype, shape)
        # While the other side shares our core, the wall clock would count its time too.
        by_cpu = os.environ.get("SCIENCEDISCOVERY_CLOCK") == "cpu"
        faults_before = self._children()[1] if by_cpu else 0
        cpu_started, started = self._cpu_seconds(), time.perf_counter()
        reply = self._ask(channel.put_arguments(self._memory, arguments))
        output = shared.copy()
        seconds, cpu_seconds = time.perf_counter() - started, self._cpu_seconds() - cpu_started
        if by_cpu and self._children() == (False, faults_before):  # the CPU clocks miss what a child process did
            seconds = cpu_seconds
        for what, wanted in {"shape": list(shape), "dtype": dtype}.items():
            if reply.get(what) != wanted:
                raise WrongOutput(f"the output's {what} is {reply.get(what)}, and must be {wanted}")
        return output, seconds

    def _cpu_seconds(self) -> float:
        try:
            return time.process_time() + time.clock_gettime(~self._pid << 3 | 2)  # the id of the worker's CPU clock
        except OSError:
            self._explain_silence()

    def _children(self) -> tuple[bool, int]:
        """Whether any process but the worker is alive, and the page faults of those that the worker has waited for."""
        lists = [*Path(f"/proc/{self._pid}/task").glob("*/children"), *Path("/proc/self/task").glob("*/children")]
        try:
            alive = {int(pid) for listing in lists for pid in listing.read_text().split()} - {self._pid}
            return bool(alive), int(Path(f"/proc/{self._pid}/stat").read_bytes().rpartition(b")")[2].split()[8])
        except OSError:  # a thread has just ended
            return True, 0

    def _ask(self, request: dict[str, Any]) -> dict[str, Any]:
        try:
            channel.send(self._link, request)
            line = self._read_line()
        except (ConnectionError, EOFError):
            self._explain_silence()
        reply = None
        with contextlib.suppress(ValueError, RecursionError):
            reply = json.loads(line)
        if not isinstance(reply, dict):
            raise Failed("it wrote to the judge's socket")
        if "error" in reply:
            raise Failed(str(reply["error"]))
        return reply

    def _read_line(self) -> bytes:
        line = b""
        while not line.endswith(b"\n") and len(line) < LONGEST_REPLY:
            # A process that the worker forked may hold the socket open after the worker has died.
            while not select.select([self._link], [], [], POLL_SECONDS)[0]:
                self._require_alive()
            part = self._link.recv(LONGEST_REPLY)
            if not part:
                raise EOFError
            line += part
        return line

    def _explain_silence(self) -> NoReturn:
        deadline = time.monotonic() + GRACE_SECONDS
        while time.monotonic() < deadline:
            self._require_alive()
            time.sleep(0.005)
        raise Failed("it closed the judge's socket")

    def _require_alive(self) -> None:
        ended, status = os.waitpid(self._pid, os.WNOHANG)
        if ended and os.WIFSIGNALED(status):
            number = os.WTERMSIG(status)
            raise Killed(f"The candidate's process was killed by signal {number} ({signal.strsignal(number)}).")
        if ended:
            raise Failed(f"it ended its process, with exit code {os.WEXITSTATUS(status)}")
