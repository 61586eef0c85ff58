"""Measure what a command's process tree uses: CPU time, memory, and the time that CPU time leaves out.

The kernel's totals miss a child that nobody waits for, and cannot tell sleeping from queueing for a busy core. So the
tree is also sampled through /proc. A thread counts as running whether it has a core or only wants one, which makes the
figures the same on a busy machine as on an idle one.
"""

from __future__ import annotations

import contextlib
import fnmatch
import glob
import os
import re
import resource
import time
from typing import Iterator, Sequence

from ..filesystem.files import read_text
from ..sandboxing.system import ACCELERATORS
from ..wire import Usage

MIN_PAUSE, MAX_PAUSE = 0.003, 0.1
SHARED_CORE_PAUSE = 0.012  # reading a process's clock can end its turn, which unsettles two that share a core
PAUSE_FACTOR = 30  # a pause is at least this many times as long as a sample takes
# Until it calls exec, a new process shows its parent's memory as its own.
SETTLED_SECONDS = 0.025
DEVICE_CHECK_SECONDS = 0.05
PAGE_BYTES, TICKS_A_SECOND = os.sysconf("SC_PAGE_SIZE"), os.sysconf("SC_CLK_TCK")


class Meter:
    """Measures every descendant of this process, except the first `wrappers` generations: the sandbox's own."""

    def __init__(self, wrappers: int = 0, *, shares_core: bool = False, devices: Sequence[str] = ACCELERATORS) -> None:
        self._wrappers, self._shortest_pause = wrappers, SHARED_CORE_PAUSE if shares_core else MIN_PAUSE
        self._devices = [pattern for pattern in devices if glob.glob(pattern)]
        self._oom_kills = _oom_kills()
        self._began = self._sampled = self._devices_checked = time.perf_counter()
        self.due = self._began + MIN_PAUSE / 3
        self._first_seen: dict[int, float] = {}
        self._seen_cpu: dict[int, float] = {}
        self._running: dict[str, int] = {}  # the clock ticks that each running thread had used
        self._overlap: dict[str, int] = {}  # those that each has used since several have been running
        self._reaped_cpu = self._waited = self._parallel = 0.0
        self._peak = 0
        self._used_gpu = False

    def sample(self) -> None:
        now, spent = time.perf_counter(), time.process_time()
        running: dict[str, int] = {}
        alive, resident = [], 0
        for pid, generation, threads in descendants():
            with contextlib.suppress(OSError, IndexError):  # it has just ended
                if generation <= self._wrappers:
                    continue
                self._seen_cpu[pid] = _cpu_seconds(pid)
                stats = {thread: _read(f"{thread}/stat").rpartition(b")")[2].split(None, 22) for thread in threads}
                running.update((name, int(stat[11]) + int(stat[12])) for name, stat in stats.items() if stat[0] == b"R")
                if any(stat[0] not in b"ZX" for stat in stats.values()):
                    alive.append(pid)
                if now - self._first_seen.setdefault(pid, now) >= SETTLED_SECONDS:
                    resident += int(stats[threads[0]][21]) * PAGE_BYTES
                if generation == 1:
                    peak_kib = int(_read(f"/proc/{pid}/status").split(b"VmHWM:")[1].split()[0])
                    self._peak = max(self._peak, 1024 * peak_kib)
        if alive and not running:
            self._waited += now - self._sampled
        self._count_overlap(running)
        self._sampled, self._peak = now, max(self._peak, resident)
        if self._devices and not self._used_gpu and now - self._devices_checked > DEVICE_CHECK_SECONDS:
            self._devices_checked, self._used_gpu = now, any(map(self._has_device_open, alive))
        pause = max(PAUSE_FACTOR * (time.process_time() - spent), min((now - self._began) / 500, MAX_PAUSE))
        # Uneven pauses cannot fall into step with the scheduler's tick, or with the command.
        self.due = now + max(pause, self._shortest_pause) * (0.5 + os.urandom(1)[0] / 255)

    def reap(self, pid: int, *, spawned: bool = False) -> int:
        """Wait for a child, count what it used, and give its status. If we `spawned` it, its peak starts as ours."""
        os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
        sandbox_own = _cpu_seconds(pid) if self._wrappers else 0
        _, status, used = os.wait4(pid, 0)
        self._reaped_cpu += max(0, used.ru_utime + used.ru_stime - sandbox_own)
        if not spawned or used.ru_maxrss > 1.1 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss:
            self._peak = max(self._peak, 1024 * used.ru_maxrss)
        return status

    def total(self) -> Usage:
        self._count_overlap({})
        can_sample = os.path.exists(f"/proc/self/task/{os.getpid()}/children")
        return Usage(
            cpu_seconds=round(max(self._reaped_cpu, sum(self._seen_cpu.values())), 6),
            peak_memory=self._peak or None,
            waited_seconds=round(self._waited, 6) if can_sample else None,
            parallel_seconds=round(self._parallel, 6),
            used_gpu=self._used_gpu,
            oom_kills=_oom_kills() - self._oom_kills,
        )

    def _count_overlap(self, running: dict[str, int]) -> None:
        """Count as parallel the CPU time of all but the busiest thread. States alone would count handovers too."""
        throughout = running.keys() & self._running.keys()
        if len(throughout) > 1:
            for thread in throughout:
                self._overlap[thread] = self._overlap.get(thread, 0) + running[thread] - self._running[thread]
        elif self._overlap:
            self._parallel += (sum(self._overlap.values()) - max(self._overlap.values())) / TICKS_A_SECOND
            self._overlap = {}
        self._running = running

    def _has_device_open(self, pid: int) -> bool:
        for link in glob.glob(f"/proc/{pid}/fd/*"):
            with contextlib.suppress(OSError):
                if any(fnmatch.fnmatch(os.readlink(link), pattern) for pattern in self._devices):
                    return True
        return False


def descendants() -> Iterator[tuple[int, int, list[str]]]:
    """Each process with its generation, which is 1 for our own children, and the /proc folders of its threads."""
    pending = [(os.getpid(), 0)]
    while pending:
        pid, generation = pending.pop()
        with contextlib.suppress(OSError):
            threads = [f"/proc/{pid}/task/{name}" for name in os.listdir(f"/proc/{pid}/task")]
            for thread in threads:
                with contextlib.suppress(OSError):
                    pending += [(int(child), generation + 1) for child in _read(f"{thread}/children").split()]
            if generation:
                yield pid, generation, threads


def _oom_kills() -> int:
    found = re.search(r"^oom_kill (\d+)", read_text("/proc/vmstat"), re.MULTILINE)
    return int(found[1]) if found else 0


def _cpu_seconds(pid: int) -> float:
    """The CPU time of a process's threads, without its children. It can be read until the process is reaped."""
    return time.clock_gettime(~pid << 3 | 2)  # the id that clock_getcpuclockid gives


def _read(path: str) -> bytes:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return os.read(descriptor, 2**16)
    finally:
        os.close(descriptor)


def names_of_living(wrappers: int) -> list[str]:
    """The names of our living descendants, except the sandbox's own."""
    names = []
    for pid, generation, _ in descendants():
        with contextlib.suppress(OSError):
            name, _, rest = _read(f"/proc/{pid}/stat").partition(b"(")[2].rpartition(b") ")
            if generation > wrappers and rest[:1] not in b"ZX":
                names.append(name.decode(errors="replace"))
    return names
