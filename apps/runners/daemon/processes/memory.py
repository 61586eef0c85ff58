"""Hold a job to the memory that it asked for: by a cgroup where we may make one, and otherwise by watching it."""

from __future__ import annotations

import contextlib
import glob
import os
import re
import time
from typing import Iterator

from ..filesystem.files import read_text
from .usage import PAGE_BYTES, PAUSE_FACTOR, descendants

CGROUPS = "/sys/fs/cgroup"
GROUP = "sciencediscovery-"
MIN_PAUSE = 0.02
_OWN = re.compile(r"^Pss_(?:Anon|Shmem): +(\d+)", re.MULTILINE)
_PROPORTIONAL = re.compile(r"^Pss: +(\d+)", re.MULTILINE)  # all that Linux gives before 5.3


class Limit:
    """A memory limit that is enforced by polling every descendant of this process."""

    def __init__(self, size: int) -> None:
        self.size, self.was_exceeded, self._due = size, False, 0.0

    @contextlib.contextmanager
    def covering(self) -> Iterator[None]:
        """Put the commands that are started within the block under the limit."""
        yield

    def is_exceeded(self, *, at_end: bool = False) -> bool:
        if not self.was_exceeded and (at_end or time.monotonic() >= self._due):
            spent = time.process_time()
            self.was_exceeded = self._is_over_limit()
            self._due = time.monotonic() + max(MIN_PAUSE, PAUSE_FACTOR * (time.process_time() - spent))
        return self.was_exceeded

    def close(self) -> None:
        pass

    def _is_over_limit(self) -> bool:
        """Try resident sizes first: they are quick to read, but overcount mapped files and shared pages."""
        pids = [pid for pid, _, _ in descendants()]
        resident = sum(int((read_text(f"/proc/{pid}/statm").split() or "00")[1]) for pid in pids) * PAGE_BYTES
        return resident > self.size and sum(map(_own_bytes, pids)) > self.size


class CgroupLimit(Limit):
    """A memory limit that the kernel enforces, so no burst gets past, and files in /dev/shm count too."""

    def __init__(self, size: int, own: str, *, unified: bool) -> None:
        super().__init__(size)
        # In version 2, a group that has processes can have no limited children. Ours is then a sibling.
        parent = os.path.dirname(own) if unified else own
        self._own, self._folder = own, f"{parent}/{GROUP}{os.getpid()}"
        self._events = "memory.events" if unified else "memory.oom_control"
        for left in glob.glob(f"{glob.escape(parent)}/{GROUP}*"):  # by a Runner process that was killed
            with contextlib.suppress(OSError):
                if left == self._folder or not os.path.exists(f"/proc/{left.rpartition('-')[2]}"):
                    os.rmdir(left)
        if unified:
            _write(f"{parent}/cgroup.subtree_control", "+memory")
        os.mkdir(self._folder)
        try:
            _write(f"{self._folder}/{'memory.max' if unified else 'memory.limit_in_bytes'}", size)
            with self.covering():  # which fails here if we may not move processes
                pass
        except OSError:
            self.close()
            raise
        for setting, value in ({"swap.max": 0, "oom.group": 1} if unified else {"memsw.limit_in_bytes": size}).items():
            with contextlib.suppress(OSError):  # a kernel may lack it
                _write(f"{self._folder}/memory.{setting}", value)

    @contextlib.contextmanager
    def covering(self) -> Iterator[None]:
        _write(f"{self._folder}/cgroup.procs", os.getpid())
        try:
            yield
        finally:
            _write(f"{self._own}/cgroup.procs", os.getpid())

    def close(self) -> None:
        with contextlib.suppress(OSError):
            os.rmdir(self._folder)

    def _is_over_limit(self) -> bool:
        return bool(re.search(r"^oom_kill [1-9]", read_text(f"{self._folder}/{self._events}"), re.MULTILINE))


def limit(size: int) -> Limit:
    for own, unified in own_groups():
        if not unified or _is_delegated(os.path.dirname(own)):
            with contextlib.suppress(OSError):
                return CgroupLimit(size, own, unified=unified)
    return Limit(size)


def own_groups() -> Iterator[tuple[str, bool]]:
    """The folder of each cgroup that may limit our memory, and whether it is of version 2."""
    for line in read_text("/proc/self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers in ("", "memory"):
            yield os.path.normpath(f"{CGROUPS}/{controllers}/{group}"), not controllers


def total() -> int:
    return min([os.sysconf("SC_PHYS_PAGES") * PAGE_BYTES, *_cgroup_limits()])


def free() -> int:
    """The bytes that new work could take without swapping."""
    available = re.findall(r"^MemAvailable: +(\d+)", read_text("/proc/meminfo"), re.MULTILINE)
    return min([*(1024 * int(size) for size in available), *_cgroup_limits()], default=0)


def _cgroup_limits() -> Iterator[int]:
    for folder, unified in own_groups():
        while folder.startswith(CGROUPS):
            text = read_text(f"{folder}/{'memory.max' if unified else 'memory.limit_in_bytes'}").strip()
            if text.isdigit():  # no limit is spelt "max"
                yield int(text)
            folder = os.path.dirname(folder)


def _is_delegated(folder: str) -> bool:
    """Whether systemd has delegated a cgroup: it is then owned by our account, and from version 251 marked."""
    with contextlib.suppress(OSError):
        if folder.startswith(f"{CGROUPS}/"):
            return 0 < os.geteuid() == os.stat(folder).st_uid or os.getxattr(folder, "user.delegate") == b"1"
    return False


def _own_bytes(pid: int) -> int:
    """A process's proportional share of the memory that cannot be dropped and read again."""
    text = read_text(f"/proc/{pid}/smaps_rollup")
    if not text:  # a process can close that file to us, but not this one
        return sum(1024 * int(size) for size in re.findall(r"RssAnon:\s+(\d+)", read_text(f"/proc/{pid}/status")))
    return 1024 * sum(map(int, _OWN.findall(text) or _PROPORTIONAL.findall(text)))


def _write(path: str, value: object) -> None:
    descriptor = os.open(path, os.O_WRONLY)
    try:
        os.write(descriptor, str(value).encode())
    finally:
        os.close(descriptor)
