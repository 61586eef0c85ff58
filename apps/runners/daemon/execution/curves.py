"""The folder in which a job's curves are written: its own points, and what it uses of the machine."""

from __future__ import annotations

import contextlib
import json
import os
import time

from .. import machine
from ..filesystem.files import read_text
from ..processes.usage import PAGE_BYTES, TICKS_A_SECOND, descendants
from ..wire import JOB_METRICS, SYSTEM_METRICS, Gpu

MIN_PAUSE, MAX_PAUSE = 2.0, 30.0  # between samples. The pause grows with the job's age
GPU_PAUSE = 10.0  # asking the driver takes far longer than reading /proc


class Curves:
    """A context for the time that the job runs. The folder also gets a file named after each end of that time."""

    def __init__(self, folder: str, gpus: list[Gpu]) -> None:
        self.folder, self.file, self._gpus = folder, f"{folder}/{JOB_METRICS}", gpus
        self._began = self._sampled = self._gpus_due = time.monotonic()
        self._due, self._ticks = self._began + MIN_PAUSE, 0

    def __enter__(self) -> Curves:
        os.mkdir(self.folder)
        # Opened before the job starts, which could put a link in its place.
        self._samples = os.open(f"{self.folder}/{SYSTEM_METRICS}", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
        self._mark("started")
        return self

    def __exit__(self, *error: object) -> None:
        os.close(self._samples)
        self._mark("ended")

    def sample_if_due(self) -> None:
        now = time.monotonic()
        if now < self._due:
            return
        ticks, resident = _processes()
        sample = {
            "step": round(now - self._began),
            "system/cpus": round(max(0, ticks - self._ticks) / TICKS_A_SECOND / (now - self._sampled), 2),
            "system/memory_mib": round(resident / 2**20, 1),
        }
        if self._gpus and now >= self._gpus_due:
            self._gpus_due = now + GPU_PAUSE
            for index, (percent, mib) in machine.gpu_use(self._gpus).items():
                sample.update({f"system/gpu{index}_percent": percent, f"system/gpu{index}_memory_mib": mib})
        self._sampled, self._ticks = now, ticks
        self._due = now + min(max(MIN_PAUSE, (now - self._began) / 200), MAX_PAUSE)
        with contextlib.suppress(OSError):  # a full disk must not end the job
            os.write(self._samples, json.dumps(sample).encode() + b"\n")

    def _mark(self, event: str) -> None:
        with contextlib.suppress(OSError):
            os.close(os.open(f"{self.folder}/{event}.{time.time():.6f}", os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666))


def _processes() -> tuple[int, int]:
    """The clock ticks of our descendants and of the children that they have reaped, and their resident bytes."""
    ticks = pages = 0
    for pid, _, _ in descendants():
        if fields := read_text(f"/proc/{pid}/stat").rpartition(")")[2].split():
            ticks += sum(map(int, fields[11:15]))
            pages += int(fields[21])
    return ticks, pages * PAGE_BYTES
