"""The queue for a machine. Every claim is a lock of the kernel's, so a process that dies gives up all that it held.

All claim in one order (GPUs, CPUs, the machine), so no two can wait for each other. Each resource has a turnstile,
which the first in line holds while it collects what it needs, so that small requests cannot starve a large one.
"""

from __future__ import annotations

import fcntl
import os
import threading
import time
from typing import Callable, Sequence

# A measurement that waits for running jobs keeps new ones out for this long. A job may run for a week.
DOOR_SECONDS = 600


class Cancelled(Exception):
    pass


class Claims:
    def __init__(self, data_dir: str, cancelled: Callable[[], bool]) -> None:
        self._folder, self._cancelled = f"{data_dir}/locks", cancelled
        os.makedirs(self._folder, exist_ok=True)

    def some(self, kind: str, count: int, among: Sequence[int]) -> list[int]:
        if count > len(among):
            raise OSError(f"it asks for {count} {kind}s, and the machine has {len(among)}")
        held: list[int] = []
        turnstile = self._open(kind)
        self._wait(_lock(turnstile, fcntl.LOCK_EX))
        while True:
            for number in (number for number in among if number not in held):
                descriptor = self._open(f"{kind}-{number}")
                if not try_lock(descriptor, fcntl.LOCK_EX):
                    os.close(descriptor)
                    continue
                held.append(number)
                if len(held) == count:
                    os.close(turnstile)
                    return sorted(held)
            self._wait(threading.Event(), 0.05)

    def machine(self, *, alone: bool) -> None:
        door = self._open("door")
        self._wait(_lock(door, fcntl.LOCK_EX))
        ours = _lock(self._open("machine"), fcntl.LOCK_EX if alone else fcntl.LOCK_SH)
        self._wait(ours, DOOR_SECONDS if alone else float("inf"))
        os.close(door)
        self._wait(ours)

    def _open(self, name: str) -> int:
        return os.open(f"{self._folder}/{name}", os.O_RDWR | os.O_CREAT)

    def _wait(self, granted: threading.Event, seconds: float = float("inf")) -> None:
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline and not granted.wait(min(seconds, 0.25)):
            if self._cancelled():
                raise Cancelled


def _lock(descriptor: int, mode: int) -> threading.Event:
    """A thread waits, so that the kernel keeps our place in the line while we look out for a cancellation."""
    granted = threading.Event()

    def block() -> None:
        fcntl.flock(descriptor, mode)
        granted.set()

    if try_lock(descriptor, mode):
        granted.set()
    else:
        threading.Thread(target=block, daemon=True).start()
    return granted


def try_lock(descriptor: int, mode: int) -> bool:
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
